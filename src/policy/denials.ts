import { type Allocation, compareText } from "../model/record.ts";
import { type Denial, MAX_DENIALS } from "../protocol/enforcement-report.ts";
import { type NamedDenial, named, type Party } from "./answers.ts";
import type { Cluster } from "./cluster.ts";

// Gives names to what agents have denied. That is done as a report arrives, since an address soon has another holder.

/** A denial outlives its allocation by this long, so that `suggest` still has it after a deployment. */
const KEPT_MS = 86_400_000;

export interface Directory {
  cluster: Cluster;
  /** The allocations that list this address. */
  holders(ip: string): readonly Allocation[];
}

/** What is stored: the denial with its names, and what tells it from others in the agent's report. */
export interface StoredDenial extends NamedDenial {
  key: string;
}

/** A node's denials after a report: those that it has now, and the recent ones that it has since forgotten. */
export function mergeDenials(
  report: { nodeId: string; denials: Denial[]; nowMs: number },
  earlier: StoredDenial[],
  directory: Directory,
): StoredDenial[] {
  const latest = new Map(earlier.toReversed().map((denial) => [denial.key, denial]));
  const identity = ({ key, from, to }: StoredDenial): string => `${key} ${from.allocation?.id} ${to.allocation?.id}`;
  const merged = new Map(earlier.map((denial) => [identity(denial), denial]));
  for (const denial of report.denials) {
    const { allocation, direction, mode, peer, protocol, port, packets, lastSeen } = denial;
    const key = [allocation, direction, mode, peer, protocol, port].join(" ");
    const old = latest.get(key);
    if (old?.packets === packets) continue;
    const fresh = nameDenial(denial, report.nodeId, directory);
    // An allocation can end between its last packet and the report of it.
    const names = old !== undefined && (!fresh?.from.allocation || !fresh.to.allocation) ? old : fresh;
    if (names === null) continue;
    const stored = { ...names, key, packets, lastSeen };
    merged.set(identity(stored), stored);
  }
  return [...merged.values()]
    .filter(({ lastSeen }) => report.nowMs - Date.parse(lastSeen) < KEPT_MS)
    .sort(latestFirst)
    .slice(0, MAX_DENIALS);
}

export function latestFirst(a: NamedDenial, b: NamedDenial): number {
  return compareText(b.lastSeen, a.lastSeen);
}

/** Null if the feed does not have the allocation whose rules denied it. */
function nameDenial(denial: Denial, nodeId: string, directory: Directory): NamedDenial | null {
  const { direction, mode, peer, protocol, packets, lastSeen } = denial;
  const subject = directory.cluster.member(denial.allocation)?.record;
  if (subject === undefined) return null;
  const mapped = direction === "egress" ? mappedAt(directory.cluster, peer, denial.port) : undefined;
  const holder =
    mapped?.record ??
    directory
      .holders(peer)
      .find(({ node, addresses }) =>
        addresses.some(
          ({ ip, scope, conflict }) => ip === peer && !conflict && (scope === "cluster" || node.id === nodeId),
        ),
      );
  const [own, other] = [partyOf(subject, null), holder ? partyOf(holder, peer) : strangerAt(directory.cluster, peer)];
  const [from, to, receiver] = direction === "ingress" ? [other, own, subject] : [own, other, holder];
  const port = mapped?.port ?? denial.port;
  const label = receiver?.ports.find((each) => each.port === port)?.label ?? null;
  return { direction, mode, from, to, protocol, port, label, packets, lastSeen };
}

export function partyOf(record: Allocation, ip: string | null): Party {
  return { ip, allocation: named(record), node: record.node.name };
}

/** An address that no allocation holds. It may be a node's own. */
export function strangerAt(cluster: Cluster, ip: string): Party {
  const [nodeId] = cluster.enforcers.nodesAt(ip);
  return { ip, allocation: null, node: nodeId === undefined ? null : cluster.nodeName(nodeId) };
}

/** The allocation that a port of a node leads to, and the port that it listens on. */
export function mappedAt(
  cluster: Cluster,
  ip: string,
  hostPort: number | null,
): { record: Allocation; port: number } | undefined {
  const mappings = cluster.enforcers
    .nodesAt(ip)
    .flatMap((nodeId) => cluster.onNode(nodeId))
    .flatMap(({ record }) => record.ports.flatMap((port) => (port.hostPort === hostPort ? { record, ...port } : [])));
  return mappings.find(({ hostIp }) => hostIp === ip) ?? mappings[0];
}
