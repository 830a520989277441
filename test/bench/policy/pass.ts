// The section `enforcement/pass`: what one start anywhere costs an enforcing agent, under a policy for the whole cluster.
// This is the agent's own code from an update to nft's commands and the saved rules. nft is not run.

import { statSync } from "node:fs";
import { isDeepStrictEqual } from "node:util";
import { LastPlan } from "../../../src/agent/enforce/plan/last-plan.ts";
import { afterUpdate } from "../../../src/agent/enforce/rules/after-update.ts";
import type { Rules } from "../../../src/agent/enforce/rules/rules.ts";
import { RulesFile, rulesPath } from "../../../src/agent/enforce/rules/saved-rules.ts";
import { NOTHING_UNCONFIRMED } from "../../../src/agent/enforce/rules/unconfirmed.ts";
import { updated } from "../../../src/agent/enforce/rules/updates.ts";
import { guardTable } from "../../../src/agent/enforce/tables/guards.ts";
import { workloadTable } from "../../../src/agent/enforce/tables/workload.ts";
import { changes, type Held, type Table } from "../../../src/nftables/table.ts";
import { closingRule } from "../../../src/protocol/chain.ts";
import type { SetChange } from "../../../src/protocol/stream.ts";
import type { Lab } from "../../lab/lab.ts";
import { bytes, count, median, ms, row, times } from "../rows.ts";
import { nodeAddress } from "../stand-in/shape.js";
import { ALLOCATIONS_PER_NODE } from "./cluster.ts";

const [NODES, STARTS] = [1_000, 21];
const TOTAL = NODES * ALLOCATIONS_PER_NODE;
const SHAPES = [
  { network: "bridge", direction: "ingress" },
  { network: "cluster", direction: "ingress" },
  { network: "cluster", direction: "egress" },
] as const;
type Shape = (typeof SHAPES)[number];

const range = (length: number) => Array.from({ length }, (_, n) => n);
const tagOf = (n: number) => `@node${n % NODES}`;
const ipOf = (n: number) => `10.${n >> 16}.${(n >> 8) & 255}.${n & 255}`;
const hostPortOf = (n: number) => 20_000 + Math.floor(n / NODES);

export async function passRows(lab: Lab) {
  for (const shape of SHAPES) {
    const local = localAllocations(shape);
    const pass = agentWith(local, lab.directory);
    const firstMs = pass(wholeRules(shape, local));
    const sizeBefore = statSync(rulesPath(lab.directory)).size;
    // One allocation starts on another node, and one ends.
    const startsMs = range(STARTS).map((n) => {
      const [added, removed] = [textsOf(shape, [TOTAL + n + 1]), textsOf(shape, [4_000 * n + 1])];
      return pass(Object.keys(added).map((set) => ({ set, add: added[set], remove: removed[set], version: `v${n}` })));
    });
    const saved = (statSync(rulesPath(lab.directory)).size - sizeBefore) / STARTS;
    const basis = `${ms(median(startsMs))} against ${ms(firstMs)} for its first rules`;
    row(
      `An agent's pass, ${count(TOTAL)} peers, ${shape.network}, ${shape.direction}`,
      `${times(median(startsMs), firstMs)} (${basis}); ${bytes(saved)} saved, of ${bytes(sizeBefore)}`,
    );
  }
}

/** What these allocations add to the sets that grow with the cluster. */
function textsOf({ network, direction }: Shape, numbers: number[]): Record<string, string[]> {
  const endpoints = numbers.map(
    (n) => `${tagOf(n)} ${network === "bridge" ? "" : ipOf(n)} http,8080,${hostPortOf(n)},${nodeAddress(n % NODES)}`,
  );
  const peers = direction === "egress" ? { "destinations:all": endpoints } : { "sources:all": numbers.map(ipOf) };
  return { "members:all": endpoints, ...(network === "cluster" && peers) };
}

/** Each has the fields of an allocation and of its role. */
function localAllocations({ network, direction }: Shape) {
  return range(ALLOCATIONS_PER_NODE).map((n) => ({
    id: `allocation-${n}`,
    role: `role-${n}`,
    clusterScoped: network === "cluster" ? [ipOf(n * NODES)] : [],
    nodeScoped: network === "bridge" ? [`172.26.64.${n + 2}`] : [],
    ports: [{ label: "http", port: 8080, hostPort: hostPortOf(n * NODES), hostIps: [nodeAddress(0)] }],
    onHost: false,
    peerOf: ["all"],
    ...{ ingress: null, egress: null, [direction]: "all" },
  }));
}

function wholeRules(shape: Shape, local: object[]): SetChange[] {
  const deny = closingRule("default/own", "enforce");
  const allow = { ...deny, line: 1, action: "allow", any: false, peers: "all" };
  const nodes = range(NODES).map((n) => ({ id: `id${n}`, tag: tagOf(n), name: `n${n}`, addresses: [nodeAddress(n)] }));
  const json = (items: object[]) => items.map((each) => JSON.stringify(each));
  const sets = {
    "chain:all": json([{ direction: shape.direction, rules: [allow, deny] }]),
    allocations: json(local),
    roles: json(local),
    nodes: json(nodes),
    "sources:all": range(NODES).map(tagOf),
    ...textsOf(shape, range(TOTAL)),
  };
  return Object.entries(sets).map(([set, add]) => ({ set, whole: true, add, version: "first" }));
}

/** Gives the function that takes one update, and says how long that took. */
function agentWith(local: ReturnType<typeof localAllocations>, directory: string) {
  const namespaces = local.map(({ id, clusterScoped, nodeScoped }) => ({
    allocationId: id,
    task: null,
    interfaces: [{ name: "eth0", addresses: [...clusterScoped, ...nodeScoped] }],
  }));
  const [ownTag, node] = [tagOf(0), [nodeAddress(0)]];
  const onNode = { ownTag, node, namespaces, bridges: [], host: { groups: [], parent: null, listeners: new Map() } };
  const [plans, file] = [new LastPlan(() => null), new RulesFile(directory)];
  const tables = new Map<string, { built: unknown; held: Held }>();
  const write = (name: string, built: unknown, build: () => Table) => {
    const last = tables.get(name);
    if (isDeepStrictEqual(last?.built, built)) return;
    tables.set(name, { built, held: changes(name, last?.held ?? null, build()).after });
  };
  let before: Rules | null = null;

  return (update: SetChange[]) => {
    const text = JSON.stringify(update);
    const startedAt = performance.now();
    const rules = updated(before, JSON.parse(text), (before?.index ?? 0) + 1);
    // The other nodes confirm at once, so nothing is left waiting.
    afterUpdate(NOTHING_UNCONFIRMED, { before, after: rules, reclassified: false, ownTag, admitted: {} });
    const knowledge = { rules, unconfirmed: NOTHING_UNCONFIRMED };
    const { guards, workloads } = plans.for({ ...knowledge, ...onNode });
    if (guards !== null) write("guards", guards, () => guardTable(guards));
    for (const { namespace, rules } of workloads) {
      write(namespace.allocationId, rules, () => workloadTable({ ...rules, node }));
    }
    file.save(knowledge);
    before = rules;
    return performance.now() - startedAt;
  };
}
