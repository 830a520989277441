// One policy: its state, its mistakes, its text and its earlier versions.

import type { PolicyList, PolicyStatus } from "../policy/answers.ts";
import { IN_FORCE } from "../policy/in-force.ts";
import type { Mistake } from "../policy/policy.ts";
import type { CurrentVersion, LogEntry, PolicyLog } from "../policy/versions.ts";
import { type Child, element } from "./dom.ts";
import { chosen, link } from "./navigation.ts";
import {
  allocationLabel,
  count,
  heading,
  moment,
  note,
  prose,
  span,
  type Tone,
  table,
  thatYouMaySee,
} from "./parts.ts";
import { describeMode, describeTier, policyLink } from "./policies.ts";
import { meaningOf, nodesBehind, selection, stateOf } from "./policy-list.ts";
import { failedWith, get } from "./service.ts";

const VERSIONS_ON_A_PAGE = "10";

/** `key` is namespace/name. */
export async function policyPanel(key: string, signal: AbortSignal): Promise<Child[]> {
  const { namespace, name } = nameIn(key);
  // A team may read the rules of a cluster policy that governs it, but not its namespace.
  const [{ policies, nodes }, current] = await Promise.all([
    get<PolicyList>("v1/policies", { name }, signal),
    get<CurrentVersion>("v1/policies/text", { namespace, name }, signal).catch(unlessHidden),
  ]);
  const title = element("h2", { class: "title" }, element("bdi", { class: "name" }, key));
  const policy = policies.find((each) => each.namespace === namespace);
  if (policy === undefined)
    return [title, note("warn", `There is no such policy${thatYouMaySee()}. It may have been deleted.`)];
  const { mistakes, warnings, rules, inForce } = policy;
  const facts: [string, Child][] = [
    ["State", stateOf(policy)],
    ["Mode", describeMode(policy)],
    ["Governs", policy.directions.join(", ")],
    ["Tier", describeTier(policy)],
    ["Selects", selection(policy, 10)],
  ];
  const fact = ([term, value]: [string, Child]): Child =>
    value ? element("div", { "data-key": term }, element("dt", {}, term), element("dd", {}, value)) : null;
  const ruleRows = rules.map(({ line, direction, text }, i) => ({
    key: `${i}`,
    cells: [`line ${line}`, direction, text],
  }));
  return [
    title,
    element("dl", { class: "card" }, ...facts.map(fact)),
    note("dim", meaningOf(policy)),
    mistakes.length > 0 && note("bad", `It has a mistake, so ${IN_FORCE[inForce]}.`),
    ...remarks("bad", mistakes),
    ...remarks("warn", warnings),
    ...exceptions("Not governed", policy.ungoverned, policy.ungovernedCount),
    ...exceptions("Open as they start", policy.ungated, policy.ungatedCount),
    ...nodesBehind(nodes, [policy]),
    heading(current === null ? "Rules" : "Text"),
    current === null ? table(["Rule", "Direction", "Text"], ruleRows) : listing(current.policy?.text ?? null, mistakes),
    link(
      { view: "matrix", receivers: policy.tier === "team" ? `${namespace}/` : null },
      note("", "Who may reach whom"),
    ),
  ];
}

/** The versions of one policy, or of all. */
export async function versionsPanel(key: string | null, signal: AbortSignal): Promise<Child[]> {
  const { older, version } = chosen();
  const query = { ...(key !== null && nameIn(key)), before: older, limit: VERSIONS_ON_A_PAGE };
  const log = await get<PolicyLog>("v1/policies/log", query, signal).catch(unlessHidden);
  if (log === null || log.versions.length === 0) return [];
  const row = (entry: LogEntry): { key: string; cells: Child[] } => {
    const { id, time, action, author, mistakes } = entry;
    const policy = `${entry.namespace}/${entry.name}`;
    const show =
      action !== "deleted" && link({ policy, older: key === null ? laterThan(id) : older, version: id }, "Show");
    const change = span("", action, mistakes.length > 0 && span("bad", ", with a mistake"));
    return { key: id, cells: [moment(time), ...(key === null ? [policyLink(policy)] : []), change, author, show] };
  };
  const shown = log.versions.find(({ id }) => id === version);
  return [
    heading(key === null ? "Latest versions" : "Versions"),
    table(["Time", ...(key === null ? ["Policy"] : []), "Change", "By their own word", ""], log.versions.map(row)),
    (older !== undefined || log.next !== null) &&
      element(
        "nav",
        { "aria-label": "Versions" },
        older !== undefined && link({ ...chosen(), older: null, version: null }, "Latest"),
        log.next !== null && link({ ...chosen(), older: log.next, version: null }, "Earlier"),
      ),
    log.cutAt !== null &&
      note("warn", "The log was full, so some versions from before ", moment(log.cutAt), " are gone."),
    ...(shown === undefined
      ? []
      : [
          element("h2", {}, "As of ", moment(shown.time)),
          ...remarks("bad", shown.mistakes),
          listing(shown.text, shown.mistakes),
        ]),
  ];
}

/** The `before` of the page that begins with this version. */
function laterThan(id: string): string {
  return String(Number(id) + 1).padStart(id.length, "0");
}

function nameIn(key: string): { namespace: string; name: string } {
  const [namespace = "", ...rest] = key.split("/");
  return { namespace, name: rest.join("/") };
}

/** The token may not read it, or the service keeps no history. */
function unlessHidden(error: unknown): null {
  if (failedWith(error, 403) || failedWith(error, 404)) return null;
  throw error;
}

function remarks(tone: Tone, all: Mistake[]): Child[] {
  return all.map(({ line, message }) => note(tone, line !== null && `Line ${line}: `, ...prose(message)));
}

function exceptions(title: string, first: PolicyStatus["ungoverned"], all: number): Child[] {
  const rows = first.map(({ allocation, reason }) => ({
    key: allocation.id,
    cells: [allocationLabel(allocation), span("", ...prose(reason))],
  }));
  if (rows.length === 0) return [];
  return [
    heading(title),
    table(["Allocation", "Why"], rows),
    all > rows.length && note("dim", `And ${count(all - rows.length)} more.`),
  ];
}

/** Numbered, since mistakes and denials name lines. */
function listing(text: string | null, mistakes: Mistake[]): HTMLElement {
  if (text === null) return note("dim", "Its text is not kept.");
  const faulty = new Set(mistakes.map(({ line }) => line));
  const lines = text.trimEnd().split(/\r?\n/);
  return element(
    "ol",
    { class: "card listing" },
    ...lines.map((line, i) => element("li", { class: faulty.has(i + 1) ? "bad" : "", "data-key": `${i}` }, line)),
  );
}
