// The allocations that a search finds, a page at a time.

import type { Filter, SearchAnswer } from "../input/search.ts";
import { hostIpOf, hostPortKey } from "../model/reach.ts";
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
  const rows = answer.allocations.map((record) => row(record, answer.hostPorts));
  return [
    filters(answer, show),
    answer.wordsIgnored &&
      rows.length > 0 &&
      note("dim", `Showing who has ${answer.ranges.join(" or ")}. The other words do not fit, and are left aside.`),
    table(["Allocation", "Node", "State", "Network", "Addresses"], rows),
    footer(answer, answer.counts[show as Filter]),
    unobservedAdvice(answer.allocations),
  ];
}

/** It is long, and much the same for each, so only the first gets it. */
function unobservedAdvice(records: Allocation[]): Child {
  const first = records.find(({ addressStatus }) => addressStatus === "unobserved");
  if (first === undefined) return null;
  const reason = first.unobservedReason === undefined ? "" : `${first.unobservedReason}, so `;
  return note("dim", element("bdi", {}, first.name), ...prose(` is unobserved: ${reason}${whyMissing(first)}.`));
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

function row(record: Allocation, hostPorts: string[]): TableRow {
  const { id, node, network } = record;
  return {
    key: id,
    cells: [allocationLabel(record), node.name, stateOf(record), network, addresses(record, hostPorts)],
  };
}

/** Its state, and its health if that is a cause for concern. */
function stateOf({ state, health }: Allocation): HTMLElement {
  const unwell = health === "failing" && span("bad", " failing");
  return span(state === "running" ? "" : "warn", state, unwell);
}

function addresses(record: Allocation, hostPorts: string[]): HTMLElement {
  const { id, addressStatus, node, ports } = record;
  const items = record.addresses.map(({ ip: text, conflict }) =>
    conflict ? span("bad", ip(text), " ", link({ allocation: id }, "conflict")) : ip(text),
  );
  if (addressStatus === "host") items.push(span("dim", "host ", node.address !== null && ip(node.address)));
  else if (addressStatus !== "known") items.push(span("warn", addressStatus, " ", link({ allocation: id }, "why?")));
  // A search for a node's address also finds whoever has a port there. The row shows why it was found.
  for (const port of ports) {
    const hostIp = hostIpOf(record, port);
    if (hostIp !== null && hostPorts.includes(hostPortKey(hostIp, port.hostPort)))
      items.push(span("dim", "port ", endpoint(hostIp, port.hostPort)));
  }
  return several(items);
}

function footer({ allocations, offset, previous, next, counts, ranges, stale }: SearchAnswer, total: number): Child {
  const { q = "", show, at } = chosen();
  if (total === 0) {
    if (counts.all === 0 && q.trim() === "")
      return note("dim", `The cluster has no live allocations${thatYouMaySee()}.`);
    if (counts.all > 0 || ranges.length === 0) return note("dim", "No allocation matches.");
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
