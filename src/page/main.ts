// The page has two views: a search, and one allocation (`?allocation=ID`). `npm run build:page` bundles it from here.

import { recordPanel, type Subject } from "./allocation.ts";
import { drawChanges } from "./changes.ts";
import { byId, patch } from "./dom.ts";
import { drawHeader } from "./header.ts";
import { historyPanel, holdersPanel } from "./history.ts";
import { listPanel } from "./list.ts";
import { followEvents, followStatus, news } from "./live.ts";
import { chosen, onNavigation } from "./navigation.ts";
import { keepDrawn } from "./panel.ts";
import { denialsPanel, explanationPanel, policiesPanel } from "./policies.ts";
import { changeToken } from "./service.ts";

let leaving = new AbortController();
let shownAllocation: string | undefined;

function show(): void {
  leaving.abort();
  leaving = new AbortController();
  const parameters = chosen();
  const { allocation } = parameters;
  // While someone types, the old list stays until the new one is there. Another view starts blank.
  if (allocation !== shownAllocation) {
    for (const panel of document.querySelectorAll("section")) patch(panel);
    byId("question").hidden = true;
    scrollTo(0, 0);
  }
  shownAllocation = allocation;
  byId("search-view").hidden = allocation !== undefined;
  byId("allocation-view").hidden = allocation === undefined;
  for (const field of document.querySelectorAll<HTMLInputElement>("[data-in-url] [name]")) {
    field.value = parameters[field.name] ?? "";
  }
  if (allocation === undefined) showSearch(leaving.signal);
  else showAllocation(allocation.trim(), leaving.signal);
}

function showSearch(signal: AbortSignal): void {
  patch(byId("holders"));
  const showHolders = once((ranges: string[]) => {
    if (ranges.length === 0) byId("when").hidden = true;
    else void keepDrawn("holders", () => holdersPanel(ranges, signal), signal);
  });
  void keepDrawn("list", () => listPanel(signal, showHolders), signal);
}

function showAllocation(prefix: string, signal: AbortSignal): void {
  const showTheRest = once(({ id, namespace }: Subject) => {
    void keepDrawn("policies", () => policiesPanel(id, signal), signal);
    void keepDrawn("denials", () => denialsPanel(id, signal), signal);
    void keepDrawn("explanation", () => explanationPanel(id, namespace, signal), signal);
    void keepDrawn("history", () => historyPanel(id, signal), signal);
  });
  void keepDrawn("record", () => recordPanel(prefix, signal, showTheRest), signal);
}

function once<T>(action: (value: T) => void): (value: T) => void {
  let done = false;
  return (value) => {
    if (!done) action(value);
    done = true;
  };
}

byId("login").addEventListener("submit", (event) => {
  event.preventDefault();
  changeToken(byId<HTMLInputElement>("token").value.trim());
});
byId("logout").addEventListener("click", () => changeToken(null));
news.addEventListener("update", drawHeader);
news.addEventListener("update", drawChanges);
onNavigation(show);
await Promise.all([followEvents(), followStatus()]);
