import { Command } from "commander";
import { describeTier, type PolicyList, type PolicyStatus } from "../../policy/answers.ts";
import { IN_FORCE } from "../../policy/in-force.ts";
import { policyKey } from "../../policy/policy.ts";
import { TIERS } from "../../protocol/without-zod.ts";

import { withService } from "../consume/connection.ts";
import { columns, noteIfStale, print, printJson, remarks } from "../consume/output.ts";
import { EXIT } from "../exit.ts";
import { addPolicyFlags, namespaceFilter, type PolicyFlags } from "./flags.ts";
import { ungatedLines, warnAbout } from "./wording.ts";

const HELP = `
STATE is enforced; pending while a node lacks its rules; partial if it selects what no rules can
govern, or what starts open; idle if it selects nothing; invalid if no version has been valid.
Where there are cluster policies, TIER gives their tier and priority, and the earlier come first.
Exits with 4 if the answer is stale, or the service cannot read some policies.

Example:
  allocwatch policy list --namespace shop`;

export function listCommand(): Command {
  const command = new Command("list")
    .description("show the policies, and whether the nodes enforce them")
    .addOption(namespaceFilter())
    .option("--rules", "also show the rules of the cluster policies");
  return addPolicyFlags(command, HELP).action(list);
}

async function list(flags: PolicyFlags & { namespace?: string; rules?: true }): Promise<void> {
  const query = { namespace: flags.namespace || undefined };
  const answer = await withService(flags, (service, signal) =>
    service.json<PolicyList>({ route: "/v1/policies", query, signal }),
  );
  if (flags.json) await printJson(answer);
  else {
    const place = ({ tier }: PolicyStatus): number => TIERS.indexOf(tier);
    answer.policies.sort((a, b) => place(a) - place(b) || (a.priority ?? 0) - (b.priority ?? 0));
    await print([...table(answer), ...(flags.rules ? answer.policies.flatMap(ruleLines) : [])]);
  }

  const concerned = new Set(answer.policies.flatMap(({ nodes }) => nodes));
  for (const policy of answer.policies) {
    const outcome = IN_FORCE[policy.inForce];
    const warnings = policy.mistakes.map(({ line, message }) => ({ line, message: `${message} (${outcome})` }));
    warnAbout({ ...policy, warnings: [...warnings, ...policy.warnings] }, policyKey(policy));
    for (const line of ungatedLines(policy)) remarks.warn(`${policyKey(policy)}: ${line}`);
  }
  const nodes = answer.nodes.filter(({ id }) => concerned.has(id));
  for (const { name, state, reason } of nodes) {
    if (reason !== null) remarks.warn(`node ${name}: ${reason}`);
    else if (state === "silent") remarks.warn(`node ${name}: its agent has stopped reporting, and its rules stay`);
  }
  const ungated = nodes.flatMap(({ name, state, gate }) => (state === "enforcing" && !gate ? name : []));
  if (ungated.length > 0) remarks.info(`without the gate: ${ungated.join(", ")}`);
  for (const { message } of answer.problems) remarks.warn(`policies stand as last read: ${message}`);
  if (answer.problems.length > 0) process.exitCode = EXIT.unsure;
  noteIfStale(answer.stale);
}

function table({ policies, nodes }: PolicyList): string[] {
  const current = new Set(nodes.flatMap(({ id, current }) => (current ? id : [])));
  const hasTiers = policies.some(({ tier }) => tier !== "team");
  const row = (policy: PolicyStatus): string[] => [
    policy.namespace,
    policy.name,
    policy.mode ?? "-",
    policy.directions.join(",") || "-",
    String(policy.selected),
    `${policy.nodes.filter((id) => current.has(id)).length}/${policy.nodes.length}`,
    policy.inForce === "last-valid" ? `${policy.state}(last-valid)` : policy.state,
    ...(hasTiers ? [describeTier(policy)] : []),
  ];
  const head = ["NAMESPACE", "NAME", "MODE", "LIMITS", "SELECTS", "NODES", "STATE", ...(hasTiers ? ["TIER"] : [])];
  return columns([head, ...policies.map(row)]);
}

function ruleLines(policy: PolicyStatus): string[] {
  const rows = policy.rules.map(({ direction, line, text }) => [`  line ${line}`, direction, text]);
  return rows.length === 0 ? [] : ["", `${policyKey(policy)}:`, ...columns(rows)];
}
