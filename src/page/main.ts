// The page has two views: a search, and one allocation (`?allocation=ID`). `npm run build:page` bundles it from here.

import { recordPanel, type Subject } from "./allocation.ts";
import { drawChanges } from "./changes.ts";
import { byId, patch } from "./dom.ts";
import { drawHeader } from "./header.ts";
import { endedPanel, historyPanel, holdersPanel } from "./history.ts";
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
  else showAllocation(allocation.trim().toLowerCase(), leaving.signal);
}

function showSearch(signal: AbortSignal): void {
  const showEarlier = once((ranges: string[]) => {
    patch(byId("holders"));
    if (ranges.length === 0) byId("when").hidden = true;
    void keepDrawn("holders", () => (ranges.length === 0 ? endedPanel(signal) : holdersPanel(ranges, signal)), signal);
  });
  void keepDrawn("list", () => listPanel(signal, showEarlier), signal);
}

function showAllocation(prefix: string, signal: AbortSignal): void {
  const showTheRest = once(({ id, namespace, nodeName }: Subject) => {
    const drawn = Promise.all([
      keepDrawn("policies", () => policiesPanel(id, nodeName, signal), signal),
      keepDrawn("denials", () => denialsPanel(id, signal), signal),
      keepDrawn("explanation", () => explanationPanel(id, namespace, signal), signal),
    ]);
    // The panels above the answer move it as they are drawn.
    if (chosen().port) void drawn.then(() => byId("explanation").scrollIntoView({ block: "nearest" }));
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
