import { compareText } from "../model/record.ts";
import { type Change, groupName } from "../policy/answers.ts";
import { decider, outsidersOf, type Peer, rulesFor, type Span, spansOf } from "../policy/overlap.ts";
import { type Policy, policyKey } from "../policy/policy.ts";
import { describePort } from "../policy/ports.ts";
import { hasRelativePeers } from "../policy/resolve.ts";
import { Rulebook } from "../policy/rulebook.ts";
import { type ChainRule, DIRECTIONS } from "../protocol/chain.ts";
import { type LabelledPort, resolvePorts } from "../protocol/ports.ts";
import { LivePeers } from "./live-peers.ts";
import { portsOf, type Survey } from "./survey.ts";

type Versions<T> = readonly [before: T, after: T];

/**
 * Who gains and loses when one policy is replaced. It puts each peer to the chains that the nodes have, and to those that
 * they would be given. The peer's own policies are left aside. Null is given at each point where the caller may rest.
 */
export function* changesFrom(old: Policy | null, next: Policy | null, survey: Survey): Generator<Change | null> {
  const versions = [old, next].flatMap((each) => survey.resolve(each) ?? []);
  const live = new LivePeers();
  /** Subjects with the same chains and ports have the same changes. */
  const known = new Map<string, Omit<Change, "subject">[]>();
  for (const subject of new Set(versions.flatMap(({ select }) => survey.find(select)))) {
    const future = survey.policiesAfter(subject, old, next);
    const within = next !== null && hasRelativePeers(next) ? subject.namespace : null;
    for (const direction of DIRECTIONS) {
      for (const own of direction === "ingress" ? portsOf(subject) : [null]) {
        const labels = own?.map(({ label, port }) => [label, port]);
        const alike = JSON.stringify([
          direction,
          subject.classes[direction]?.id,
          future.map(policyKey),
          within,
          labels,
        ]);
        if (!known.has(alike)) {
          const books = [new Rulebook(subject.policies, direction), new Rulebook(future, direction)] as const;
          const rules = [enforcedIn(books[0]), enforcedIn(books[1])] as const;
          const changes = new Map<string, Omit<Change, "subject">>();
          for (const peer of peersOf(books, survey, live)) {
            const change = changeFor(peer, rules, own ?? peer.declared);
            if (change !== null) changes.set(JSON.stringify(change), { direction, ...change });
            yield null;
          }
          known.set(
            alike,
            [...changes.values()].sort((a, b) => compareText(a.peer, b.peer)),
          );
        }
        for (const change of known.get(alike) ?? []) yield { subject: groupName(subject), ...change };
        yield null;
      }
    }
  }
}

function enforcedIn({ chain }: Rulebook): ChainRule[] {
  return chain.rules.filter(({ mode }) => mode === "enforce");
}

function* peersOf(books: Versions<Rulebook>, survey: Survey, live: LivePeers): Generator<Peer> {
  yield* outsidersOf(books.flatMap(enforcedIn));
  const selectors = books.flatMap((book) => enforcedIn(book).flatMap((rule) => book.selectorsOf(rule)));
  for (const identity of new Set(selectors.flatMap((selector) => survey.find(selector)))) {
    yield live.of(identity, books);
  }
}

function changeFor(
  peer: Peer,
  rules: Versions<ChainRule[]>,
  declared: LabelledPort[],
): Omit<Change, "subject" | "direction"> | null {
  const [old, next] = [rulesFor(peer, rules[0]), rulesFor(peer, rules[1])];
  const spans = spansOf([...old, ...next], declared);
  const allowed = (by: ChainRule[]): Span[] => spans.filter((span) => decider(by, span, declared)?.action !== "deny");
  const [before, after] = [allowed(old), allowed(next)];
  const [gains, loses] = [after.some((each) => !before.includes(each)), before.some((each) => !after.includes(each))];
  if (!gains && !loses) return null;
  const written = (some: Span[], by: ChainRule[]): string[] | null =>
    some.length === spans.length ? null : describeSpans(some, by);
  return { peer: peer.name, before: written(before, old), after: written(after, next), gains, loses };
}

/** As the rules write them, unless some rule takes ports away again. Then they are in numbers. */
function describeSpans(spans: Span[], rules: ChainRule[]): string[] {
  const closesAt = rules.findIndex(({ action }) => action !== "allow");
  const closing = rules[closesAt];
  if (closing?.action === "deny" && closing.ports === null) {
    return [...new Set(rules.slice(0, closesAt).flatMap(({ ports }) => ports?.map(describePort) ?? []))];
  }
  const ports = spans.map((span) =>
    span.protocol === "icmp" ? { protocol: span.protocol } : { ...span, protocol: span.protocol },
  );
  return resolvePorts(ports, [])?.map(describePort) ?? [];
}
