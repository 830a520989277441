import type { Allocation } from "../model/record.ts";
import type { Direction } from "../protocol/node-rules.ts";
import { Gathered } from "./gathered.ts";
import type { Policy, Selector } from "./policy.ts";

/** An allocation, and the selectors that match it. */
export interface Member {
  record: Allocation;
  matches: Selected[];
}

/** The allocations that one selector matches. Policies that use the same selector share this. */
export class Selected {
  /** Short, and the same on every replica. */
  readonly id: string;
  readonly selector: Selector;
  readonly members = new Set<Member>();
  /** The policies that govern by this selector, and those that name it as a peer in each direction. */
  readonly usedBy: Record<"select" | Direction, Set<Policy>> = {
    select: new Set(),
    ingress: new Set(),
    egress: new Set(),
  };
  /** How many members each node has. */
  readonly nodes = new Map<string, number>();
  /** The same, counting only members that other nodes see as the node's address. */
  readonly masqueradingNodes = new Map<string, number>();
  readonly #derived = new Map<string, unknown>();
  readonly #gathered = new Map<string, Gathered<unknown>>();

  constructor(id: string, selector: Selector) {
    this.id = id;
    this.selector = selector;
  }

  get used(): boolean {
    return Object.values(this.usedBy).some(({ size }) => size > 0);
  }

  get records(): Allocation[] {
    return Array.from(this.members, ({ record }) => record);
  }

  add(member: Member): void {
    this.members.add(member);
    this.#count(member.record, 1);
  }

  delete(member: Member): void {
    this.members.delete(member);
    this.#count(member.record, -1);
    this.#regather(member.record.id, null);
  }

  /** Something made from the members as a whole: once for all callers, until `changed` is called. */
  derived<T>(key: string, make: () => T): T {
    if (!this.#derived.has(key)) this.#derived.set(key, make());
    return this.#derived.get(key) as T;
  }

  /** What all members give, such as their addresses. A key must always come with the same function. */
  gathered<T>(key: string, itemsOf: (record: Allocation) => readonly T[]): readonly T[] {
    let gathered = this.#gathered.get(key) as Gathered<T> | undefined;
    if (gathered === undefined) {
      gathered = new Gathered(itemsOf);
      for (const { record } of this.members) gathered.set(record.id, record);
      this.#gathered.set(key, gathered);
    }
    return gathered.list;
  }

  /** A member is new or about to leave, or its rights may change. */
  changed({ record }: Member): void {
    this.#derived.clear();
    this.#regather(record.id, record);
  }

  #regather(id: string, record: Allocation | null): void {
    for (const [key, gathered] of this.#gathered) {
      gathered.set(id, record);
      // A list that nobody reads any more would collect changes for ever.
      if (gathered.backlog > this.members.size) this.#gathered.delete(key);
    }
  }

  #count(record: Allocation, by: number): void {
    for (const counts of isMasqueraded(record) ? [this.nodes, this.masqueradingNodes] : [this.nodes]) {
      const count = (counts.get(record.node.id) ?? 0) + by;
      if (count === 0) counts.delete(record.node.id);
      else counts.set(record.node.id, count);
    }
  }
}

export function isMasqueraded(record: Allocation): boolean {
  return record.addresses.some(({ scope, conflict }) => scope === "node" && !conflict);
}

/** Its addresses, or those of one scope. One that is in conflict grants nothing, so it is left out. */
export function ipsOf(record: Allocation, scope?: "node" | "cluster"): string[] {
  return record.addresses.flatMap((address) =>
    !address.conflict && address.scope === (scope ?? address.scope) ? address.ip : [],
  );
}

/** Records and selectors are filed under these keys, so that neither has to be tried against all of the other. */
export function recordKeys({ namespace, job, parentJob }: Allocation): string[] {
  return ["*", `namespace:${namespace}`, `job:${job}`, ...(parentJob === null ? [] : [`job:${parentJob}`])];
}

export function selectorKeys(selector: Selector): string[] {
  for (const key of ["job", "namespace"] as const) {
    const names = selector[key];
    if (names?.every((name) => !name.includes("*"))) return names.map((name) => `${key}:${name}`);
  }
  return ["*"];
}
