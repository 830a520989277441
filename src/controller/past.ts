import { PAST_MS } from "../protocol/enforcement-report.ts";
import { MultiMap } from "../util/multimap.ts";
import type { Tenure } from "../util/tenure.ts";
import type { Member } from "./member.ts";

/** They take a few kB each. */
const MAX_ENDED = 10_000;

/** Who had each address and mapped port in the last minutes. A denial is reported some time after its packet came. */
export class Past {
  /** Where our knowledge begins. */
  readonly sinceMs = Date.now();
  firstIndex = 0;
  readonly #beganMs = new WeakMap<Member, number>();
  /** The oldest first. An allocation whose addresses or ports change also leaves one. */
  readonly #ended = new Set<Tenure<Member>>();
  /** By ID, by address, and by mapped port. */
  readonly #filed = new MultiMap<Tenure<Member>>();

  /** An allocation has started, changed or ended. */
  replace(old: Member | undefined, member: Member | null): void {
    const nowMs = Date.now();
    if (member !== null) this.#beganMs.set(member, nowMs);
    if (old === undefined || (member !== null && keysOf(old).length === 1)) return;
    const tenure = { ...this.tenureOf(old), toMs: nowMs };
    this.#ended.add(tenure);
    for (const key of keysOf(old)) this.#filed.add(key, tenure);
    for (const each of this.#ended) {
      if (this.#ended.size <= MAX_ENDED && nowMs - each.toMs <= PAST_MS) break;
      this.#ended.delete(each);
      for (const key of keysOf(each.holder)) this.#filed.delete(key, each);
    }
  }

  /** Of a live allocation. */
  tenureOf(member: Member): Tenure<Member> {
    return { holder: member, fromMs: this.#beganMs.get(member) ?? 0, toMs: Number.POSITIVE_INFINITY };
  }

  /** Those that have ended, with this ID, address or mapped port. The oldest is first. */
  ended(key: string | number): Tenure<Member>[] {
    return [...this.#filed.get(String(key))];
  }
}

function keysOf({ record: { id, addresses, ports } }: Member): string[] {
  return [id, ...addresses.map(({ ip }) => ip), ...ports.map(({ hostPort }) => String(hostPort))];
}
