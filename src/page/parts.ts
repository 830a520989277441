// The small pieces that every view is made of.

import { type Child, element } from "./dom.ts";
import { chosen, link } from "./navigation.ts";
import { hasToken } from "./service.ts";

export type Tone = "" | "dim" | "good" | "warn" | "bad";

export function span(tone: Tone, ...children: Child[]): HTMLElement {
  return element("span", { class: tone }, ...children);
}

export function note(tone: Tone, ...children: Child[]): HTMLElement {
  return element("p", { class: tone }, ...children);
}

/** A message in the command line's style. Its `commands` and --flags are set as code, which breaks only between words. */
export function prose(text: string): Child[] {
  const words = (code: string): Child[] => code.split(/( )/).map((word) => (word === " " ? word : span("", word)));
  const parts = text.split(/(`[^`]+`|--[a-z-]+)/);
  return parts.map((part, i) => (i % 2 === 0 ? part : element("code", {}, ...words(part.replaceAll("`", "")))));
}

export function heading(text: string): HTMLElement {
  return element("h2", { "data-key": text }, text);
}

export function ip(text: string, tone: Tone = ""): HTMLElement {
  return element("span", { class: `ip ${tone}`, "data-key": text }, text);
}

export function endpoint(host: string, port: number | null): HTMLElement {
  return ip(port === null ? host : host.includes(":") ? `[${host}]:${port}` : `${host}:${port}`);
}

export function allocationLink({ id, name }: { id: string; name: string }): HTMLElement {
  return link({ allocation: id }, element("bdi", { class: "name" }, name));
}

/** An allocation's name, with what tells it from others of that name. */
export function allocationLabel(allocation: { id: string; name: string; namespace: string }): HTMLElement {
  return span(
    "",
    allocationLink(allocation),
    " ",
    element("span", { class: "dim place" }, `${allocation.namespace} ${allocation.id.slice(0, 8)}`),
  );
}

/** A moment in the browser's time zone. Swedish writes it as ISO 8601 does. */
export function moment(time: string | number, parts: "date and time" | "time" = "date and time"): HTMLElement {
  const date = new Date(time);
  const text = parts === "time" ? date.toLocaleTimeString("sv") : date.toLocaleString("sv");
  return element("time", { title: date.toISOString() }, text);
}

/** A token may hide allocations, and then the page cannot say that there are none. */
export function thatYouMaySee(): string {
  return hasToken() ? " that you may see" : "";
}

export function count(number: number): string {
  return number.toLocaleString("en");
}

export function abridged(names: string[], most = 5): string {
  return names.slice(0, most).join(", ") + (names.length > most ? ` and ${count(names.length - most)} more` : "");
}

export function isIdPrefix(text: string): boolean {
  return /^[\da-f-]{4,36}$/i.test(text);
}

export interface TableRow {
  key: string;
  cells: Child[];
}

/** Each cell carries its column's name, which a narrow screen shows in place of the head. */
export function table(columns: string[], rows: TableRow[]): HTMLElement | null {
  if (rows.length === 0) return null;
  // A word as long as one of Traefik's tags may break anywhere. Others never do, however narrow that makes their column.
  const isLong = (child: Child): boolean => typeof child === "string" && /\S{17}/.test(child);
  const cell = (child: Child, i: number): HTMLElement =>
    element("td", { "data-column": columns[i] ?? "", class: isLong(child) ? "long" : "" }, child);
  return element(
    "table",
    { class: "card", "data-key": columns.join() },
    element("thead", {}, element("tr", {}, ...columns.map((name) => element("th", {}, name)))),
    element("tbody", {}, ...rows.map(({ key, cells }) => element("tr", { "data-key": key }, ...cells.map(cell)))),
  );
}

/** Things that stand side by side, and wrap as wholes. */
export function several(items: HTMLElement[]): HTMLElement {
  const wrap = (item: HTMLElement): HTMLElement => element("li", { "data-key": item.textContent ?? "" }, item);
  return element("ul", { class: "several" }, ...items.map(wrap));
}

/** The page of a whole list that the URL asks for, and the links to the others. */
export function paged<T>(all: T[], size: number): { items: T[]; pages: Child } {
  const asked = Number(chosen().after);
  const offset = Number.isInteger(asked) && asked > 0 && asked < all.length ? asked : 0;
  const items = all.slice(offset, offset + size);
  const to = (after: number, text: string): Child =>
    link(
      { ...chosen(), from: null, to: null, port: null, denial: null, after: after > 0 ? String(after) : null },
      text,
    );
  const pages = element(
    "nav",
    { "aria-label": "Pages" },
    span("dim", `${count(offset + 1)} to ${count(offset + items.length)} of ${count(all.length)}`),
    offset > 0 && to(offset - size, "Previous"),
    offset + size < all.length && to(offset + size, "Next"),
  );
  return { items, pages: all.length > size && pages };
}
