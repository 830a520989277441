import { isDeepStrictEqual } from "node:util";
import { pause } from "../loop/pause.ts";
import { idOf } from "../model/packed-record.ts";
import { DIRECTIONS } from "../protocol/chain.ts";
import { MAX_AWAITED } from "../protocol/enforcement-report.ts";
import type { LateReceiver, ReleasedAddress, ReleaseRow } from "../protocol/set-schemas.ts";
import { canDrop } from "../protocol/without-zod.ts";
import { type Agents, isOverdue } from "./agents.ts";
import { type ControllerState, GRACE_MS } from "./confirmations.ts";
import { type Host, hasRules } from "./member.ts";
import type { PolicyIndex } from "./policy-index.ts";
import { RELEASES, readTable, type TableWriter } from "./tables.ts";

// A node that confirms nothing goes on allowing the addresses of peers that have ended, and any node may give those out
// again. So the writer keeps a table of such addresses and of that node's allocations. Every node holds it, and keeps a
// newcomer on one of the addresses from those allocations.

const LOOK_EVERY_MS = 500;

type Rows = ReadonlyMap<string, ReleaseRow>;

/** Keeps the writer's table of releases. */
export async function followReleases(state: ControllerState, writer: TableWriter, signal: AbortSignal): Promise<void> {
  let rows: Rows = readTable(writer, RELEASES) ?? new Map();
  while (!signal.aborted) {
    await state.caughtUp();
    const next = state.index.index === 0 ? rows : lateReleases(rows, state.index, state.agents);
    if (!isDeepStrictEqual(next, rows)) writer.setTable(RELEASES.name, next);
    rows = next;
    await pause(LOOK_EVERY_MS, signal);
  }
}

/** The table as it should be now. What is in it stays until it has been confirmed, however long ago it happened. */
export function lateReleases(before: Rows, index: PolicyIndex, agents: Agents): Rows {
  const [addresses, receivers] = [new Map<string, ReleasedAddress>(), new Map<string, LateReceiver>()];
  for (const [key, row] of before) {
    const host = "receiver" in row ? index.member(row.receiver)?.host : undefined;
    if ("holder" in row) addresses.set(key, row);
    else if (host !== undefined && host.enforcer?.state !== "off") {
      receivers.set(key, { ...row, confirmed: Math.max(row.confirmed, agents.of(host.id).report?.index ?? 0) });
    }
  }

  for (const [key, row] of index.releases.recent.size === 0 ? [] : lateReceivers(index, agents)) {
    if (!receivers.has(key)) receivers.set(key, row);
  }
  const earliest = byClass(receivers.values(), ({ confirmed }) => confirmed, Math.min);
  const isUnconfirmed = (classId: string, at: number): boolean => at > (earliest.get(classId) ?? at);
  for (const { holder, ips, lists, at } of earliest.size === 0 ? [] : index.releases.recent) {
    for (const { id: classId } of lists.flatMap(({ classes }) => [...classes])) {
      if (isUnconfirmed(classId, at))
        for (const ip of ips) addresses.set(`${classId} ${ip}`, { classId, ip, holder, at });
    }
  }

  const latest = byClass(addresses.values(), ({ at }) => at, Math.max);
  return new Map<string, ReleaseRow>([
    ...[...addresses].filter(([, { classId, at }]) => isUnconfirmed(classId, at)),
    ...[...receivers].filter(([, { classId, confirmed }]) => confirmed < (latest.get(classId) ?? 0)),
  ]);
}

function* lateReceivers(index: PolicyIndex, agents: Agents): Generator<[string, LateReceiver]> {
  for (const host of lateHosts(index, agents)) {
    // With no report, it has missed at least all that has happened since we began.
    const confirmed = agents.of(host.id).report?.index ?? index.past.firstIndex;
    for (const { identity, endpoints, packed } of host.members) {
      for (const direction of DIRECTIONS) {
        const kind = identity.classes[direction];
        if (kind === null || kind.lists.length === 0 || endpoints === null || !canDrop(kind.chain)) continue;
        const receiver = idOf(packed);
        yield [`${kind.id} ${receiver}`, { classId: kind.id, direction, receiver, endpoints, confirmed }];
      }
    }
  }
}

/** After a policy's write or an outage, most nodes are overdue for some seconds. Then only the silent ones count. */
function lateHosts(index: PolicyIndex, agents: Agents): Host[] {
  const isSilent = ({ enforcer }: Host): boolean => enforcer?.state === "silent";
  const late = [...index.hosts.all].filter(
    (host) => isSilent(host) || (hasRules(host) && isOverdue(agents.of(host.id), GRACE_MS)),
  );
  return late.length <= MAX_AWAITED ? late : late.filter(isSilent);
}

function byClass<Row extends ReleaseRow>(
  rows: Iterable<Row>,
  indexOf: (row: Row) => number,
  choose: (a: number, b: number) => number,
): Map<string, number> {
  const chosen = new Map<string, number>();
  for (const row of rows) chosen.set(row.classId, choose(indexOf(row), chosen.get(row.classId) ?? indexOf(row)));
  return chosen;
}
