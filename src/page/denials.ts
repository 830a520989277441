// What policies have denied, and why: then, as it was recorded, and now.

import type { DenialList, Explanation, NamedDenial, Party, Side, Verdict } from "../policy/answers.ts";
import { describeCause, describeCut, describeDeniedPort } from "../policy/denials.ts";
import { type Child, element } from "./dom.ts";
import { chosen, link } from "./navigation.ts";
import { allocationLabel, count, heading, ip, moment, note, span, type TableRow, table } from "./parts.ts";
import { policiesAreOn, policyLink } from "./policies.ts";
import { failedWith, get } from "./service.ts";

const LATEST_DENIALS = 20;
/** The most that the service gives. */
export const MOST_DENIALS = 10_000;

export async function denialsPanel(id: string, signal: AbortSignal): Promise<Child[]> {
  if (!(await policiesAreOn())) return [];
  const query = { allocation: id, limit: String(denialsShown()) };
  const { denials, more, cut } = await get<DenialList>("v1/policies/denials", query, signal);
  return [heading("Recent denials"), ...denialTable(denials, more), cutNote(cut)];
}

export function denialsShown(): number {
  return Math.min(Number(chosen().denials) || LATEST_DENIALS, MOST_DENIALS);
}

export function denialTable(denials: NamedDenial[], more: number): Child[] {
  const showMore = link({ ...chosen(), denial: null, port: null, denials: String(5 * denialsShown()) }, "Show more");
  return [
    table(["Connection", "Port", "Packets", "Last seen", "Outcome"], denials.map(denialRow)) ?? note("dim", "None."),
    more > 0 && note("dim", `${count(more)} earlier ones are not shown. `, denialsShown() < MOST_DENIALS && showMore),
  ];
}

export function cutNote(cut: DenialList["cut"]): Child {
  return cut.length > 0 && note("warn", `The list is cut: ${describeCut(cut)}.`);
}

function denialRow(denial: NamedDenial): TableRow {
  const { id, from, to, label, packets, lastSeen, direction, rule, cause } = denial;
  const by = rule
    ? `the ${rule.tier} rule on line ${rule.line} of ${rule.policy}`
    : `the ${direction === "ingress" ? "receiver" : "sender"}'s ${cause === "allowed" ? "node" : "policy"}`;
  return {
    key: id,
    cells: [
      span("", party(from), element("br", {}), span("dim", "to "), party(to)),
      `${describeDeniedPort(denial)}${label === null ? "" : ` (${label})`}`,
      count(packets),
      moment(lastSeen),
      span("", outcomeOf(denial), ` by ${by}. `, link({ ...chosen(), port: null, denial: id }, "Why?")),
    ],
  };
}

function outcomeOf({ mode }: NamedDenial): HTMLElement {
  return mode === "audit" ? span("warn", "would be dropped") : span("bad", "dropped");
}

function party({ ip: address, allocation, node, among, addresses }: Party): HTMLElement {
  if (addresses !== undefined) return span("", `${count(addresses)}+ addresses`);
  const who = allocation === null ? node && `node ${node}` : allocationLabel(allocation);
  const perhaps = (among ?? []).flatMap((each, i) => [i === 0 ? "perhaps " : " or ", allocationLabel(each)]);
  return span("", who, ...perhaps, " ", address !== null && ip(address));
}

/**
 * Explains the denial or the connection in the URL. An end that is left out is the allocation `id`, whose namespace is
 * the default.
 */
export async function explanationPanel(
  id: string | null,
  namespace: string | null,
  signal: AbortSignal,
): Promise<Child[]> {
  const { from = id, to = id, port, denial } = chosen();
  if (!(port ?? denial) || !(await policiesAreOn())) return [];
  if (port === undefined) return whyDenied(denial ?? "", signal);
  return (await get<Explanation>("v1/policies/explain", { from, to, port, namespace }, signal)).verdicts.map(verdict);
}

async function whyDenied(id: string, signal: AbortSignal): Promise<Child[]> {
  const [denial] = (await get<DenialList>("v1/policies/denials", { id }, signal)).denials;
  if (denial === undefined) return [note("dim", "That denial is no longer kept.")];
  const { from, to, lastSeen, policies } = denial;
  const then = element(
    "div",
    { class: "card remark" },
    note(
      "",
      element("b", {}, "At ", moment(lastSeen)),
      " it ",
      denial.mode === "enforce" && "was ",
      outcomeOf(denial),
      `: ${describeCause(denial)}.`,
    ),
    note("", party(from), " to ", party(to), ` on ${describeDeniedPort(denial)}`),
    policies.length > 0 && note("dim", "Text and versions: ", ...policies.flatMap((key) => [policyLink(key), " "])),
  );
  const now = await verdictsNow(denial, signal);
  return [heading("Then"), then, ...(now.length > 0 ? [heading("Now"), ...now.map(verdict)] : [])];
}

/** None for a scan, or if an end is uncertain or has gone. */
async function verdictsNow(denial: NamedDenial, signal: AbortSignal): Promise<Verdict[]> {
  const [from, to] = [denial.from, denial.to].map((end) => end.allocation?.id ?? (end.among ? null : end.ip));
  if (!from || !to || (denial.port === null && denial.protocol !== "icmp")) return [];
  try {
    const answer = await get<Explanation>(
      "v1/policies/explain",
      { from, to, port: describeDeniedPort(denial) },
      signal,
    );
    return answer.recorded ? [] : answer.verdicts;
  } catch (error) {
    if (failedWith(error, 404)) return [];
    throw error;
  }
}

function verdict(answer: Verdict, _: number, all: Verdict[]): HTMLElement {
  const { from, to, port, at, pairs, allowed, enforced, egress, ingress, notes } = answer;
  const [tone, word] = allowed === null ? ["warn", "Cannot tell"] : allowed ? ["good", "Allowed"] : ["bad", "Denied"];
  const outcome = element("b", { class: tone }, word);
  const others = pairs > 1 && `, and ${count(pairs - 1)} more like it`;
  const side = (name: string, { verdict, reason }: Side): HTMLElement =>
    note("", `${name} is `, span(verdict === "denied" ? "bad" : "", verdict), `: ${reason}.`);
  return element(
    "div",
    { class: "card remark" },
    note(
      "",
      outcome,
      allowed !== null && !enforced && span("warn", ", but not enforced"),
      ": ",
      party(from),
      " to ",
      party(to),
      ` on ${port}`,
      all.length > 1 && at.length > 0 && `, at ${at.join(" and ")}`,
      others,
    ),
    side("The sender's egress", egress),
    side("The receiver's ingress", ingress),
    ...notes.map((text) => note("warn", text)),
  );
}
