import { BlockList, isIPv6 } from "node:net";

// What a set of policies means for one connection, worked out the slow and obvious way. It is the second opinion that
// the packets are compared with, so it imports nothing from src/.

export const OPERATOR_NAMESPACE = "allocwatch";
const USUAL_PRIORITY = 100;

/** One end of a connection. */
export interface Party {
  name: string;
  /** The node that it is on, or is; null for a machine outside the cluster. */
  node: string | null;
  /** Null for one of a node's own processes, or a machine outside the cluster. */
  workload: Workload | null;
}

/** The tasks of one allocation share one. */
export interface Workload {
  namespace: string;
  namespaceMeta: Record<string, string>;
  job: string;
  group: string;
  meta: Record<string, string>;
  /** The port that it listens on for each label. */
  labels: Record<string, number>;
}

export interface Connection {
  from: Party;
  to: Party;
  protocol: "tcp" | "udp" | "icmp";
  /** The port that the receiver listens on. */
  port?: number;
  /** What the sender dials: the receiver's own address and port, or its node's and the mapped one. */
  dialed: { ip: string; port?: number };
  /** The address that the sender gives its packets, and the one that they have once they have left its node, or crossed it. */
  source: { own: string; seen: string };
}

type Names = string | string[];
type Selector = {
  except?: Selector[];
  namespace?: Names;
  job?: Names;
  group?: Names;
  [meta: `${string}.${string}`]: Names;
};
type Range = { cidr: string; except?: string[] };
type Peer = Selector | Range | { node: Names } | "own-node" | "any";
type Ports = (string | number)[];
type Action = "allow" | "deny" | "pass";
type Rule = { from?: Peer[]; to?: Peer[]; ports?: Ports; action?: Action };
type Direction = "ingress" | "egress";

export interface Policy {
  namespace: string;
  name: string;
  body: {
    tier?: "admin" | "baseline";
    priority?: number;
    select: Selector;
    ingress?: Rule[];
    egress?: Rule[];
    mode?: "enforce" | "audit";
  };
}

/** `either`: the format leaves it open, so no packet can be wrong. */
export type Verdict = "pass" | "drop" | "either";

export function verdict(policies: Policy[], connection: Connection): Verdict {
  const { from, to, dialed, source } = connection;
  if (from.workload !== null && from.workload === to.workload) return "pass";
  if (!allows(policies, "egress", connection, dialed.ip)) return "drop";
  const isLocal = from.node === to.node;
  if (isLocal && from.workload === null) return "pass";
  const admitted = allows(policies, "ingress", connection, source.seen);
  // Within one node, a range could be about the sender's address as well as the one that the node puts in its place.
  if (isLocal && allows(policies, "ingress", connection, source.own) !== admitted) return "either";
  return admitted ? "pass" : "drop";
}

/** One direction, through the three tiers. `ip` is what ranges are held against. */
function allows(policies: Policy[], direction: Direction, connection: Connection, ip: string): boolean {
  const { workload } = direction === "ingress" ? connection.to : connection.from;
  if (workload === null) return true;
  const governing = policies.filter(
    (each) => each.body.mode !== "audit" && each.body[direction] && governs(each, workload),
  );
  const inTier = (tier: Policy["body"]["tier"]) => governing.filter(({ body }) => body.tier === tier);
  const firstAction = (among: Policy[]) => {
    const rules = among.toSorted(byPriority).flatMap(({ body }) => body[direction] ?? []);
    const rule = rules.find((each) => matches(each, direction, connection, ip));
    return rule ? (rule.action ?? "allow") : "pass";
  };

  const admin = firstAction(inTier("admin"));
  if (admin !== "pass") return admin === "allow";
  const teams = inTier(undefined);
  if (teams.length > 0) return firstAction(teams) === "allow";
  return firstAction(inTier("baseline")) !== "deny";
}

function byPriority(a: Policy, b: Policy) {
  return (a.body.priority ?? USUAL_PRIORITY) - (b.body.priority ?? USUAL_PRIORITY) || (a.name < b.name ? -1 : 1);
}

function governs({ namespace, body: { tier, select } }: Policy, workload: Workload) {
  const isOperators = tier !== undefined && workload.namespace === OPERATOR_NAMESPACE;
  if (isOperators && ![select.namespace].flat().includes(OPERATOR_NAMESPACE)) return false;
  return selects(select, namespace, workload);
}

function matches(rule: Rule, direction: Direction, connection: Connection, ip: string) {
  const { from, to, protocol, port, dialed } = connection;
  const [governed, other] = direction === "ingress" ? [to, from] : [from, to];
  const node = other.workload === null ? other.node : null;
  const hasOwnPort = hasPort(rule.ports, protocol, port, to.workload?.labels);
  return (rule.from ?? rule.to ?? []).some((peer) => {
    if (peer === "any") return hasOwnPort;
    if (peer === "own-node") return hasOwnPort && node === governed.node;
    if ("node" in peer) return hasOwnPort && isNamed(peer.node, node ?? undefined);
    // In egress a range names no workload, so its ports are those in the packet.
    if ("cidr" in peer)
      return inRange(peer, ip) && (direction === "ingress" ? hasOwnPort : hasPort(rule.ports, protocol, dialed.port));
    return hasOwnPort && other.workload !== null && selects(peer, governed.workload.namespace, other.workload);
  });
}

/** `implied` is the namespace of a selector that says nothing of one. */
function selects({ except = [], ...keys }: Selector, implied: string, workload: Workload): boolean {
  const saysWhere = Object.keys(keys).some((key) => key.startsWith("namespace"));
  const valueAt = (key: string) => {
    const [, ofNamespace, name] = /^(namespace\.)?meta\.(.+)/.exec(key) ?? [];
    return name === undefined ? workload[key] : (ofNamespace ? workload.namespaceMeta : workload.meta)[name];
  };
  return (
    (saysWhere || isNamed(implied, workload.namespace)) &&
    Object.entries(keys).every(([key, names]) => isNamed(names, valueAt(key))) &&
    !except.some((each) => selects(each, "*", workload))
  );
}

function isNamed(names: Names, value: string | undefined) {
  return value !== undefined && [names].flat().some((name) => RegExp(`^${name.replaceAll("*", ".*")}$`).test(value));
}

function inRange({ cidr, except = [] }: Range, ip: string) {
  const holds = (range: string) => {
    const [network = "", bits] = range.split("/");
    if (isIPv6(network) !== isIPv6(ip)) return false;
    const family = isIPv6(ip) ? "ipv6" : "ipv4";
    const list = new BlockList();
    list.addSubnet(network, Number(bits), family);
    return list.check(ip, family);
  };
  return holds(cidr) && !except.some(holds);
}

function hasPort(ports: Ports | undefined, protocol: string, port = 0, labels: Record<string, number> = {}) {
  if (ports === undefined) return true;
  return ports.some((entry) => {
    if (entry === "icmp") return protocol === "icmp";
    const [what = "", itsProtocol = "tcp"] = String(entry).split("/");
    if (itsProtocol !== protocol) return false;
    if (!/^\d/.test(what)) return labels[what] === port;
    const [low = 0, high = low] = what.split("-").map(Number);
    return low <= port && port <= high;
  });
}
