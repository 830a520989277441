import { compareText } from "../model/record.ts";
import { type Change, groupName } from "../policy/answers.ts";
import { compile, peerListsOf } from "../policy/compile.ts";
import { evaluate } from "../policy/evaluate.ts";
import { type Policy, policyKey, type Selector } from "../policy/policy.ts";
import { describePort } from "../policy/ports.ts";
import { hasRelativePeers } from "../policy/resolve.ts";
import { type Chain, type ChainRule, DIRECTIONS, inRanges, namesNode } from "../protocol/chain.ts";
import { selects } from "../protocol/policy-selector.ts";
import { type Destination, type LabelledPort, resolvePorts, TRANSPORTS } from "../protocol/ports.ts";
import { portsOf, type Survey } from "./survey.ts";

const ANYONE = "anyone else";
const LAST_PORT = 65_535;

/** Someone whom a chain may treat unlike everybody else. */
interface Peer {
  name: string;
  isIn(rule: ChainRule): boolean;
  /** The ports that it declares, if it is an allocation. */
  declared: LabelledPort[];
}

/** Ports that every rule treats alike. */
type Span = { protocol: Destination["protocol"]; from: number; to: number };

/**
 * Who gains and loses when one policy is replaced. It puts each peer to the chains that the nodes have, and to those that
 * they would be given. The peer's own policies are left aside. Null is given at each point where the caller may rest.
 */
export function* changesFrom(old: Policy | null, next: Policy | null, survey: Survey): Generator<Change | null> {
  const versions = [old, next].flatMap((each) => survey.resolve(each) ?? []);
  const key = versions[0] && policyKey(versions[0]);
  /** Subjects with the same chains and ports have the same changes. */
  const known = new Map<string, Omit<Change, "subject">[]>();
  for (const subject of new Set(versions.flatMap(({ select }) => survey.find(select)))) {
    const within = next !== null && hasRelativePeers(next) ? subject.namespace : undefined;
    const part = survey.resolve(next, within);
    const others = subject.policies.filter((policy) => policyKey(policy) !== key);
    const future = part !== null && selects(part.select, subject) ? [...others, part] : others;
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
          const chains = [compile(subject.policies, direction), compile(future, direction)] as const;
          const lists = new Map(
            [...subject.policies, ...future].flatMap(peerListsOf).map((each) => [each.id, each.selectors]),
          );
          const changes = new Map<string, Omit<Change, "subject">>();
          for (const peer of peersOf(
            chains.flatMap((chain) => chain?.rules ?? []),
            lists,
            survey,
          )) {
            const change = changeFor(peer, chains, own ?? peer.declared);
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

function* peersOf(rules: ChainRule[], lists: Map<string, Selector[]>, survey: Survey): Generator<Peer> {
  const enforced = rules.filter(({ mode }) => mode === "enforce");
  const selectorsOf = ({ peers }: ChainRule): Selector[] => lists.get(peers ?? "") ?? [];
  yield { name: ANYONE, isIn: () => false, declared: [] };
  for (const identity of new Set(enforced.flatMap(selectorsOf).flatMap((selector) => survey.find(selector)))) {
    const isIn = (rule: ChainRule): boolean => selectorsOf(rule).some((selector) => selects(selector, identity));
    yield { name: groupName(identity), isIn, declared: portsOf(identity).flat() };
  }
  for (const { cidr, except } of enforced.flatMap(({ ranges }) => ranges)) {
    const [start = "", bits] = cidr.split("/");
    const holdsIt = (range: ChainRule["ranges"][number]): boolean =>
      range.cidr === cidr
        ? range.except.every((hole) => except.includes(hole))
        : Number(range.cidr.split("/")[1]) < Number(bits) && inRanges(start, [range]);
    yield { name: [cidr, ...except].join(" except "), isIn: ({ ranges }) => ranges.some(holdsIt), declared: [] };
  }
  for (const name of enforced.flatMap(({ nodes }) => nodes)) {
    yield { name: `node ${name}`, isIn: (rule) => namesNode(rule, name), declared: [] };
  }
  if (enforced.some(({ ownNode }) => ownNode)) {
    yield { name: "own-node", isIn: (rule) => rule.ownNode || rule.nodes.includes("*"), declared: [] };
  }
}

function changeFor(
  peer: Peer,
  chains: readonly [before: Chain | null, after: Chain | null],
  declared: LabelledPort[],
): Omit<Change, "subject" | "direction"> | null {
  const concerning = (chain: Chain | null): Chain | null =>
    chain && { ...chain, rules: chain.rules.filter((rule) => rule.any || peer.isIn(rule)) };
  const [old, next] = [concerning(chains[0]), concerning(chains[1])];
  const spans = spansOf([...(old?.rules ?? []), ...(next?.rules ?? [])], declared);
  const allowed = (chain: Chain | null): Span[] =>
    spans.filter(({ protocol, from }) => {
      const destination: Destination = protocol === "icmp" ? { protocol, port: null } : { protocol, port: from };
      const packet = { remoteIps: [], isPeer: () => true, destination, dialled: destination, declared };
      return chain === null || evaluate(chain, packet).allowed;
    });
  const [before, after] = [allowed(old), allowed(next)];
  const [gains, loses] = [after.some((each) => !before.includes(each)), before.some((each) => !after.includes(each))];
  if (!gains && !loses) return null;
  const written = (some: Span[], chain: Chain | null): string[] | null =>
    some.length === spans.length ? null : describeSpans(some, chain);
  return { peer: peer.name, before: written(before, old), after: written(after, next), gains, loses };
}

function spansOf(rules: ChainRule[], declared: LabelledPort[]): Span[] {
  const ports = rules.flatMap((rule) => resolvePorts(rule.ports, declared) ?? []);
  const ported = TRANSPORTS.flatMap((protocol) => {
    const edges = ports.flatMap((each) => (each.protocol === protocol ? [each.from, each.to + 1] : []));
    const starts = [...new Set([1, ...edges])].filter((port) => port <= LAST_PORT).sort((a, b) => a - b);
    return starts.map((from, i) => ({ protocol, from, to: (starts[i + 1] ?? LAST_PORT + 1) - 1 }));
  });
  return [...ported, { protocol: "icmp", from: 0, to: 0 }];
}

/** As the rules write them, unless some rule takes ports away again. Then they are in numbers. */
function describeSpans(spans: Span[], chain: Chain | null): string[] {
  const rules = chain?.rules.filter(({ mode }) => mode === "enforce") ?? [];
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
