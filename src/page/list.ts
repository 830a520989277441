// The allocations that a search finds, a page at a time.

import type { Filter, SearchAnswer } from "../input/search.ts";
import { whyMissing } from "../model/reasons.ts";
import type { Allocation } from "../model/record.ts";
import { type Child, element } from "./dom.ts";
import { chosen, link } from "./navigation.ts";
import {
  allocationLabel,
  count,
  endpoint,
  ip,
  note,
  prose,
  several,
  span,
  type TableRow,
  table,
  thatYouMaySee,
} from "./parts.ts";
import { get } from "./service.ts";

const FILTER_NAMES: Record<Filter, string> = { all: "All", conflicts: "Conflicts", unknown: "No known address" };

/** `found` is told which addresses and ranges the service read in the search. */
export async function listPanel(signal: AbortSignal, found: (ranges: string[]) => void): Promise<Child[]> {
  const { q, show = "all", after, before } = chosen();
  const answer = await get<SearchAnswer>("v1/search", { q, show, after, before }, signal);
  found(answer.ranges);
  const rows = answer.allocations.map((record) => row(record, answer.ranges));
  return [
    filters(answer, show),
    table(["Allocation", "Node", "State", "Network", "Addresses"], rows),
    footer(answer, answer.counts[show as Filter]),
  ];
}

function filters({ counts }: SearchAnswer, show: string): HTMLElement {
  const { q, at } = chosen();
  const links = Object.entries(FILTER_NAMES).map(([filter, name]) => {
    const matches = counts[filter as Filter];
    const number = span(filter !== "all" && matches > 0 ? "warn" : "dim", count(matches));
    const anchor = link({ q, at, show: filter === "all" ? null : filter }, `${name} `, number);
    anchor.ariaCurrent = String(filter === show);
    return anchor;
  });
  return element("nav", { "aria-label": "Filters" }, ...links);
}

function row(record: Allocation, searched: string[]): TableRow {
  const { id, node, network } = record;
  return {
    key: id,
    cells: [allocationLabel(record), node.name, stateOf(record), network, addresses(record, searched)],
  };
}

/** Its state, and its health if that is a cause for concern. */
function stateOf({ state, health }: Allocation): HTMLElement {
  const unwell = health === "failing" && span("bad", " failing");
  return span(state === "running" ? "" : "warn", state, unwell);
}

function addresses(record: Allocation, searched: string[]): HTMLElement {
  const { id, addressStatus, node, ports } = record;
  const items = record.addresses.map(({ ip: text, conflict }) =>
    conflict ? span("bad", ip(text), " ", link({ allocation: id }, "conflict")) : ip(text),
  );
  if (addressStatus === "host") items.push(span("dim", "host ", node.address !== null && ip(node.address)));
  else if (addressStatus !== "known") {
    items.push(span("warn", addressStatus, element("small", { class: "dim" }, ...prose(`: ${whyMissing(record)}.`))));
  }
  // A search for a node's address also finds whoever has a port there. The row shows why it was found.
  for (const { hostIp, hostPort } of ports) {
    if (hostIp !== null && searched.includes(hostIp)) items.push(span("dim", "port ", endpoint(hostIp, hostPort)));
  }
  return several(items);
}

function footer({ allocations, offset, previous, next, counts, ranges, stale }: SearchAnswer, total: number): Child {
  const { q = "", show, at } = chosen();
  if (total === 0) {
    const words = q.trim().split(/[\s,]+/).length;
    if (counts.all === 0 && q.trim() === "")
      return note("dim", `The cluster has no live allocations${thatYouMaySee()}.`);
    if (counts.all > 0 || words > ranges.length) return note("dim", "No allocation matches.");
    return note(
      "dim",
      `No allocation${thatYouMaySee()} ${stale ? "is known to hold" : "holds"} ${ranges.join(" or ")} now.`,
    );
  }
  if (allocations.length === total) return null;
  return element(
    "nav",
    { "aria-label": "Pages" },
    allocations.length === 0
      ? link({ q, show, at }, "This page is now empty. Go to the first")
      : span("dim", `${count(offset + 1)} to ${count(offset + allocations.length)} of ${count(total)}`),
    previous !== null && link({ q, show, at, before: previous }, "Previous"),
    next !== null && link({ q, show, at, after: next }, "Next"),
  );
}
