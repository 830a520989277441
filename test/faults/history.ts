import type { Message } from "../../src/model/message.ts";
import type { Allocation } from "../../src/model/record.ts";

// What a run records. The checkers read nothing else, and share no code with the service.

/** One thing that a consumer was told. `phase` is the position of the fault during which it came. */
export type Observation = { phase: number; index: number; stale: boolean } & (
  | { kind: "snapshot"; records: Allocation[] }
  /** `forPolicy`: Redis has a change to the policies, or to who enforces them, under its index. */
  | { kind: "batch"; message: Message; forPolicy?: boolean }
  /** A heartbeat, or an answer's index: nothing else has happened up to here. */
  | { kind: "progress" }
  /** A reset or a 410. */
  | { kind: "reset" }
);

export interface Recording {
  name: string;
  /** Whether it sees through `SELECTOR`. */
  selective: boolean;
  observations: Observation[];
}

export const SELECTOR = "namespace=blue&state=running";
export const isSelected = ({ namespace, state }: { namespace: string; state: string }) =>
  namespace === "blue" && state === "running";

/** A live allocation as Nomad, Consul and the CNI plugin have it. */
export interface Fact {
  id: string;
  namespace: string;
  state: string;
  nodeAddress: string;
  ips: string[];
  /** Each as `<provider> <name> <address> <tags>`. */
  services: string[];
  /** Changes whenever Nomad changes the allocation. */
  version: number;
  /** Changes when its task starts again. */
  run: string;
}

/** What a fault may, or must, do to the feed. */
export interface Effects {
  /** Every replica that answers must say `stale`. */
  stale?: boolean;
  /** The snapshot may be built anew. */
  resets?: boolean;
  /** Redis loses batches that it had published. */
  forks?: boolean;
  /** Nomad may bring back an allocation that it had ended. */
  revives?: boolean;
}

/** One fault, from its start until the cluster had come to rest. */
export interface Phase extends Effects {
  name: string;
  /** The IDs of the allocations whose registrations may really go and come back. */
  reregistered?: string[];
  /** The cluster at rest. */
  facts: Fact[];
}

/** One probe of a guarded allocation. */
export interface Packet {
  phase: number;
  name: string;
  /** The IDs of the sender and the receiver. */
  ends: string[];
  /** It was sent after the fault, once the service had said that every node enforces the policies. */
  atRest: boolean;
  expected: "pass" | "drop";
  result: string;
}

export interface History {
  phases: Phase[];
  recordings: Recording[];
  packets: Packet[];
  /** Every address that was ever given, by allocation ID or else by job. */
  given: Record<string, string[]>;
  secrets: string[];
  /** Logs, metrics and Redis's keys. */
  outputs: Record<string, string>;
}

export type Records = Map<string, Allocation>;

/** Each observation with the records that its consumer held before and after it. */
export function* replay({ observations }: Recording) {
  let after: Records = new Map();
  let index: number | null = null;
  for (const seen of observations) {
    const before = after;
    if (seen.kind === "snapshot") after = new Map(seen.records.map((record) => [record.id, record]));
    if (seen.kind === "batch") {
      after = new Map(before);
      for (const event of seen.message.events) {
        if (event.after) after.set(event.id, event.after);
        else after.delete(event.id);
      }
    }
    if (seen.kind !== "reset") yield { seen, before, after, from: index };
    index = seen.kind === "reset" ? null : seen.index;
  }
}

/** What a consumer held at the end of each phase. */
export function heldAtRest(recording: Recording, phases: number) {
  const held: Records[] = [];
  for (const { seen, after } of replay(recording)) held[seen.phase] = after;
  for (let phase = 0; phase < phases; phase++) held[phase] ??= held[phase - 1] ?? new Map();
  return held;
}

/** How a consumer's records differ from the facts: what they lack, and what they should not have. */
export function compare(records: Records, facts: Fact[], selective: boolean) {
  const lines = (id: string, { state, nodeAddress, ips, services }: Omit<Fact, "id" | "version" | "run">) =>
    [`is ${state} on ${nodeAddress}`, ...ips, ...services].map((line) => `${id} ${line}`);
  const wanted = facts.filter((fact) => !selective || isSelected(fact)).flatMap((fact) => lines(fact.id, fact));
  const held = [...records.values()].flatMap((record) =>
    lines(record.id, {
      ...record,
      nodeAddress: String(record.node.address),
      ips: record.addresses.map(({ ip }) => ip),
      services: record.services.map(({ provider, name, address, tags }) => `${provider} ${name} ${address} ${tags}`),
    }),
  );
  return {
    missing: wanted.filter((line) => !held.includes(line)),
    extra: held.filter((line) => !wanted.includes(line)),
  };
}
