import { compareText } from "../model/record.ts";
import { type Change, groupName } from "../policy/answers.ts";
import { compile, peerListsOf } from "../policy/compile.ts";
import type { Policy, Selector } from "../policy/policy.ts";
import { describePort } from "../policy/ports.ts";
import { type Chain, DIRECTIONS } from "../protocol/chain.ts";
import { selects } from "../protocol/policy-selector.ts";
import { type LabelledPort, type PolicyPort, type Ports, resolvePorts } from "../protocol/ports.ts";
import type { Identity } from "./member.ts";
import { portsOf, type Survey } from "./survey.ts";

const ANYONE = "anyone else";

/** The ports that one peer is allowed, as written and in numbers. Null is all of them. */
interface Access {
  written: PolicyPort[] | null;
  ports: Ports;
}

/** What each peer is allowed; null if the direction is open. */
type Accesses = Map<string, Access> | null;

/**
 * Who gains and loses when one policy is replaced. It compares the chains that the nodes have with those that they
 * would be given. The peer's own policies are left aside. Null is given at each point where the caller may rest.
 */
export function* changesFrom(old: Policy | null, next: Policy | null, survey: Survey): Generator<Change | null> {
  const versions = [old, next].filter((each) => each !== null);
  /** Subjects with the same chains and ports have the same changes. */
  const known = new Map<string, Omit<Change, "subject">[]>();
  for (const subject of new Set(versions.flatMap(({ select }) => survey.find(select)))) {
    const current = subject.policies;
    const others = current.filter(({ name }) => name !== old?.name);
    const future = next !== null && selects(next.select, subject) ? [...others, next] : others;
    for (const direction of DIRECTIONS) {
      for (const declared of direction === "ingress" ? portsOf(subject) : [[]]) {
        const labels = declared.map(({ label, port }) => [label, port]);
        const key = JSON.stringify([direction, subject.classes[direction]?.id, future.map(({ name }) => name), labels]);
        if (!known.has(key)) {
          const lists = new Map(
            [...current, ...future].flatMap(peerListsOf).map(({ id, selectors }) => [id, selectors]),
          );
          const context = { declared, peersIn: (id: string | null) => peersIn(lists.get(id ?? "") ?? [], survey) };
          const before = yield* accesses(compile(current, direction), context);
          const after = yield* accesses(compile(future, direction), context);
          known.set(
            key,
            differences(before, after).map((change) => ({ direction, ...change })),
          );
        }
        for (const change of known.get(key) ?? []) yield { subject: groupName(subject), ...change };
        yield null;
      }
    }
  }
}

function peersIn(selectors: Selector[], survey: Survey): Set<Identity> {
  const peers = new Set<Identity>();
  for (const selector of selectors) for (const peer of survey.find(selector)) peers.add(peer);
  return peers;
}

function* accesses(
  chain: Chain | null,
  { declared, peersIn }: { declared: LabelledPort[]; peersIn(id: string | null): Set<Identity> },
): Generator<null, Accesses> {
  if (chain?.mode !== "enforce") return null;
  const all = new Map<string, Access>();
  for (const { peers, ranges, ports } of chain.rules) {
    const allow = (peer: string, receiver: LabelledPort[]): void => {
      const earlier = all.get(peer)?.written;
      const written = earlier === null || ports === null ? null : [...(earlier ?? []), ...ports];
      all.set(peer, { written, ports: resolvePorts(written, receiver) });
    };
    for (const peer of peersIn(peers)) {
      allow(groupName(peer), chain.direction === "ingress" ? declared : portsOf(peer).flat());
      yield null;
    }
    for (const { cidr, except } of ranges) allow([cidr, ...except].join(" except "), declared);
  }
  return all;
}

function differences(before: Accesses, after: Accesses): Omit<Change, "subject" | "direction">[] {
  const peers = new Set([ANYONE, ...(before?.keys() ?? []), ...(after?.keys() ?? [])]);
  return [...peers].sort(compareText).flatMap((peer) => {
    const at = (all: Accesses): Access =>
      all === null ? { written: null, ports: null } : (all.get(peer) ?? { written: [], ports: [] });
    const [was, will] = [at(before), at(after)];
    const [gains, loses] = [!within(will.ports, was.ports), !within(was.ports, will.ports)];
    const written = (access: Access): string[] | null =>
      access.written && [...new Set(access.written.map(describePort))];
    return gains || loses ? { peer, before: written(was), after: written(will), gains, loses } : [];
  });
}

/** Whether all of `inner` is in `outer`. Ranges are merged, so each must lie within a single one. */
function within(inner: Ports, outer: Ports): boolean {
  if (outer === null || inner === null) return outer === null;
  return inner.every((entry) =>
    outer.some((other) =>
      other.protocol === "icmp" || entry.protocol === "icmp"
        ? other.protocol === entry.protocol
        : other.protocol === entry.protocol && other.from <= entry.from && entry.to <= other.to,
    ),
  );
}
