import { BlockList, isIPv6 } from "node:net";

// What a set of policies means for one connection, worked out the slow and obvious way. It is the second opinion that
// the packets are compared with, so it imports nothing from src/.

/** One end of a connection. */
export interface Party {
  name: string;
  /** The node that it is on, or is; null for a machine outside the cluster. */
  node: string | null;
  /** Null for a process on a node's own network, or outside the cluster. */
  workload: Workload | null;
}

export interface Workload {
  namespace: string;
  job: string;
  group: string;
  meta: Record<string, string>;
  /** The port that it listens on for each label. */
  labels: Record<string, number>;
  /** Other nodes see it as its node. */
  behindNode: boolean;
}

export interface Connection {
  from: Party;
  to: Party;
  protocol: "tcp" | "udp" | "icmp";
  /** The port that the receiver listens on. */
  port?: number;
  /** What the sender dials: the receiver's own address and port, or its node's and the mapped one. */
  dialed: { ip: string; port?: number };
  /** The sender's own address, and the one that the receiver sees. */
  source: { own: string; seen: string };
}

type Names = string | string[];
type Selector = { namespace?: Names; job?: Names; group?: Names; [meta: `meta.${string}`]: Names };
type Peer = Selector | { cidr: string; except?: string[] };
type Ports = (string | number)[] | undefined;

export interface Policy {
  namespace: string;
  name: string;
  body: {
    select: Selector;
    ingress?: { from: Peer[]; ports?: Ports }[];
    egress?: { to: Peer[]; ports?: Ports }[];
    mode?: "enforce" | "audit";
  };
}

/** `either`: the format leaves it open, so no packet can be wrong. */
export type Verdict = "pass" | "drop" | "either";

export function verdict(policies: Policy[], connection: Connection, everyone: Party[]): Verdict {
  if (connection.from === connection.to) return "pass";
  const sides = [egress(policies, connection), ingress(policies, connection, everyone)];
  return sides.includes("drop") ? "drop" : sides.includes("either") ? "either" : "pass";
}

function egress(policies: Policy[], connection: Connection): Verdict {
  const { from, to, dialed, port } = connection;
  const governing = governingOf(policies, from, "egress");
  if (governing.length === 0) return "pass";
  const allows = (portOfCidr: number | undefined) =>
    governing.some(({ namespace, body }) =>
      body.egress?.some((rule) =>
        rule.to.some((peer) =>
          "cidr" in peer
            ? inRange(peer, dialed.ip) && hasPort(rule.ports, { ...connection, port: portOfCidr })
            : selects(peer, namespace, to) && hasPort(rule.ports, connection),
        ),
      ),
    );
  // A range that holds a node names no workload, so its ports could be the mapped ones as well as the workload's.
  return agreed(allows(port), allows(dialed.port));
}

function ingress(policies: Policy[], connection: Connection, everyone: Party[]): Verdict {
  const { from, to, source } = connection;
  const governing = governingOf(policies, to, "ingress");
  const isNode = from.workload === null && from.node !== null;
  if (governing.length === 0 || (isNode && from.node === to.node)) return "pass";
  const allows = (sender: Party, ip: string) =>
    governing.some(({ namespace, body }) =>
      body.ingress?.some(
        (rule) =>
          hasPort(rule.ports, connection) &&
          rule.from.some((peer) => ("cidr" in peer ? inRange(peer, ip) : selects(peer, namespace, sender))),
      ),
    );
  const allowed = allows(from, source.seen);
  if (isNode && !allowed) {
    // A stated limit: a node's own processes cannot be told from the allocations that are behind its address.
    const behind = everyone.filter(({ node, workload }) => node === from.node && workload?.behindNode);
    return behind.some((sender) => allows(sender, source.seen)) ? "either" : "drop";
  }
  // Within one node, a range could be about the sender's address as well as the one that the node puts in its place.
  return agreed(allowed, from.node === to.node ? allows(from, source.own) : allowed);
}

function agreed(one: boolean, other: boolean): Verdict {
  return one !== other ? "either" : one ? "pass" : "drop";
}

function governingOf(policies: Policy[], party: Party, direction: "ingress" | "egress") {
  return policies.filter(
    ({ namespace, body }) => body.mode !== "audit" && direction in body && selects(body.select, namespace, party),
  );
}

function selects(selector: Selector, ownNamespace: string, { workload }: Party) {
  if (workload === null) return false;
  return Object.entries({ namespace: ownNamespace, ...selector }).every(([key, names]) => {
    const value = key.startsWith("meta.") ? workload.meta[key.slice("meta.".length)] : workload[key];
    return value !== undefined && [names].flat().some((name) => name === "*" || name === value);
  });
}

function inRange({ cidr, except = [] }: { cidr: string; except?: string[] }, ip: string) {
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

function hasPort(ports: Ports, { protocol, port = 0, to }: Connection) {
  if (ports === undefined) return true;
  return ports.some((entry) => {
    if (entry === "icmp") return protocol === "icmp";
    const [what = "", itsProtocol = "tcp"] = String(entry).split("/");
    if (itsProtocol !== protocol) return false;
    if (!/^\d/.test(what)) return to.workload?.labels[what] === port;
    const [low = 0, high = low] = what.split("-").map(Number);
    return low <= port && port <= high;
  });
}
