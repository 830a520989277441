// Who held an address, and which addresses an allocation held: the latest first.

import { loggedPeriod, periodText } from "../input/logged-time.ts";
import type { Gap, HistoryPage, Holding } from "../model/holding.ts";
import { byId, type Child, element } from "./dom.ts";
import { chosen, link, type Parameters } from "./navigation.ts";
import {
  abridged,
  allocationLabel,
  heading,
  ip,
  isIdPrefix,
  moment,
  note,
  span,
  type TableRow,
  table,
  thatYouMaySee,
} from "./parts.ts";
import { failedWith, get } from "./service.ts";

const PAGE_HOLDINGS = 50;
const GAP_REASONS: Record<Gap["reason"], string> = {
  unrecorded: "nothing is recorded",
  stale: "the feed was stale",
  partial: "a source was failing",
  clock: "the service's clock jumped",
};

/** Set by the first 404, so that a service without history is not asked again. */
let switchedOff = false;

async function read(parameters: Parameters, signal: AbortSignal): Promise<HistoryPage | null> {
  if (switchedOff) return null;
  const paging = { order: "newest", limit: String(PAGE_HOLDINGS), after: chosen().older };
  try {
    return await get<HistoryPage>("v1/history", { ...parameters, ...paging }, signal);
  } catch (error) {
    switchedOff = failedWith(error, 404);
    if (switchedOff) return null;
    throw error;
  }
}

/** Who has held these addresses or ranges: ever, or at the chosen time. */
export async function holdersPanel(ranges: string[], signal: AbortSignal): Promise<Child[]> {
  const typed = chosen().at?.trim();
  if (typed) byId("when").hidden = false;
  const at = typed ? periodText(loggedPeriod(typed)) : null;
  const page = await read({ ip: ranges, from: at, to: at }, signal);
  byId("when").hidden = page === null;
  if (page === null) return [];
  const then = at === null ? [] : [" at ", moment(at)];
  const isSure = page.gaps.every(({ from }) => at === null && from === null);
  const nobody = `No allocation${thatYouMaySee()} ${isSure ? "held" : "is known to have held"} ${ranges.join(" or ")}`;
  return [
    page.holdings.length === 0 && page.next === null && note(isSure ? "" : "warn", nobody, ...then, "."),
    page.holdings.length > 0 && at !== null && note("", "Held", ...then, " by:"),
    ...holdings(page),
  ];
}

/** What has ended, for a search of one word: the allocation whose ID starts so, or those of a job with such a name. */
export async function endedPanel(signal: AbortSignal): Promise<Child[]> {
  const word = chosen().q?.trim() ?? "";
  if (!/^[^\s,]{1,500}$/.test(word)) return [];
  const byStart = isIdPrefix(word) ? await read({ allocation: word }, signal) : null;
  const job = [word, word.toLowerCase(), word.replace(/\.[^.]+\[\d+\]$/, "")].map((text) => `*${text}*`);
  const page = byStart?.holdings.length ? byStart : await read({ job }, signal);
  const ended = page?.holdings.filter(({ to }) => to !== null) ?? [];
  if (page === null || (ended.length === 0 && page.next === null)) return [];
  return [heading("Earlier addresses"), ...holdings({ ...page, holdings: ended })];
}

/** `id` may be the start of an ID. */
export async function historyPanel(id: string, signal: AbortSignal): Promise<Child[]> {
  const page = await read({ allocation: id }, signal);
  if (page === null || page.holdings.length === 0) return [];
  const began = page.holdings.map(({ from }) => from).sort()[0] ?? "";
  const gaps = page.gaps.filter(({ to }) => to === null || to > began);
  return [heading("History"), ...holdings({ ...page, gaps })];
}

function holdings({ holdings, gaps, next }: HistoryPage): Child[] {
  const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
  return [
    table(["Address", "Allocation", "Node", "From", "To"], holdings.map(row)),
    next !== null && element("nav", {}, link({ ...chosen(), older: next }, "Look further back")),
    element("ul", { class: "gaps dim" }, ...gaps.map(gap), element("li", {}, `Times are in the zone ${zone}.`)),
  ];
}

function row({ ip: address, conflict, allocation, from, to }: Holding): TableRow {
  return {
    key: `${address} ${allocation.id} ${from}`,
    cells: [
      span(conflict ? "bad" : "", ip(address), conflict && " conflict"),
      allocationLabel(allocation),
      allocation.node.name,
      moment(from),
      to === null ? span("good", "now") : moment(to),
    ],
  };
}

function gap({ from, to, reason, nodes }: Gap): HTMLElement {
  const where = nodes === undefined ? "" : ` on ${abridged(nodes.map(({ name }) => name))}`;
  const end = to === null ? "now" : moment(to);
  const when = from === null ? ["Before ", end] : ["From ", moment(from), " to ", end];
  return element(
    "li",
    {},
    ...when,
    ` ${GAP_REASONS[reason]}${where}`,
    from === null ? "." : ", so a holder may be missing.",
  );
}
