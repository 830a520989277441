// The list of the latest changes, each with what it changed.

import type { AllocationEvent } from "../model/message.ts";
import type { Allocation } from "../model/record.ts";
import { byId, element, patch } from "./dom.ts";
import { type ChangeRow, live } from "./live.ts";
import { allocationLink, ip, moment, several, span } from "./parts.ts";

/** What a change is told in terms of. Gained and released addresses are shown apart. */
const ASPECTS: Record<string, (record: Allocation) => string | string[]> = {
  state: ({ state }) => state,
  health: ({ health }) => health,
  address: ({ addressStatus }) => addressStatus,
  conflicts: ({ addresses }) => addresses.filter(({ conflict }) => conflict).map(({ ip }) => ip),
  services: ({ services }) => [...new Set(services.map(({ name }) => name))],
};

export function drawChanges(): void {
  const none = element("li", { class: "dim" }, "None since this page was opened.");
  patch(byId("changes"), ...(live.changes.length > 0 ? live.changes.map(item) : [none]));
}

function item(change: ChangeRow): HTMLElement {
  const what = "missed" in change ? [span("warn", change.missed)] : describe(change.event);
  return element("li", { "data-key": change.key }, span("dim", moment(change.time, "time")), " ", ...what);
}

function describe({ type, before, after, gained, released }: AllocationEvent): (Node | string)[] {
  const moved = [...released.map((a) => ip(`−${a.ip}`, "bad")), ...gained.map((a) => ip(`+${a.ip}`, "good"))];
  const record = after ?? before;
  const told = before === null || after === null ? [] : differences(before, after, moved.length > 0);
  const details = several([...told.map((text) => span("", text)), ...moved]);
  return record === null ? [] : [allocationLink(record), type === "changed" ? "" : ` ${type}`, details];
}

function differences(before: Allocation, after: Allocation, addressesMoved: boolean): string[] {
  const told = Object.entries(ASPECTS).flatMap(([name, aspect]) => {
    const [was, is] = [before, after].map((record) => [aspect(record)].flat().join(", ") || "none");
    return was === is ? [] : `${name} ${was} → ${is}`;
  });
  if (told.length > 0 || addressesMoved) return told;
  return changedFields(before, after).map((path) => `${path} changed`);
}

/** The paths of the fields that differ, such as `services.tags`, for a change that no aspect covers. */
function changedFields(before: object, after: object): string[] {
  const [was, is] = [before, after].map((value) => new Map<string, unknown>(Object.entries(value)));
  const paths = Object.keys({ ...before, ...after }).flatMap((key) => {
    const [old, fresh] = [was?.get(key), is?.get(key)];
    if (JSON.stringify(old) === JSON.stringify(fresh)) return [];
    const inner = old instanceof Object && fresh instanceof Object ? changedFields(old, fresh) : [""];
    return inner.map((path) => [Array.isArray(after) ? "" : key, path].filter(Boolean).join("."));
  });
  return [...new Set(paths)];
}
