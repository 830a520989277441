import { expect } from "vitest";
import { explain } from "../../../src/controller/explain.ts";
import { node, policy, workload } from "../samples.ts";
import { allows, Simulation } from "../simulation.ts";

// A cluster for cases with the meaning of Kubernetes' own. Every check holds both the agents' plans and `explain`
// against the expected result. No packet is sent, so SCTP needs no support from the kernel.

/** On `bridge` most pairs meet through a mapped port and a guard. A routed network is what Kubernetes assumes. */
export const NETWORKS = ["routed", "bridge"];
const PORTS = { web: 80, alt: 81, other: 8080, dns: 53, mdns: 5353, signal: 9003, spare: 9005 };
const UP_TO_DATE = { whyLacks: () => null, maxStale: () => "open" };

function portOf(text) {
  const [port, protocol = "tcp"] = String(text).split("/");
  return { protocol, port: Number(port) };
}

/** Each namespace has each job, and the meta `team` with its own name. Its jobs are on different nodes. */
export class World {
  #records = new Map();
  #simulation;

  constructor(network, namespaces, jobs) {
    for (const namespace of namespaces) {
      for (const [j, job] of jobs.entries()) {
        const n = this.#records.size + 1;
        const ports = Object.entries(PORTS).map(([label, port], i) => [label, [port, 20_000 + 10 * n + i]]);
        const ip = network === "routed" ? `10.0.0.${n}` : `172.26.64.${n + 1}`;
        const fields = { namespace, job, ports: Object.fromEntries(ports) };
        const onNode = ((namespaces.indexOf(namespace) + j) % 3) + 1;
        this.#records.set(`${namespace}/${job}`, workload(`id-${n}`, onNode, [ip], fields));
      }
    }
    this.#simulation = new Simulation([...this.#records.values()]);
    this.#publish({ namespaces: namespaces.map((name) => [name, { team: name }]) });
  }

  ipOf = (name) => this.#records.get(name).addresses[0].ip;

  /** The key is `namespace/name`. The policy is YAML, or an object. */
  apply(key, text) {
    const [namespace, name] = key.split("/");
    this.#publish({ policies: [policy(name, typeof text === "string" ? text : JSON.stringify(text), namespace)] });
  }

  delete(key) {
    this.#publish({ policies: [key] });
  }

  setNamespaceMeta(name, meta) {
    this.#publish({ namespaces: [[name, meta]] });
  }

  setJobMeta(name, meta) {
    this.#records.set(name, { ...this.#records.get(name), meta });
    this.#simulation.start(this.#records.get(name));
    this.#publish({ records: [this.#records.get(name)] });
  }

  /** Of all pairs, exactly those in `dropped` and not in `but` are dropped. A pair is written as in `* > x/a`. */
  expect(port, dropped = [], but = []) {
    const destination = portOf(port);
    const isIn = (patterns, pair) =>
      patterns.some((each) => new RegExp(`^${each.replaceAll("*", "\\S*")}$`).test(pair));
    const outcomes = { expected: [], plans: [], explained: [] };
    for (const [fromName, from] of this.#records) {
      for (const [toName, to] of this.#records) {
        if (from === to) continue;
        const pair = `${fromName} > ${toName}`;
        if (isIn(dropped, pair) && !isIn(but, pair)) outcomes.expected.push(pair);
        if (!this.#simulation.passes(from, to, destination.port, destination.protocol)) outcomes.plans.push(pair);
        if (!this.#isExplainedAsAllowed(from, this.#endOf(to), destination)) outcomes.explained.push(pair);
      }
    }
    const { expected, ...actual } = outcomes;
    expect({ port, ...actual }).toEqual({ port, plans: expected, explained: expected });
  }

  /** For a process of each node's own. */
  expectAtNodes(name, port, isAllowed) {
    const [from, destination] = [this.#records.get(name), portOf(port)];
    const { egress } = this.#simulation.nodes.get(from.node.id).tableOf(from);
    for (const { address: ip } of [1, 2, 3].map(node)) {
      const plan = allows(egress, ip, destination.port, destination.protocol);
      const explained = this.#isExplainedAsAllowed(from, { member: null, ip }, destination);
      expect({ ip, port, plan, explained }).toEqual({ ip, port, plan: isAllowed, explained: isAllowed });
    }
  }

  #endOf({ id }) {
    return { member: this.#simulation.index.member(id), ip: null };
  }

  #isExplainedAsAllowed(from, to, destination) {
    const asker = { index: this.#simulation.index, progress: UP_TO_DATE, seesNamespace: null };
    return explain({ from: this.#endOf(from), to, destination }, asker).every(({ allowed }) => allowed);
  }

  #publish(changes) {
    this.#simulation.publish(changes);
    this.#simulation.settle();
    // An agent plans anew each time that it is asked, and a check asks hundreds of times.
    for (const agent of this.#simulation.nodes.values()) {
      delete agent.kernel;
      Object.defineProperty(agent, "kernel", { value: agent.kernel, configurable: true });
    }
  }
}
