import { Memo } from "../../src/agent/enforce/plan/memo.ts";
import { plan } from "../../src/agent/enforce/plan/plan.ts";
import { afterUpdate } from "../../src/agent/enforce/rules/after-update.ts";
import { afterAnswer, NOTHING_UNCONFIRMED } from "../../src/agent/enforce/rules/unconfirmed.ts";
import { PROTOCOL_NUMBERS } from "../../src/agent/enforce/tables/builder.ts";
import { Agents } from "../../src/controller/agents.ts";
import { ConfirmationQuery } from "../../src/controller/confirmations.ts";
import { lateReleases } from "../../src/controller/late-releases.ts";
import { PolicyIndex } from "../../src/controller/policy-index.ts";
import { RuleStream } from "../../src/controller/stream.ts";
import { packRecord } from "../../src/model/packed-record.ts";
import { policyKey } from "../../src/policy/policy.ts";
import { inRanges } from "../../src/protocol/chain.ts";
import { covers } from "../../src/protocol/ports.ts";
import { enforcer, listed, node, readUpdate, stored } from "./samples.ts";

// The controller and the agents' own logic, with no I/O between them. A test decides when each message arrives, which
// real programs do not allow. `passes` reads the agents' plans as the kernel would.

export const NODES = [1, 2, 3];

function finish(steps) {
  for (;;) {
    const { done, value } = steps.next();
    if (done) return value;
  }
}

class SimulatedAgent {
  rules = null;
  unconfirmed = NOTHING_UNCONFIRMED;
  /** What runs on the node, which the feed hears of later. */
  running = new Map();
  /** Updates that the service has sent, and that have not arrived. */
  inbox = [];
  due = true;
  memo = new Memo();

  constructor(number) {
    this.node = node(number);
    this.stream = new RuleStream(this.node.id, { index: null, versions: [] }, null);
  }

  receive(text) {
    const [before, { rules, reclassified = false }] = [this.rules, readUpdate(text, this.rules)];
    const ownTag = rules.tagOf(this.node.id);
    this.unconfirmed = afterUpdate(this.unconfirmed, { before, after: rules, reclassified, ownTag, admitted: {} });
    this.rules = rules;
  }

  #planned = { from: [], kernel: null };

  get kernel() {
    const from = [this.rules, this.unconfirmed, ...this.running.values()];
    const last = this.#planned.from;
    if (from.length !== last.length || from.some((each, n) => each !== last[n])) {
      this.#planned = { from, kernel: this.#plan() };
    }
    return this.#planned.kernel;
  }

  #plan() {
    const namespaces = [...this.running.values()].map(({ id, addresses }) => ({
      allocationId: id,
      task: null,
      interfaces: [{ name: "eth0", addresses: addresses.map(({ ip }) => ip) }],
    }));
    const { rules, unconfirmed, memo } = this;
    const identify = (id) => ({ ...this.running.get(id), ports: [] });
    const ownTag = rules.tagOf(this.node.id);
    return plan({
      rules,
      unconfirmed,
      ownTag,
      namespaces,
      host: { groups: [], parent: null, listeners: new Map() },
      node: [this.node.address],
      bridges: [],
      identify,
      memo,
    });
  }

  tableOf({ id }) {
    return this.kernel.workloads.find(({ namespace }) => namespace.allocationId === id).rules;
  }
}

export class Simulation {
  index = new PolicyIndex();
  agents = new Agents(null);
  nodes = new Map(NODES.map((number) => [`n${number}`, new SimulatedAgent(number)]));

  /** It starts at rest, with nodes 1 to 3 enforcing. */
  constructor(records = [], policies = []) {
    for (const record of records) this.start(record);
    this.publish({
      records,
      policies,
      nodes: NODES.map(listed),
      enforcers: NODES.map((number) => [`n${number}`, enforcer(number)]),
    });
    this.settle();
  }

  /** The node runs an allocation. The feed is not told. */
  start(record) {
    this.nodes.get(record.node.id)?.running.set(record.id, record);
  }

  end(record) {
    this.nodes.get(record.node.id).running.delete(record.id);
  }

  /** One index of the feed. A record or a policy is removed by its ID or its key. Gives the nodes that it concerns. */
  publish({ records = [], policies = [], ...tables }) {
    const index = this.index.index + 1;
    const concerned = finish(
      this.index.apply({
        index,
        records: records.map((each) => (each.id ? [each.id, packRecord(each)] : [each, null])),
        policies: policies.map((each) => (each.name ? [policyKey(each), stored(each)] : [each, null])),
        ...tables,
      }),
    );
    this.agents.concern(concerned, index, { byPolicy: false });
    for (const host of concerned.all) {
      const agent = this.nodes.get(host.id);
      if (agent === undefined) continue;
      agent.due = true;
      agent.stream.mustReplan ||= concerned.replanned.has(host);
    }
    return [...concerned.all].map(({ id }) => id).sort();
  }

  #releases = new Map();

  /** The writer brings its table of releases up to date. Gives the table's size. */
  publishReleases() {
    const [before, after] = [this.#releases, lateReleases(this.#releases, this.index, this.agents)];
    this.#releases = after;
    const keys = new Set([...before.keys(), ...after.keys()]);
    this.publish({ releases: [...keys].map((key) => [key, after.get(key) ?? null]) });
    return after.size;
  }

  /** Sends the node's next update on its way, if it is due one. Gives its text. */
  send(nodeId) {
    const [agent, host] = [this.nodes.get(nodeId), this.index.hosts.get(nodeId)];
    if (!agent.due || host === undefined) return "";
    agent.due = false;
    agent.inbox.push(finish(agent.stream.update(this.index, host, false)).join(""));
    return agent.inbox.at(-1);
  }

  deliver(nodeId) {
    const agent = this.nodes.get(nodeId);
    if (agent.inbox.length > 0) agent.receive(agent.inbox.shift());
  }

  report(nodeId) {
    this.agents.of(nodeId).report = { index: this.nodes.get(nodeId).rules?.index ?? null };
  }

  askForConfirmations(nodeId) {
    const agent = this.nodes.get(nodeId);
    const { behind } = new ConfirmationQuery(this.index, this.agents, nodeId, agent.rules?.index ?? 0).answer;
    if (behind !== null) agent.unconfirmed = afterAnswer(agent.unconfirmed, agent.unconfirmed, new Set(behind));
  }

  /** Every message of these nodes arrives. The others hang. */
  settle(nodeIds = [...this.nodes.keys()]) {
    for (const id of nodeIds) {
      this.send(id);
      while (this.nodes.get(id).inbox.length > 0) this.deliver(id);
      this.report(id);
    }
    for (const id of nodeIds) this.askForConfirmations(id);
  }

  /** Whether a first packet gets through. A receiver that is behind another node is dialled at its mapped port. */
  passes(from, to, port, protocol = "tcp") {
    const [sender, receiver] = [from, to].map(({ node }) => this.nodes.get(node.id));
    const [[source], [address]] = [from.addresses, to.addresses];
    const isRemote = sender !== receiver;
    const dialled =
      isRemote && address.scope === "node"
        ? { ip: to.node.address, port: to.ports.find((each) => each.port === port).hostPort }
        : { ip: address.ip, port };
    const own = sender.tableOf(from);
    const isKept =
      own.keptFrom.addresses.includes(dialled.ip) || own.keptFrom.ports.includes(`${dialled.ip} . ${dialled.port}`);
    const isKeptOut = receiver
      .tableOf(to)
      .keptFrom.addresses.includes(isRemote && source.scope === "node" ? from.node.address : source.ip);
    const isMasqueraded = isRemote && source.scope === "node";
    return (
      !isKept &&
      !isKeptOut &&
      allows(own.egress, dialled.ip, dialled.port, protocol) &&
      (!isMasqueraded ||
        allows(guardFor(sender.kernel.guards, dialled), source.ip, dialled.port, protocol, from.node.address)) &&
      allows(receiver.tableOf(to).ingress, isMasqueraded ? from.node.address : source.ip, port, protocol)
    );
  }
}

function guardFor(guards, { ip, port }) {
  const elements = guards === null ? [] : [...guards.ports(4), ...guards.addresses(4)];
  const element = elements.find((each) => each.startsWith(`${ip} . ${port} :`) || each.startsWith(`${ip} :`));
  return guards?.chains.get(element?.split("jump ")[1]) ?? null;
}

export function allows(filter, ip, port, protocol, seenAs = ip) {
  const endpoint = `${ip} . ${PROTOCOL_NUMBERS[protocol]} . ${port}`;
  const has = (set, element) => set?.members(4).includes(element);
  let skipped = null;
  for (const rule of filter?.rules ?? []) {
    const matches =
      (has(rule.addresses, ip) ?? true) &&
      (has(rule.endpoints, endpoint) ?? true) &&
      !has(rule.exceptAddresses, ip) &&
      !has(rule.exceptEndpoints, endpoint) &&
      (!rule.range || inRanges(seenAs, [rule.range])) &&
      (rule.senders?.includes(0) ?? true) &&
      covers(rule.ports ?? null, { protocol, port });
    if (!matches || rule.mode === "audit" || rule.tier === skipped) continue;
    if (rule.action !== "pass") return rule.action === "allow";
    skipped = rule.tier;
  }
  return true;
}
