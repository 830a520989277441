// All that a person has chosen is in the URL's query, so it outlives a reload and can be sent to someone else.

import { type Child, element } from "./dom.ts";

/** A query's parameters. One that is empty or null is left out. */
export type Parameters = Record<string, string | string[] | null | undefined>;

export function queryString(parameters: Parameters): string {
  const pairs = Object.entries(parameters).flatMap(([name, values]) =>
    [values].flat().flatMap((value) => (value ? [[name, value]] : [])),
  );
  return `?${new URLSearchParams(pairs)}`;
}

/** The parameters of the page's own URL, other than empty ones. */
export function chosen(): Partial<Record<string, string>> {
  return Object.fromEntries([...new URLSearchParams(location.search)].filter(([, value]) => value !== ""));
}

export function link(parameters: Parameters, ...children: Child[]): HTMLElement {
  return element("a", { href: queryString(parameters) }, ...children);
}

/**
 * Calls `show` now and whenever the URL changes. The page's own links and forms change it without a reload: a
 * form with a button when it is submitted, and one without as someone types.
 */
export function onNavigation(show: () => void): void {
  addEventListener("popstate", show);
  addEventListener("click", (event) => {
    const target = (event.target as Element).closest("a");
    if (target === null || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
    event.preventDefault();
    history.pushState(null, "", target.href);
    if (target.closest("#list") !== null) scrollTo(0, 0);
    show();
  });
  for (const form of document.querySelectorAll<HTMLFormElement>("form[data-in-url]")) {
    const keep = (event: Event): void => {
      event.preventDefault();
      const fields = Object.fromEntries(new FormData(form)) as Parameters;
      history.replaceState(null, "", queryString({ ...chosen(), after: null, before: null, older: null, ...fields }));
      show();
    };
    form.addEventListener("submit", keep);
    if (form.querySelector("button") === null) form.addEventListener("input", keep);
  }
  show();
}
