import type { NftSet, Table } from "../../../nftables/table.ts";
import { RENEW_AT } from "../../../protocol/max-stale.ts";

// A rule with `maxStale` matches only while a set holds a lease, which the agent renews while it is current. The kernel
// ends the lease, so the rule also closes when the agent is dead.

const PREFIX = "current_within_ms_";

export function leaseSet(maxStaleMs: number): { name: string; set: NftSet } {
  const name = `${PREFIX}${Math.ceil(maxStaleMs)}`;
  return { name, set: { definition: "type nf_proto; flags timeout", elements: null } };
}

/** When each of a table's leases ends, on the clock of `performance.now`. */
export type Leases = ReadonlyMap<string, number>;

/** When to renew a lease: never, if the agent has not been current since it was given. */
export function renewalAt(set: string, endsAt: number, currentAt: number): number {
  const maxStaleMs = Number(set.slice(PREFIX.length));
  const extendable = currentAt + maxStaleMs > Math.max(endsAt, performance.now());
  return extendable ? endsAt - RENEW_AT * maxStaleMs : Number.POSITIVE_INFINITY;
}

/** The commands that renew the leases which are due, for `maxStale` from `currentAt`, and the leases after them. */
export function renewals(
  name: string,
  table: Table,
  leases: Leases,
  currentAt: number,
): { commands: string[]; after: Leases } {
  const now = performance.now();
  const commands: string[] = [];
  const after = new Map<string, number>();
  for (const set of [...table.sets.keys()].filter((each) => each.startsWith(PREFIX))) {
    let endsAt = leases.get(set) ?? 0;
    if (renewalAt(set, endsAt, currentAt) <= now) {
      endsAt = currentAt + Number(set.slice(PREFIX.length));
      // Rounded up, since a timeout of 0 would mean for ever.
      const leftMs = Math.ceil(endsAt - now);
      const timeout = `timeout ${Math.floor(leftMs / 1000)}s${leftMs % 1000}ms`;
      commands.push(
        `flush set inet ${name} ${set}`,
        `add element inet ${name} ${set} { ipv4 ${timeout}, ipv6 ${timeout} }`,
      );
    }
    after.set(set, endsAt);
  }
  return { commands, after };
}
