// The page's views: a search, one allocation (`?allocation=ID`), the policies (`?view=policies`), one of those
// (`?policy=NAMESPACE/NAME`) and the matrix (`?view=matrix`). `npm run build:page` bundles it from here.

import { recordPanel, type Subject } from "./allocation.ts";
import { drawChanges } from "./changes.ts";
import { denialsPanel, explanationPanel } from "./denials.ts";
import { byId, patch } from "./dom.ts";
import { drawHeader } from "./header.ts";
import { endedPanel, historyPanel, holdersPanel } from "./history.ts";
import { listPanel } from "./list.ts";
import { followEvents, followStatus, news } from "./live.ts";
import { matrixPanel } from "./matrix.ts";
import { chosen, onNavigation } from "./navigation.ts";
import { keepDrawn } from "./panel.ts";
import { policiesPanel } from "./policies.ts";
import { policyPanel, versionsPanel } from "./policy.ts";
import { policyListPanel } from "./policy-list.ts";
import { changeToken } from "./service.ts";

let leaving = new AbortController();
let shown: string | undefined;

function show(): void {
  leaving.abort();
  leaving = new AbortController();
  const { signal } = leaving;
  const parameters = chosen();
  const { allocation, policy } = parameters;
  const asked = ["policies", "matrix"].find((name) => name === parameters.view) ?? "search";
  const view = allocation !== undefined ? "allocation" : policy !== undefined ? "policy" : asked;
  // While someone types, the old list stays until the new one is there. Another view starts blank.
  if (`${view} ${allocation ?? policy}` !== shown) {
    for (const panel of document.querySelectorAll("section")) patch(panel);
    for (const id of ["question", "cell-port"]) byId(id).hidden = true;
    scrollTo(0, 0);
  }
  shown = `${view} ${allocation ?? policy}`;
  byId("main").dataset.view = view;
  for (const part of document.querySelectorAll<HTMLElement>("[data-views]")) {
    const isIn = part.dataset.views?.split(" ").includes(view) ?? false;
    if (part instanceof HTMLAnchorElement) part.ariaCurrent = String(isIn);
    else part.hidden = !isIn;
  }
  for (const field of document.querySelectorAll<HTMLInputElement>("[data-in-url] [name]")) {
    field.value = parameters[field.name] ?? "";
  }
  if (allocation !== undefined) showAllocation(allocation.trim().toLowerCase(), signal);
  else if (policy !== undefined) showPolicy(policy, signal);
  else if (view === "policies") showPolicies(signal);
  else if (view === "matrix") showMatrix(signal);
  else showSearch(signal);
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
    if (chosen().port ?? chosen().denial) void drawn.then(() => bringInSight("explanation"));
    void keepDrawn("history", () => historyPanel(id, signal), signal);
  });
  void keepDrawn("record", () => recordPanel(prefix, signal, showTheRest), signal);
}

function showPolicies(signal: AbortSignal): void {
  void keepDrawn("policy-list", () => policyListPanel(signal), signal);
  void keepDrawn("versions", () => versionsPanel(null, signal), signal);
}

function showPolicy(key: string, signal: AbortSignal): void {
  const drawn = Promise.all([
    keepDrawn("policy", () => policyPanel(key, signal), signal),
    keepDrawn("versions", () => versionsPanel(key, signal), signal),
  ]);
  if (chosen().version) void drawn.then(() => byId("versions").lastElementChild?.scrollIntoView({ block: "nearest" }));
}

function showMatrix(signal: AbortSignal): void {
  const drawn = Promise.all([
    keepDrawn("matrix", () => matrixPanel(signal), signal),
    keepDrawn("explanation", () => explanationPanel(null, null, signal), signal),
  ]);
  // Not while someone types in a filter.
  const isChosen = chosen().to !== undefined && document.activeElement?.closest("#narrowing") === null;
  if (isChosen) void drawn.then(() => bringInSight("explanation", ...(chosen().denial ? [] : ["cell"])));
}

/** Where they do not all fit, the last wins. */
function bringInSight(...ids: string[]): void {
  for (const id of ids) byId(id).scrollIntoView({ block: "nearest" });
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
