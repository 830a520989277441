// Who may reach whom, with the last day's denials marked, and the cell that has been chosen.

import type { DenialList } from "../policy/answers.ts";
import { describeDeniedPort } from "../policy/denials.ts";
import type { Matrix } from "../policy/matrix.ts";
import { cutNote, denialsShown, denialTable, MOST_DENIALS } from "./denials.ts";
import { byId, type Child, element, patch } from "./dom.ts";
import { type Crossing, type End, Grid, OUTSIDE } from "./grid.ts";
import { chosen, link } from "./navigation.ts";
import { abridged, count, heading, note, paged, span, table } from "./parts.ts";
import { get } from "./service.ts";

const RECEIVERS_ON_A_PAGE = 15;
const MOST_COLUMNS = 200;
/** Up to this many, there is room to write the ports in the cells. */
const WIDE_COLUMNS = 12;
const RECENT_MS = 86_400_000;
/** The matrix is costly on a large cluster, so a filter or a click does not ask for it again. */
const FRESH_MS = 2_500;

let latest: { atMs: number; matrix: Matrix; recent: DenialList; grid: Grid } | null = null;

async function load(signal: AbortSignal): Promise<NonNullable<typeof latest>> {
  if (latest !== null && performance.now() - latest.atMs < FRESH_MS) return latest;
  const since = new Date(Date.now() - RECENT_MS).toISOString();
  const [matrix, recent] = await Promise.all([
    get<Matrix>("v1/policies/matrix", {}, signal),
    get<DenialList>("v1/policies/denials", { since, limit: String(MOST_DENIALS) }, signal),
  ]);
  latest = { atMs: performance.now(), matrix, recent, grid: new Grid(matrix, recent.denials) };
  return latest;
}

export async function matrixPanel(signal: AbortSignal): Promise<Child[]> {
  const { matrix, recent, grid } = await load(signal);
  if (!signal.aborted) patch(byId("cell"), ...chosenCell(grid));
  const matching = (text = ""): End[] =>
    grid.ends.filter(({ key }) => key.toLowerCase().includes(text.trim().toLowerCase()));
  const senders = matching(chosen().senders);
  const receivers = matching(chosen().receivers).sort(
    (a, b) => Number(grid.hasDenials(b)) - Number(grid.hasDenials(a)),
  );
  if (senders.length === 0 || receivers.length === 0) return [note("dim", "No job matches.")];
  const { items: rows, pages } = paged(receivers, RECEIVERS_ON_A_PAGE);
  const columns = grid.columns(senders, rows);
  const hasNamespaces = new Set(grid.ends.flatMap(({ namespace }) => namespace ?? [])).size > 1;
  return [
    draw(grid, rows, columns.slice(0, MOST_COLUMNS), hasNamespaces),
    element(
      "ul",
      { class: "several legend dim" },
      element("li", {}, "The policies allow:"),
      element("li", {}, span("good", "●"), " every port"),
      element("li", {}, span("good", "◐"), " some ports or addresses"),
      element("li", {}, "· nothing"),
      element("li", {}, span("bad", "✕"), " dropped in the last day"),
      element("li", {}, span("warn", "△"), " an audit would have dropped"),
    ),
    pages,
    columns.length > MOST_COLUMNS &&
      note("warn", `${count(columns.length - MOST_COLUMNS)} more senders are not shown: narrow them.`),
    recent.more > 0 && note("warn", `${count(recent.more)} earlier denials are not marked.`),
    cutNote(recent.cut),
    ...matrix.warnings.map((text) => note("warn", text)),
  ];
}

function draw(grid: Grid, rows: End[], columns: End[][], hasNamespaces: boolean): HTMLElement {
  const nameOf = ({ namespace, label }: End): string =>
    hasNamespaces && namespace !== null ? `${namespace}/${label}` : label;
  const columnName = (ends: End[]): string => {
    const [first] = ends as [End];
    return ends.length === 1 ? nameOf(first) : `${nameOf(first)} and ${count(ends.length - 1)} more`;
  };
  const head = (ends: End[]): HTMLElement =>
    element(
      "th",
      { scope: "col", title: abridged(ends.map(nameOf), 30), "data-key": ends[0]?.key ?? "" },
      element("bdi", {}, columnName(ends)),
    );
  const row = (to: End): HTMLElement =>
    element(
      "tr",
      { "data-key": to.key },
      element("th", { scope: "row" }, element("bdi", { class: "name" }, nameOf(to)), remarkOn(to)),
      ...columns.map((ends) => cell(grid, ends[0] as End, to, columnName(ends))),
    );
  return element(
    "div",
    { class: `card matrix ${columns.length > WIDE_COLUMNS ? "dense" : ""}` },
    element(
      "table",
      {},
      element("thead", {}, element("tr", {}, element("th", {}, "To ↓ from →"), ...columns.map(head))),
      element("tbody", {}, ...rows.map(row)),
    ),
  );
}

function remarkOn({ key, job }: End): Child {
  if (job === undefined) return key !== OUTSIDE && span("dim", " gone");
  if (job.ungoverned > 0) return span("bad", ` ${count(job.ungoverned)} not governed`);
  return job.count === 0 && span("dim", " not running");
}

function cell(grid: Grid, from: End, to: End, sender: string): HTMLElement {
  const crossing = grid.at(from, to);
  const { allowed, denials } = crossing;
  if (allowed === undefined && denials.length === 0) return element("td", { class: "nothing", "data-key": from.key });
  const isDropped = denials.some(({ mode }) => mode === "enforce");
  const denied =
    denials.length > 0 &&
    `${isDropped ? "dropped" : "would drop"} ${abridged([...new Set(denials.map(describeDeniedPort))], 2)}`;
  const isWhole = allowed?.ports === null && !allowed.partly;
  const ports =
    allowed && `${allowed.ports === null ? "all" : abridged(allowed.ports, 3)}${allowed.partly ? ", in part" : ""}`;
  const part = (tone: string, sign: string, words: string): HTMLElement =>
    element("span", { class: tone }, sign, element("span", { class: "words" }, ` ${words}`));
  const { receivers, senders, after } = chosen();
  const anchor = link(
    {
      view: "matrix",
      receivers,
      senders,
      after,
      from: from.key,
      to: to.key,
      port: portToExplain(grid, from, to, crossing),
    },
    element("bdi", { class: "sender" }, `${sender} `),
    ports ? part("good", isWhole ? "●" : "◐", ports) : !denied && span("dim", "·"),
    denied && part(isDropped ? "bad" : "warn", isDropped ? "✕" : "△", denied),
  );
  const meaning = `${sender} to ${to.label}: ${[ports || (allowed === null && "nothing"), denied].filter(Boolean).join("; ")}`;
  Object.assign(anchor, {
    title: meaning,
    ariaLabel: meaning,
    ariaCurrent: String(from.key === chosen().from && to.key === chosen().to),
  });
  const tone = denied ? (isDropped ? "dropped" : "audited") : allowed ? "open" : "nothing";
  return element("td", { class: tone, "data-key": from.key }, anchor);
}

/** One that was denied, or else one that is allowed, or else one on which others reach the receiver. */
function portToExplain(grid: Grid, from: End, to: End, { allowed, denials }: Crossing): string | null {
  if (!isRunning(from) || !isRunning(to)) return null;
  const denied = denials.find(({ port }) => port !== null);
  const [port = "80"] = denied ? [describeDeniedPort(denied)] : (allowed?.ports ?? portsOf(grid, to));
  // Of a range, its first.
  return /^[a-z][\w-]*(\/\w+)?$/i.test(port) ? port : (/\d+/.exec(port)?.[0] ?? "80") + (/\/\w+/.exec(port)?.[0] ?? "");
}

const usualPorts = new WeakMap<End, string[]>();

function portsOf(grid: Grid, to: End): string[] {
  const known = usualPorts.get(to) ?? grid.ends.flatMap((from) => grid.at(from, to).allowed?.ports ?? []).slice(0, 1);
  usualPorts.set(to, known);
  return known;
}

function isRunning({ job }: End): boolean {
  return (job?.count ?? 0) > 0;
}

function chosenCell(grid: Grid): Child[] {
  const [from, to] = [chosen().from, chosen().to].map((wanted) => grid.ends.find(({ key }) => key === wanted));
  byId("cell-port").hidden = from === undefined || to === undefined || !isRunning(from) || !isRunning(to);
  if (from === undefined || to === undefined) return [];
  const { allowed, outsiders, denials } = grid.at(from, to);
  const written = (ports: string[] | null): string => (ports === null ? "every port" : ports.join(", "));
  const peers = outsiders.map(({ peer, ports }) => ({ key: peer, cells: [peer, written(ports)] }));
  const shown = denials.slice(0, denialsShown());
  return [
    heading(`From ${from.key} to ${to.key}`),
    allowed === undefined && note("dim", "One of them is no longer registered."),
    allowed === null && note("bad", "The policies allow nothing."),
    peers.length > 0
      ? table([from.key === OUTSIDE ? "Allowed from" : "Allowed to", "Ports"], peers)
      : !!allowed &&
        note(
          "good",
          `The policies allow ${written(allowed.ports)}${allowed.partly ? ", for some of their addresses" : ""}.`,
        ),
    ...(denials.length > 0 ? denialTable(shown, denials.length - shown.length) : []),
  ];
}
