import { type Chain, type Direction, namesNode } from "../../../protocol/chain.ts";
import type { LocalAllocation } from "../../../protocol/set-schemas.ts";
import { isNodeTag, SET_KEYS } from "../../../protocol/sets.ts";
import { canDrop } from "../../../protocol/without-zod.ts";
import { nodesNamedBy } from "../plan/filters.ts";
import { classesDenying, isBehindNode, type Rules } from "./rules.ts";
import type { Admission, Bar, Leftover, Unconfirmed, Waiting } from "./unconfirmed.ts";

// Finds the parts of an update that must wait for other nodes.

export interface RulesUpdate {
  before: Rules | null;
  after: Rules;
  reclassified: boolean;
  ownTag: string | undefined;
  /** By receiver, the addresses of nodes that it admits already, where `before` cannot say. */
  admitted: Record<string, string[]>;
}

export function afterUpdate(unconfirmed: Unconfirmed, update: RulesUpdate): Unconfirmed {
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
    bars: [
      ...unconfirmed.bars.filter(({ allocation }) => live.has(allocation)),
      ...newBars(update).map((each) => ({ ...waiting, ...each })),
    ],
  };
}

function newAdmissions({ before, after, ownTag, admitted }: RulesUpdate): Omit<Admission, keyof Waiting>[] {
  const [sendersBefore, sendersAfter] = [sendersByClass(before), sendersByClass(after)];
  const earlier = new Map(before?.allocations.map((each) => [each.id, each]));
  return after.allocations.flatMap((now) => {
    const old = earlier.get(now.id);
    const ips = new Set(admitted[now.id]);
    const kept =
      ips.size === 0
        ? []
        : after.nodes.flatMap(({ tag, addresses }) => (addresses.some((ip) => ips.has(ip)) ? tag : []));
    const wanted = [...sendersAfter(now.ingress)].filter((tag) => tag !== ownTag && !kept.includes(tag));
    const admission = (
      nodes: string[],
      meanwhile: Admission["meanwhile"],
      ways?: string[],
    ): Omit<Admission, keyof Waiting>[] =>
      nodes.length === 0 || ways?.length === 0 ? [] : [{ receiver: now.id, nodes, meanwhile, ...(ways && { ways }) }];
    // A guard that was made before the receiver had an address does not cover that.
    if (old === undefined || isNewTo(old, now)) return admission(wanted, "distrusts");
    const had = sendersBefore(old.ingress);
    const ways = waysTo(now).filter((way) => !waysTo(old).includes(way));
    return [
      ...admission(
        wanted.filter((tag) => !had.has(tag)),
        canDrop(before?.chain(old.ingress) ?? null) ? "refuses" : "admits",
      ),
      ...admission(wanted, "admits", ways),
    ];
  });
}

/** Gives the tags of the nodes whose senders a class leaves to their own node's guard. */
function sendersByClass(rules: Rules | null): (classId: string | null) => ReadonlySet<string> {
  const known = new Map<string | null, Set<string>>();
  return (classId) => {
    const tagsOf = (all: Rules): string[] =>
      all
        .chain(classId)
        ?.rules.flatMap((rule) => [
          ...all.texts(SET_KEYS.sources(rule.peers ?? "")).filter(isNodeTag),
          ...nodesNamedBy(rule, all).flatMap(({ tag, off }) => (off ? [] : tag)),
        ]) ?? [];
    const tags = known.get(classId) ?? new Set(rules === null ? [] : tagsOf(rules));
    known.set(classId, tags);
    return tags;
  };
}

/** Whether other nodes can now reach an allocation, or see it, at an address of its own that it lacked. */
function isNewTo(old: LocalAllocation, now: LocalAllocation): boolean {
  return now.clusterScoped.some((ip) => !old.clusterScoped.includes(ip));
}

function waysTo({ ports }: LocalAllocation): string[] {
  return [
    ...new Set(ports.flatMap(({ hostIps, hostPort }) => (hostIps.length > 0 ? [String(hostPort), ...hostIps] : []))),
  ];
}

function newBars({ before, after }: RulesUpdate): Omit<Bar, keyof Waiting>[] {
  if (before?.index == null) return [];
  const earlier = new Map(before.allocations.map((each) => [each.id, each]));
  const newcomers = after.allocations.filter(
    (now) => !earlier.has(now.id) || isNewTo(earlier.get(now.id) as LocalAllocation, now),
  );
  return newcomers.flatMap((newcomer) => {
    const directions = classesDenying(newcomer, after).flatMap(({ chain }) => {
      if (chain.direction === "egress") return "ingress";
      // A sender behind this node's address is stopped by the guard here.
      return newcomer.clusterScoped.length > 0 ? "egress" : [];
    });
    return [...new Set<Direction>(directions)].map((direction) => ({ allocation: newcomer.id, direction, nodes: [] }));
  });
}

function newLeftovers({ before, after, reclassified, ownTag }: RulesUpdate): Omit<Leftover, keyof Waiting>[] {
  if (before === null) return [];
  const ownName = before.nodes.find(({ tag }) => tag === ownTag)?.name ?? "";
  const stillKnown = new Set(after.knownClasses);
  return before.knownClasses.flatMap((classId) => {
    const chain = before.chain(classId);
    const members = before.texts(SET_KEYS.members(classId));
    if (chain === null || !canDrop(chain) || members.length === 0) return [];
    const chainNow = stillKnown.has(classId) ? after.chain(classId) : null;
    const [peers, peersNow] = [before.peersIn(chain), chainNow === null ? [] : after.peersIn(chainNow)];
    const isAdmitted = (by: Chain | null, among: LocalAllocation[]): boolean =>
      by?.direction === "ingress" && (among.some(isBehindNode) || by.rules.some((rule) => namesNode(rule, ownName)));
    const grants = (among: LocalAllocation[]): string[] =>
      among.flatMap(({ id, clusterScoped }) => clusterScoped.map((ip) => `${ip} ${id}`));
    const leftover = { classId, chain, peers, guarded: isAdmitted(chain, peers) };

    const grantsNow = new Set(grants(peersNow));
    const peersLeft =
      grants(peers).some((grant) => !grantsNow.has(grant)) || (leftover.guarded && !isAdmitted(chainNow, peersNow));
    if (peersLeft) return { ...leftover, members };
    // A member that has merely ended admits nobody. One that has gone to another class may, until its node has heard.
    const membersNow = after.texts(SET_KEYS.members(classId));
    if (!reclassified || members === membersNow || (peers.length === 0 && !leftover.guarded)) return [];
    const stayed = new Set(membersNow);
    const moved = members.filter((text) => !stayed.has(text));
    return moved.length === 0 ? [] : { ...leftover, members: moved };
  });
}
