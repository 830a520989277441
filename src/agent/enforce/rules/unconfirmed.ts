import type { Chain, Direction } from "../../../protocol/chain.ts";
import type { LocalAllocation } from "../../../protocol/set-schemas.ts";
import { nodeOfEndpoints } from "../../../protocol/sets.ts";

// The parts of an update that must wait until other nodes have it too. docs/architecture.md has the argument.

export interface Waiting {
  /** The index before the update that began it. */
  since: number | null;
  /** The service has said once which nodes are behind, so only those are left in it. */
  answered: boolean;
}

/** Nodes that a receiver here will admit once they have confirmed, since only then do they guard it. */
export interface Admission extends Waiting {
  receiver: string;
  /** Their tags. */
  nodes: string[];
  /**
   * What holds for them until then. A new receiver `distrusts` them: it also denies them whatever it denies one of their
   * senders. One that runs cuts nothing: it `refuses` only what is new, and if it has been open, it `admits` them.
   */
  meanwhile: "distrusts" | "refuses" | "admits";
  /** Addresses and ports of this node that have come to lead to it. Only by those are the nodes not admitted yet. */
  ways?: string[];
}

/** A newcomer here that some class denies. Until a member's node has heard of it, it would pass there for anyone else. */
export interface Bar extends Waiting {
  allocation: string;
  /** The newcomer's direction that leads to those members. */
  direction: Direction;
  /** Once answered, the tags of the nodes that are behind. */
  nodes: string[];
}

/** Access that this node's peers have lost, and that the kernels of other nodes may still give. */
export interface Leftover extends Waiting {
  classId: string;
  /** The class as it was: its chain, the `Endpoints` of the members in question, and its peers on this node. */
  chain: Chain;
  members: readonly string[];
  peers: LocalAllocation[];
  /** Those members may still admit this node, so their guard stays. */
  guarded: boolean;
}

export interface Unconfirmed {
  admissions: Admission[];
  leftovers: Leftover[];
  bars: Bar[];
}

export const NOTHING_UNCONFIRMED: Unconfirmed = { admissions: [], leftovers: [], bars: [] };

export function allWaiting({ admissions, leftovers, bars }: Unconfirmed): Waiting[] {
  return [...admissions, ...leftovers, ...bars];
}

/** `asked` is what was unconfirmed when the question went out. The answer says nothing of what has come since. */
export function afterAnswer(now: Unconfirmed, asked: Unconfirmed, behind: ReadonlySet<string>): Unconfirmed {
  const isAsked = new Set(allWaiting(asked));
  // A node can stay silent for days, so what waits for it is kept once for each receiver and each class.
  const admissions = new Map<string, Admission>();
  for (const each of now.admissions.filter((admission) => isAsked.has(admission))) {
    const key = [each.receiver, each.meanwhile, each.ways].join();
    const nodes = [...(admissions.get(key)?.nodes ?? []), ...each.nodes].filter((tag) => behind.has(tag));
    if (nodes.length > 0) admissions.set(key, { ...each, answered: true, nodes: [...new Set(nodes)] });
  }
  const leftovers = new Map<string, Leftover>();
  for (const each of now.leftovers.filter((leftover) => isAsked.has(leftover))) {
    const members = each.members.filter((text) => behind.has(nodeOfEndpoints(text)));
    if (members.length > 0) leftovers.set(each.classId, merged(leftovers.get(each.classId), { ...each, members }));
  }
  return {
    admissions: [...admissions.values(), ...now.admissions.filter((each) => !isAsked.has(each))],
    leftovers: [...leftovers.values(), ...now.leftovers.filter((each) => !isAsked.has(each))],
    bars: now.bars.flatMap((each) => {
      const nodes = each.answered ? each.nodes.filter((tag) => behind.has(tag)) : [...behind];
      return !isAsked.has(each) ? each : nodes.length === 0 ? [] : { ...each, answered: true, nodes };
    }),
  };
}

/** The tags of the nodes that the service has said are behind, and for which something still waits. */
export function awaitedNodes({ admissions, leftovers }: Unconfirmed): string[] {
  const tags = [
    ...admissions.flatMap(({ answered, nodes }) => (answered ? nodes : [])),
    ...leftovers.flatMap(({ answered, members }) => (answered ? members.map(nodeOfEndpoints) : [])),
  ];
  return [...new Set(tags)].sort();
}

/** The latest index of which nothing waits, except for the nodes that are known to be behind. */
export function settledIndex(unconfirmed: Unconfirmed, index: number | null): number | null {
  const unanswered = allWaiting(unconfirmed).filter(({ answered }) => !answered);
  const earliest = unanswered.reduce((least, { since }) => Math.min(least, since ?? 0), index ?? 0);
  return earliest === 0 ? null : earliest;
}

function merged(earlier: Leftover | undefined, later: Leftover): Leftover {
  if (earlier === undefined) return { ...later, answered: true };
  // Of two peers that have had the same addresses, the later one is enough to keep those reserved.
  const peers = [...earlier.peers, ...later.peers].map(
    (peer) => [[...peer.clusterScoped, ...peer.nodeScoped].join(), peer] as const,
  );
  return {
    ...earlier,
    members: [...new Set([...earlier.members, ...later.members])],
    peers: [...new Map(peers).values()],
    guarded: earlier.guarded || later.guarded,
  };
}
