// What network policy does to one allocation: which policies govern it, what they have denied, and why.

import { enforcerFix } from "../model/reasons.ts";
import type {
  AllocationPolicies,
  DenialList,
  Explanation,
  NamedDenial,
  Party,
  Side,
  Verdict,
} from "../policy/answers.ts";
import { IN_FORCE } from "../policy/in-force.ts";
import { byId, type Child, element } from "./dom.ts";
import { firstStatus, live } from "./live.ts";
import { chosen, link } from "./navigation.ts";
import { allocationLabel, count, heading, ip, moment, note, prose, span, type TableRow, table } from "./parts.ts";
import { failedWith, get } from "./service.ts";

const LATEST_DENIALS = 20;
/** The most that the service gives. */
const MOST_DENIALS = 10_000;

async function switchedOn(): Promise<boolean> {
  await firstStatus;
  const on = live.status?.policies !== undefined;
  byId("question").hidden = !on;
  return on;
}

export async function policiesPanel(id: string, nodeName: string | null, signal: AbortSignal): Promise<Child[]> {
  if (!(await switchedOn())) return [];
  const answer = await get<AllocationPolicies>(`v1/allocation/${id}/policies`, {}, signal).catch((error: unknown) => {
    // It has ended, or it is a task that may see itself but not its namespace's policies.
    if (failedWith(error, 404) || failedWith(error, 403)) return null;
    throw error;
  });
  if (answer === null) return [];
  const { policies, enforced, reason } = answer;
  const agentAdvice = nodeName !== null && missingAgent(nodeName);
  if (policies.length === 0) {
    const none = note("dim", "No policy governs it. The other end of a connection may have one.");
    return [heading("Policies"), none, agentAdvice];
  }
  const hasTiers = policies.some(({ tier }) => tier !== "team");
  const rows = policies.map(({ namespace, name, mode, tier, priority, directions }) => ({
    key: `${namespace}/${name}`,
    cells: [
      `${namespace}/${name}`,
      mode === "audit" ? "audit: drops nothing" : mode,
      directions.join(", "),
      ...(hasTiers ? [priority === null ? tier : `${tier}, priority ${priority}`] : []),
    ],
  }));
  const rules = policies.flatMap(({ namespace, name, rules }) =>
    rules.map(({ direction, line, text }, i) => ({
      key: `${namespace}/${name} ${i}`,
      cells: [`${namespace}/${name}, line ${line}`, direction, text],
    })),
  );
  return [
    heading("Policies"),
    table(["Policy", "Mode", "Governs", ...(hasTiers ? ["Tier"] : [])], rows),
    enforced ? note("good", "In force: its node has these rules.") : note("bad", ...prose(`Not enforced: ${reason}.`)),
    agentAdvice,
    ...policies.flatMap(({ name, inForce, mistakes: [first] }) =>
      first ? note("bad", `${name} has a mistake, so ${IN_FORCE[inForce]}: ${first.message}`) : [],
    ),
    table(["Cluster policy", "Direction", "Rule"], rules),
  ];
}

/** It matters also to an allocation that no policy governs, since other policies cannot admit it. */
function missingAgent(nodeName: string): Child {
  if (!live.status?.policies?.nodesNotEnforcing.includes(nodeName)) return null;
  const fact = `No enforcing agent reports from ${nodeName}, so policies may not govern or admit what runs there.`;
  return note("warn", ...prose(`${fact} To mend that, ${enforcerFix(`on ${nodeName}`)}.`));
}

export async function denialsPanel(id: string, signal: AbortSignal): Promise<Child[]> {
  if (!(await switchedOn())) return [];
  const limit = Math.min(Number(chosen().denials) || LATEST_DENIALS, MOST_DENIALS);
  const query = { allocation: id, limit: String(limit) };
  const { denials, more } = await get<DenialList>("v1/policies/denials", query, signal);
  const showMore = link({ allocation: chosen().allocation, denials: String(5 * limit) }, "Show more");
  return [
    heading("Recent denials"),
    table(["Connection", "Port", "Packets", "Last seen", "Outcome"], denials.map(denialRow)) ?? note("dim", "None."),
    more > 0 && note("dim", `${count(more)} earlier ones are not shown. `, limit < MOST_DENIALS && showMore),
  ];
}

function denialRow(denial: NamedDenial): TableRow {
  const { from, to, protocol, port, ports, label, packets, lastSeen, mode, direction, rule } = denial;
  const by = rule
    ? `the ${rule.tier} rule on line ${rule.line} of ${rule.policy}`
    : `the ${direction === "ingress" ? "receiver" : "sender"}'s policy`;
  const portText = port === null ? protocol : `${port}/${protocol}`;
  const [sender, receiver] = [from, to].map((end) => end.allocation?.id ?? end.ip);
  const explainable = port !== null || protocol === "icmp";
  const why = link({ ...chosen(), from: sender, to: receiver, port: portText }, "Why?");
  const outcome = mode === "audit" ? span("warn", "would be dropped") : span("bad", "dropped");
  return {
    key: [sender, receiver, portText, direction, mode].join(),
    cells: [
      span("", party(from), element("br", {}), span("dim", "to "), party(to)),
      ports === undefined ? `${portText}${label === null ? "" : ` (${label})`}` : `${count(ports)} ${protocol} ports`,
      count(packets),
      moment(lastSeen),
      span("", outcome, ` by ${by}. `, explainable && why),
    ],
  };
}

function party({ ip: address, allocation, node }: Party): HTMLElement {
  const who = allocation === null ? node && `node ${node}` : allocationLabel(allocation);
  return span("", who, " ", address !== null && ip(address));
}

/** Explains the connection in the URL. An end that is left out is this allocation, whose namespace is the default. */
export async function explanationPanel(id: string, namespace: string | null, signal: AbortSignal): Promise<Child[]> {
  const { from, to, port } = chosen();
  if (!port || !(await switchedOn())) return [];
  const question = { from: from || id, to: to || id, port, namespace };
  return (await get<Explanation>("v1/policies/explain", question, signal)).verdicts.map(verdict);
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
