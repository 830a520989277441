import { isDeepStrictEqual } from "node:util";
import type { Message } from "../../src/model/message.ts";
import type { Allocation } from "../../src/model/record.ts";
import { compare, type Fact, type History, heldAtRest, isSelected, type Records, replay } from "./history.ts";

// One function for each guarantee. Each yields once for every comparison that it makes: a sentence for a violation,
// and otherwise `false`. So a checker that found nothing to compare can be told from one that found nothing wrong.

/** Every observation of every consumer, replayed. */
function* steps({ recordings, phases }: History) {
  for (const recording of recordings) {
    for (const step of replay(recording)) {
      const fault = phases[step.seen.phase];
      const where = `${recording.name}, at ${step.seen.index} during "${fault?.name}"`;
      const events = step.seen.kind === "batch" ? step.seen.message.events : [];
      yield { ...step, recording, fault, where, events };
    }
  }
}

function* differencesAtRest({ recordings, phases }: History, kind: "missing" | "extra") {
  for (const recording of recordings) {
    const held = heldAtRest(recording, phases.length);
    for (const [phase, { name, facts }] of phases.entries()) {
      // The run ended in this phase, before the cluster was read.
      if (facts.length === 0) continue;
      const lines = compare(held[phase] ?? new Map(), facts, recording.selective)[kind];
      yield false;
      yield* lines.map((line) => `${recording.name}, after "${name}": ${kind}: ${line}`);
    }
  }
}

/** The facts that were the same, by this measure, before and after a phase. */
function lasting({ phases }: History, phase: number, measure: (fact: Fact) => unknown) {
  return (phases[phase]?.facts ?? []).filter((fact) =>
    phases[phase - 1]?.facts.some((old) => old.id === fact.id && isDeepStrictEqual(measure(old), measure(fact))),
  );
}

function granted(record: Allocation | null) {
  return record?.addresses.filter(({ conflict }) => !conflict).map(({ ip }) => ip) ?? [];
}

/** By index, the records that the first consumer of the whole feed to get there held. */
function statesByIndex(history: History, kinds: string[]) {
  const states = new Map<number, Records>();
  for (const { seen, after, recording } of steps(history)) {
    if (!recording.selective && kinds.includes(seen.kind) && !states.has(seen.index)) states.set(seen.index, after);
  }
  return states;
}

function agrees(held: Records, whole: Records | undefined, selective: boolean) {
  if (whole === undefined) return true;
  return isDeepStrictEqual(held, selective ? new Map([...whole].filter(([, record]) => isSelected(record))) : whole);
}

function* complete(history: History) {
  yield* differencesAtRest(history, "missing");
}

function* truthful(history: History) {
  yield* differencesAtRest(history, "extra");
  const removed = new Set<string>();
  for (const { seen, recording, fault, where, events } of steps(history)) {
    for (const record of seen.kind === "snapshot" ? seen.records : events.flatMap(({ after }) => after ?? [])) {
      const given = history.given[record.id] ?? history.given[record.job] ?? [];
      for (const { ip } of record.addresses) yield !given.includes(ip) && `${where}: ${record.id} never had ${ip}`;
    }
    for (const { id, type } of recording.selective ? [] : events) {
      const key = `${recording.name} ${id}`;
      if (type === "added") yield removed.delete(key) && !fault?.revives && `${where}: ${id} came back from the dead`;
      if (type === "removed") removed.add(key);
    }
  }
}

function* ordered(history: History) {
  const snapshots = statesByIndex(history, ["snapshot"]);
  for (const { seen, before, after, recording, where, events } of steps(history)) {
    if (seen.kind !== "batch") continue;
    if (seen.index <= Number(seen.message.prevIndex)) yield `${where}: the index did not rise`;
    if (new Set(events.map(({ id }) => id)).size < events.length) yield `${where}: two events for one allocation`;
    for (const event of events) {
      if (!isDeepStrictEqual(event.before, before.get(event.id) ?? null))
        yield `${where}: ${event.id} had no such past`;
      const [had, has] = [granted(event.before), granted(event.after)];
      const expected = [has.filter((ip) => !had.includes(ip)), had.filter((ip) => !has.includes(ip))];
      const told = [event.gained, event.released].map((addresses) => addresses.map(({ ip }) => ip));
      if (!isDeepStrictEqual(told, expected)) yield `${where}: the gains and releases of ${event.id} do not add up`;
    }
    const ips = [...after.values()].flatMap(granted);
    if (new Set(ips).size < ips.length) yield `${where}: one address is granted twice`;
    const snapshot = snapshots.get(seen.index);
    if (snapshot) yield !agrees(after, snapshot, recording.selective) && `${where}: the snapshot there differs`;
  }
}

function* resumableOrLoud(history: History) {
  const states = statesByIndex(history, ["snapshot", "batch"]);
  for (const { seen, from, after, recording, where } of steps(history)) {
    if (seen.kind === "batch") yield seen.message.prevIndex !== from && `${where}: it does not follow ${from}`;
    if (seen.kind === "progress" && !agrees(after, states.get(seen.index), recording.selective)) {
      yield `${where}: it was moved past a change without a word`;
    }
  }
}

function* errorIsNeverEmptiness(history: History) {
  const held = history.phases.map((_, phase) => lasting(history, phase, ({ ips, run }) => [ips, run]));
  for (const { seen, after, recording, where } of steps(history)) {
    for (const { id, ips } of recording.selective ? [] : (held[seen.phase] ?? [])) {
      const listed = after.get(id)?.addresses.map(({ ip }) => ip) ?? [];
      for (const ip of ips) yield !listed.includes(ip) && `${where}: ${id} lost ${ip}, which it held all along`;
    }
  }
  const observations = history.recordings.flatMap((recording) => recording.observations);
  for (const [phase, { name, stale }] of history.phases.entries()) {
    if (stale && !observations.some((seen) => seen.phase === phase && seen.stale)) yield `"${name}" was never stale`;
  }
}

function* quiet(history: History) {
  const untouched = history.phases.map(({ reregistered }, phase) =>
    lasting(history, phase, (fact) => fact).flatMap(({ id }) => (reregistered?.includes(id) ? [] : id)),
  );
  for (const { seen, fault, where, events } of steps(history)) {
    if (seen.kind === "batch" && events.length === 0) {
      // Redis may have lost the change since.
      yield !(seen.forPolicy || fault?.resets) && `${where}: an empty batch`;
    }
    for (const { id, before, after } of events) {
      if (isDeepStrictEqual(before, after)) yield `${where}: the event of ${id} changes nothing`;
      else if (untouched[seen.phase]?.length) {
        yield untouched[seen.phase].includes(id) && `${where}: nothing happened to ${id}`;
      }
    }
  }
  for (const { name, observations } of history.recordings) {
    for (const { kind, phase } of observations) {
      const fault = history.phases[phase];
      if (kind === "reset" && !fault?.resets) yield `${name}: a reset during "${fault?.name}", which loses nothing`;
    }
  }
}

function* oneHistory(history: History) {
  const snapshots = statesByIndex(history, ["snapshot"]);
  const successors = new Map<number | null, Message>();
  // Over HTTP, a batch without events is left out, and the next one follows what came before it.
  const skipped = new Map<number | null, number | null>();
  for (const { seen, events } of steps(history)) {
    if (seen.kind === "batch" && events.length === 0) skipped.set(seen.index, seen.message.prevIndex);
  }
  const lastWithEvents = (index: number | null) => (skipped.has(index) ? lastWithEvents(skipped.get(index)) : index);
  for (const { seen, after, recording, fault, where } of steps(history)) {
    if (seen.kind === "snapshot" && !agrees(after, snapshots.get(seen.index), recording.selective)) {
      yield `${where}: another consumer got other records there`;
    }
    if (seen.kind !== "batch" || recording.selective || skipped.has(seen.index)) continue;
    const message = { ...seen.message, prevIndex: lastWithEvents(seen.message.prevIndex) };
    const other = successors.get(message.prevIndex);
    if (other === undefined) successors.set(message.prevIndex, message);
    else if (!(fault?.forks && other.index !== seen.index)) {
      yield !isDeepStrictEqual(other, message) && `${where}: another batch also follows ${other.prevIndex}`;
    }
  }
}

function* discreet({ recordings, outputs, secrets }: History) {
  const texts = [...Object.entries(outputs), ...recordings.map((each) => [each.name, JSON.stringify(each)])];
  for (const [name, text] of texts) {
    if (text) for (const secret of secrets) yield text.includes(secret) && `${name} holds a secret`;
  }
}

function* enforced(history: History) {
  const running = history.phases.map((_, phase) => lasting(history, phase, ({ run }) => run).map(({ id }) => id));
  for (const { phase, name, ends, atRest, expected, result } of history.packets) {
    // An allocation that the fault ends loses its rights, and then its network. It must still gain nothing.
    const ended = !atRest && !ends.every((id) => running[phase]?.includes(id));
    if (ended && (expected === "pass" || result === "ENETUNREACH")) continue;
    const when = `${atRest ? "after" : "during"} "${history.phases[phase]?.name}"`;
    yield result !== expected && `${name}, ${when}: should ${expected}, got ${result}`;
  }
}

export const CHECKERS = {
  complete,
  truthful,
  ordered,
  resumableOrLoud,
  errorIsNeverEmptiness,
  quiet,
  oneHistory,
  discreet,
  enforced,
};

/** The violations, by the guarantee that they break. Empty when each was put to the test, and held. */
export function judge(history: History) {
  const verdicts = Object.entries(CHECKERS).map(([name, checker]) => {
    const outcomes = [...checker(history)];
    return [name, outcomes.length === 0 ? ["it compared nothing"] : outcomes.filter(Boolean)] as const;
  });
  return Object.fromEntries(verdicts.filter(([, violations]) => violations.length > 0));
}
