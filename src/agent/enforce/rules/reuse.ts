import type { Chain } from "../../../protocol/chain.ts";
import type { LocalAllocation, ReleasedAddress, ReleaseRow } from "../../../protocol/set-schemas.ts";
import { readEndpoints, SET_KEYS } from "../../../protocol/sets.ts";
import { canDrop } from "../../../protocol/without-zod.ts";
import { MultiMap } from "../../../util/multimap.ts";
import { namedBy, type Rules } from "./rules.ts";
import type { Unconfirmed } from "./unconfirmed.ts";

// A peer's address is often given out again before every node has heard that the peer is gone.

type Holder = Pick<LocalAllocation, "id" | "clusterScoped" | "nodeScoped">;

/** Members of one class, and peers whose addresses their kernels allow. */
export interface AllowedPeers {
  chain: Pick<Chain, "direction">;
  members: readonly string[];
  peers: Holder[];
}

/** Those of this node's peers that are in force, and those of any node's that some node has yet to take back. */
export function grantsIn(rules: Rules, { leftovers }: Unconfirmed): AllowedPeers[] {
  const inForce = rules.knownClasses.flatMap((classId) => {
    const chain = rules.chain(classId);
    const members = rules.texts(SET_KEYS.members(classId));
    return chain !== null && canDrop(chain)
      ? { chain, members, peers: namedBy(chain, ["allow", "pass"], rules.allocations) }
      : [];
  });
  // On this node, a node-scoped address has left every set by the time that its allocation has.
  return [
    ...inForce,
    ...leftovers.map((each) => ({
      ...each,
      peers: namedBy(each.chain, ["allow", "pass"], each.peers).map((peer) => ({ ...peer, nodeScoped: [] })),
    })),
    ...lateGrants(rules.releases),
  ];
}

/** See controller/late-releases.ts. */
function lateGrants(rows: ReleaseRow[]): AllowedPeers[] {
  const released = new MultiMap<ReleasedAddress>();
  for (const row of rows) if ("holder" in row) released.add(row.classId, row);
  const grants = new Map<string, AllowedPeers & { members: string[] }>();
  for (const { classId, direction, endpoints, confirmed } of rows.filter((row) => "receiver" in row)) {
    const key = `${classId} ${confirmed}`;
    const grant = grants.get(key) ?? {
      chain: { direction },
      members: [],
      peers: [...released.get(classId)].flatMap(({ holder, ip, at }) =>
        at > confirmed ? { id: holder, clusterScoped: [ip], nodeScoped: [] } : [],
      ),
    };
    grant.members.push(endpoints);
    grants.set(key, grant);
  }
  return [...grants.values()];
}

/** The addresses that are granted to others than this allocation. */
export function reservedAgainst(id: string, grants: AllowedPeers[]): string[] {
  const peers = new Set(grants.flatMap(({ peers }) => peers));
  return [
    ...new Set([...peers].flatMap((peer) => (peer.id === id ? [] : [...peer.clusterScoped, ...peer.nodeScoped]))),
  ];
}

/** The classes' members whose kernels still take one of an allocation's addresses for its last holder's. */
export function mistaking(
  newcomer: { id: string; addresses: string[] },
  grants: AllowedPeers[],
): Omit<AllowedPeers, "peers">[] {
  const hadAddress = ({ id, clusterScoped }: Holder): boolean =>
    id !== newcomer.id && clusterScoped.some((ip) => newcomer.addresses.includes(ip));
  return grants.filter(({ peers }) => peers.some(hadAddress));
}

/** The addresses and the ports by which an allocation would talk to these members. */
export function keptFrom(
  classes: Omit<AllowedPeers, "peers">[],
  rules: Rules,
  ownTag: string | undefined,
): { addresses: string[]; ports: string[] } {
  const kept = { addresses: [] as string[], ports: [] as string[] };
  for (const { chain, members } of classes) {
    const nodes = new Map(rules.nodes.map(({ tag, addresses }) => [tag, addresses]));
    // This node's own tables change before a newcomer is let go.
    for (const { node, addresses, ports } of members.map(readEndpoints).filter(({ node }) => node !== ownTag)) {
      kept.addresses.push(...addresses);
      if (chain.direction === "ingress") {
        for (const { hostIps, hostPort } of ports) kept.ports.push(...hostIps.map((ip) => `${ip} . ${hostPort}`));
      } else if (addresses.length === 0) kept.addresses.push(...(nodes.get(node) ?? []));
    }
  }
  return kept;
}
