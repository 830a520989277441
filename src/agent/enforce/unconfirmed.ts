import type { Chain } from "../../protocol/chain.ts";
import type { LocalAllocation } from "../../protocol/set-schemas.ts";
import { isNodeTag, nodeOfEndpoints, SET_KEYS } from "../../protocol/sets.ts";
import type { Rules } from "./rules.ts";

// The parts of an update that must wait until other nodes have it too. docs/architecture.md has the argument.

interface Waiting {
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
}

export const NOTHING_UNCONFIRMED: Unconfirmed = { admissions: [], leftovers: [] };

export interface Update {
  before: Rules | null;
  after: Rules;
  reclassified: boolean;
  ownTag: string | undefined;
  /** By receiver, the addresses of nodes that it admits already, where `before` cannot say. */
  admitted: Record<string, string[]>;
}

export function afterUpdate(unconfirmed: Unconfirmed, update: Update): Unconfirmed {
  const { before, after } = update;
  if (before?.sets === after.sets) return unconfirmed;
  const waiting = { since: before?.index ?? null, answered: false };
  const live = new Set(after.allocations.map(({ id }) => id));
  return {
    admissions: [
      ...unconfirmed.admissions.filter(({ receiver }) => live.has(receiver)),
      ...newAdmissions(update).map((each) => ({ ...waiting, ...each })),
    ],
    leftovers: [...unconfirmed.leftovers, ...newLeftovers(update).map((each) => ({ ...waiting, ...each }))],
  };
}

/** `asked` is what was unconfirmed when the question went out. The answer says nothing of what has come since. */
export function afterAnswer(now: Unconfirmed, asked: Unconfirmed, behind: ReadonlySet<string>): Unconfirmed {
  const isAsked = new Set<Waiting>([...asked.admissions, ...asked.leftovers]);
  // A node can stay silent for days, so what waits for it is kept once for each receiver and each class.
  const admissions = new Map<string, Admission>();
  for (const each of now.admissions.filter((admission) => isAsked.has(admission))) {
    const nodes = [...(admissions.get(each.receiver)?.nodes ?? []), ...each.nodes.filter((tag) => behind.has(tag))];
    if (nodes.length > 0) admissions.set(each.receiver, { ...each, answered: true, nodes: [...new Set(nodes)] });
  }
  const leftovers = new Map<string, Leftover>();
  for (const each of now.leftovers.filter((leftover) => isAsked.has(leftover))) {
    const members = each.members.filter((text) => behind.has(nodeOfEndpoints(text)));
    if (members.length > 0) leftovers.set(each.classId, merged(leftovers.get(each.classId), { ...each, members }));
  }
  return {
    admissions: [...admissions.values(), ...now.admissions.filter((each) => !isAsked.has(each))],
    leftovers: [...leftovers.values(), ...now.leftovers.filter((each) => !isAsked.has(each))],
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
export function settledIndex({ admissions, leftovers }: Unconfirmed, index: number | null): number | null {
  const unanswered = [...admissions, ...leftovers].filter(({ answered }) => !answered);
  const earliest = unanswered.reduce((least, { since }) => Math.min(least, since ?? 0), index ?? 0);
  return earliest === 0 ? null : earliest;
}

function newAdmissions({ before, after, ownTag, admitted }: Update): Omit<Admission, keyof Waiting>[] {
  const [sendersBefore, sendersAfter] = [sendersByClass(before), sendersByClass(after)];
  const earlier = new Map(before?.allocations.map((each) => [each.id, each]));
  return after.allocations.flatMap((receiver) => {
    const old = earlier.get(receiver.id);
    const wanted = sendersAfter(receiver.ingress);
    // A guard that was made before the receiver had an address or a port does not cover that.
    const known = old !== undefined && pathsOf(receiver).every((path) => pathsOf(old).includes(path));
    const had = sendersBefore(known ? old.ingress : null);
    const ips = new Set(admitted[receiver.id]);
    const kept = new Set(
      ips.size === 0
        ? []
        : after.nodes.flatMap(({ tag, addresses }) => (addresses.some((ip) => ips.has(ip)) ? tag : [])),
    );
    const nodes = [...wanted].filter((tag) => tag !== ownTag && !had.has(tag) && !kept.has(tag));
    return nodes.length === 0 ? [] : { receiver: receiver.id, nodes };
  });
}

/** Gives the tags of the nodes that a class admits for their masqueraded peers. One in audit has nothing to keep out. */
function sendersByClass(rules: Rules | null): (classId: string | null) => ReadonlySet<string> {
  const known = new Map<string | null, Set<string>>();
  return (classId) => {
    const chain = rules?.chain(classId);
    const lists = chain?.mode === "enforce" ? chain.rules.flatMap(({ peers }) => peers ?? []) : [];
    const tags =
      known.get(classId) ?? new Set(lists.flatMap((id) => rules?.texts(SET_KEYS.sources(id)).filter(isNodeTag) ?? []));
    known.set(classId, tags);
    return tags;
  };
}

function pathsOf({ clusterScoped, nodeScoped, ports }: LocalAllocation): string[] {
  return [
    ...clusterScoped,
    ...ports.map(({ hostPort }) => String(hostPort)),
    ...(nodeScoped.length > 0 ? ["mapped"] : []),
  ];
}

function newLeftovers({ before, after, reclassified }: Update): Omit<Leftover, keyof Waiting>[] {
  if (before === null) return [];
  const stillKnown = new Set(after.knownClasses);
  return before.knownClasses.flatMap((classId) => {
    const chain = before.chain(classId);
    const members = before.texts(SET_KEYS.members(classId));
    if (chain?.mode !== "enforce" || members.length === 0) return [];
    const chainNow = stillKnown.has(classId) ? after.chain(classId) : null;
    const [peers, peersNow] = [before.peersIn(chain), chainNow === null ? [] : after.peersIn(chainNow)];
    const isAdmitted = (among: LocalAllocation[]): boolean =>
      chain.direction === "ingress" && among.some(({ nodeScoped }) => nodeScoped.length > 0);
    const grants = (among: LocalAllocation[]): string[] =>
      among.flatMap(({ id, clusterScoped }) => clusterScoped.map((ip) => `${ip} ${id}`));
    const leftover = { classId, chain, peers, guarded: isAdmitted(peers) };

    const grantsNow = new Set(grants(peersNow));
    const peersLeft =
      grants(peers).some((grant) => !grantsNow.has(grant)) || (leftover.guarded && !isAdmitted(peersNow));
    if (peersLeft) return { ...leftover, members };
    // A member that has merely ended admits nobody. One that has gone to another class may, until its node has heard.
    const membersNow = after.texts(SET_KEYS.members(classId));
    if (!reclassified || members === membersNow || peers.length === 0) return [];
    const stayed = new Set(membersNow);
    const moved = members.filter((text) => !stayed.has(text));
    return moved.length === 0 ? [] : { ...leftover, members: moved };
  });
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
