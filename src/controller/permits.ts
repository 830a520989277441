import { describePort } from "../policy/ports.ts";
import type { Rulebook } from "../policy/rulebook.ts";
import type { ChainRule, Direction } from "../protocol/chain.ts";
import type { Governed } from "./chains.ts";
import type { Identity } from "./member.ts";
import { type Identities, type Matched, type PeerSets, sampleOf } from "./peer-sets.ts";
import type { Steps } from "./shared-set.ts";

/**
 * What one end's rule allows between two sets of groups. A chain allows exactly what its permits do together, since a
 * packet passes if some rule allows it that no earlier rule keeps it from.
 */
export interface Permit {
  subjects: Set<Identity>;
  peers: Identities;
  /** Null for the end of a chain, which allows what no rule has decided. */
  rule: ChainRule | null;
  /** The earlier rules that deny these peers, or pass them on. */
  barriers: ChainRule[];
  partly: boolean;
}

/** The permits of one direction. Those that differ only in their subjects are one. */
export function* permitsOf(all: Governed[], direction: Direction, sets: PeerSets): Steps<Permit[]> {
  const merged = new Map<string, Permit>();
  for (const { subjects, books } of all.filter((each) => each.direction === direction)) {
    for (const permit of yield* permitsIn(books[0] as Rulebook, sets)) {
      const { peers, barriers, rule, partly } = permit;
      const shape = [...barriers, rule].map((each) => each && [each.tier, each.action, each.ports?.map(describePort)]);
      const key = JSON.stringify([sets.idOf(peers), shape, partly]);
      const known = merged.get(key) ?? { ...permit, subjects: new Set() };
      merged.set(key, known);
      for (const subject of subjects) known.subjects.add(subject);
      yield;
    }
  }
  return [...merged.values()];
}

function* permitsIn(book: Rulebook, sets: PeerSets): Steps<Omit<Permit, "subjects">[]> {
  const permits: Omit<Permit, "subjects">[] = [];
  const earlier = new Map<ChainRule, Matched>();
  for (const rule of [...book.chain.rules, null]) {
    const matched = rule && (yield* sets.matchedBy(rule, book));
    if (rule !== null && rule.action !== "allow") {
      earlier.set(rule, matched as Matched);
      const mayPass = [...earlier.keys()].some(({ action }) => action === "pass");
      if (rule.any && rule.ports === null && !mayPass) break;
      continue;
    }
    const own = rule?.any ? null : matched;
    const candidates = own === null ? sets.everyone : yield* sets.union([own.named, own.some]);
    const involved = [...earlier.values(), ...(own === null ? [] : [own])];
    const boundaries = involved.flatMap(({ named, some, all }) => [named, some, all]);
    for (const peers of yield* sets.split(candidates, boundaries)) {
      const sample = sampleOf(peers);
      const isIn = ({ named, all }: Matched): boolean => named.has(sample) || all.has(sample);
      const barriers = [...earlier].flatMap(([each, its]) => (each.any || isIn(its) ? each : []));
      permits.push({ peers, rule, barriers, partly: involved.some((each) => each.some.has(sample) && !isIn(each)) });
    }
  }
  return permits;
}
