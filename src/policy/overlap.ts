import type { ChainRule } from "../protocol/chain.ts";
import { isAnyOf, selects, type Workload } from "../protocol/policy-selector.ts";
import { type Destination, type LabelledPort, resolvePorts } from "../protocol/ports.ts";
import { TRANSPORTS } from "../protocol/without-zod.ts";
import { evaluate } from "./evaluate.ts";
import type { Selector } from "./policy.ts";
import type { Rulebook } from "./rulebook.ts";

// To compare rules, it is enough to try one peer and one port of each kind that they tell apart.

const LAST_PORT = 65_535;

/** Someone whom a chain may treat unlike everybody else. */
export interface Peer {
  name: string;
  isIn(rule: ChainRule): boolean;
  /** The ports that it declares, if it is an allocation. */
  declared: LabelledPort[];
}

/** Ports that every rule treats alike. */
export type Span = { protocol: Destination["protocol"]; from: number; to: number };

export function spansOf(rules: ChainRule[], declared: LabelledPort[]): Span[] {
  const ports = rules.flatMap((rule) => resolvePorts(rule.ports, declared) ?? []);
  const ported = TRANSPORTS.flatMap((protocol) => {
    const edges = ports.flatMap((each) => (each.protocol === protocol ? [each.from, each.to + 1] : []));
    const starts = [...new Set([1, ...edges])].filter((port) => port <= LAST_PORT).sort((a, b) => a - b);
    return starts.map((from, i) => ({ protocol, from, to: (starts[i + 1] ?? LAST_PORT + 1) - 1 }));
  });
  return [...ported, { protocol: "icmp", from: 0, to: 0 }];
}

export function rulesFor(peer: Pick<Peer, "isIn">, rules: ChainRule[]): ChainRule[] {
  return rules.filter((rule) => rule.any || peer.isIn(rule));
}

/** Of rules that all name the peer, the one that decides these ports. With none, they are allowed. */
export function decider(rules: ChainRule[], { protocol, from }: Span, declared: LabelledPort[]): ChainRule | null {
  const destination: Destination = protocol === "icmp" ? { protocol, port: null } : { protocol, port: from };
  const packet = { remoteIps: [], isPeer: () => true, destination, dialled: destination, declared };
  return evaluate({ direction: "ingress", rules }, packet, "audit").rule;
}

/**
 * Made-up allocations that the selectors of an earlier rule and of a later one may both match. They need no live job,
 * and no right to see one. Null is given at each point where the caller may rest.
 */
export function* sharedPeersOf(book: Rulebook, earlier: ChainRule[], later: ChainRule[]): Generator<Peer | null> {
  const selectorsOf = (rules: ChainRule[]): Set<Selector> =>
    new Set(rules.flatMap((rule) => [...book.selectorsOf(rule), ...(rule.any ? [EVERY_JOB] : [])]));
  const [first, second] = [selectorsOf(earlier), selectorsOf(later)];
  for (const a of first) {
    for (const b of second) {
      for (const workload of inBoth(a, b)) {
        const isIn = (rule: ChainRule): boolean => book.selectorsOf(rule).some((each) => selects(each, workload));
        yield { name: `${workload.namespace}/${workload.job}`, isIn, declared: [] };
      }
      yield null;
    }
  }
}

/** For each selector of these rules, made-up allocations in those of its namespaces that are wanted. */
export function* madeUpPeers(
  rules: ChainRule[],
  books: Rulebook[],
  isWanted: (namespace: string) => boolean,
): Generator<Peer> {
  const selectorsOf = (rule: ChainRule): Selector[] => books.flatMap((book) => book.selectorsOf(rule));
  for (const rule of rules) {
    for (const selector of new Set(selectorsOf(rule))) {
      for (const workload of selector.namespace.some(isWanted) ? inBoth(selector, EVERY_JOB) : []) {
        const isIn = (other: ChainRule): boolean => selectorsOf(other).some((each) => selects(each, workload));
        if (isWanted(workload.namespace)) yield { name: `${rule.policy}, line ${rule.line}`, isIn, declared: [] };
      }
    }
  }
}

export const EVERY_JOB: Selector = { namespace: ["*"] };
/** Of one key's values, so that two long lists cost little. */
const MAX_TRIED = 32;

/** A pattern stands for itself here, since a wider pattern matches its text. */
function inBoth(a: Selector, b: Selector): Workload[] {
  const shared = (first: string[] | undefined, second: string[] | undefined): string[] =>
    [...new Set([...(first ?? ["*"]), ...(second ?? ["*"])])]
      .filter((value) => isAnyOf(first, value) && isAnyOf(second, value))
      .slice(0, MAX_TRIED);
  const [namespaces, jobs, groups] = [shared(a.namespace, b.namespace), shared(a.job, b.job), shared(a.group, b.group)];
  const [[namespace], [job], [group]] = [namespaces, jobs, groups];
  if (namespace === undefined || job === undefined || group === undefined) return [];
  const keys = Object.keys({ ...a.meta, ...b.meta });
  const meta = Object.fromEntries(keys.map((key) => [key, shared(a.meta?.[key], b.meta?.[key])[0] ?? ""]));
  const first = { namespace, job, parentJob: null, group, meta };
  return [
    ...namespaces.map((namespace) => ({ ...first, namespace })),
    ...jobs.slice(1).map((job) => ({ ...first, job })),
    ...groups.slice(1).map((group) => ({ ...first, group })),
  ];
}

/** For each span of ports, the rule of `earlier` and the rule of `later` that decide, where they do the opposite. */
export function* disagreements(
  peer: Peer,
  earlier: ChainRule[],
  later: ChainRule[],
  declared: LabelledPort[],
): Generator<[earlier: ChainRule, later: ChainRule]> {
  const first = rulesFor(peer, earlier);
  const second = first.length === 0 ? [] : rulesFor(peer, later);
  for (const span of second.length === 0 ? [] : spansOf([...first, ...second], declared)) {
    const [a, b] = [decider(first, span, declared), decider(second, span, declared)];
    if (a !== null && b !== null && a.action !== b.action) yield [a, b];
  }
}
