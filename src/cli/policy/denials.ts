import { Command } from "commander";
import {
  type DenialList,
  describeDeniedPort,
  describeParty,
  type NamedDenial,
  type Suggestion,
} from "../../policy/answers.ts";
import { withService } from "../consume/connection.ts";
import { columns, print, printJson, remarks } from "../consume/output.ts";
import { positiveInteger } from "../flags.ts";
import { addPolicyFlags, namespaceFilter, namespaceFlag, type PolicyFlags } from "./flags.ts";

// The two commands that read what the agents have recorded.

const DENIALS_HELP = `
Agents read their counters in turns, so a denial can take some seconds to show.

Example:
  allocwatch policy denials --job db`;

const SUGGEST_HELP = `
Traffic is recorded only where a policy denies it. So first apply one that denies all and drops nothing:
  select: { job: db }
  ingress: []
  mode: audit

Example:
  allocwatch policy suggest db > db.yaml`;

export function denialsCommand(): Command {
  const command = new Command("denials")
    .description("show what policies have dropped, or would drop under audit")
    .addOption(namespaceFilter())
    .option("--job <id>", "only what came from or went to this job")
    .option("--alloc <id>", "only what came from or went to this allocation")
    .option("--limit <count>", "how many of the latest to show", positiveInteger, 100);
  return addPolicyFlags(command, DENIALS_HELP).action(denials);
}

export function suggestCommand(): Command {
  const command = new Command("suggest")
    .description("draft a job's policy from the traffic that was seen")
    .argument("<job>", "the job to govern")
    .addOption(namespaceFlag("the job's namespace"));
  return addPolicyFlags(command, SUGGEST_HELP).action(suggest);
}

async function denials(
  flags: PolicyFlags & { namespace?: string; job?: string; alloc?: string; limit: number },
): Promise<void> {
  const query = {
    namespace: flags.namespace || undefined,
    job: flags.job,
    allocation: flags.alloc,
    limit: flags.limit,
  };
  const answer = await withService(flags, (service, signal) =>
    service.json<DenialList>({ route: "/v1/policies/denials", query, signal }),
  );
  if (flags.json) return printJson(answer);
  if (answer.denials.length === 0) return remarks.info("no denials have been reported");
  await print(columns([["LAST SEEN", "FROM", "TO", "PORT", "PACKETS", "SIDE", "RESULT"], ...answer.denials.map(row)]));
  if (answer.more > 0) remarks.info(`and ${answer.more} earlier ones; raise --limit to see them`);
}

function row(denial: NamedDenial): string[] {
  const { lastSeen, from, to, packets, direction, mode, rule } = denial;
  return [
    lastSeen.replace(/\.\d+/, ""),
    describeParty(from),
    describeParty(to),
    describeDeniedPort(denial),
    String(packets),
    direction,
    `${mode === "audit" ? "would drop" : "dropped"}${rule ? ` (${rule.tier}: ${rule.policy}, line ${rule.line})` : ""}`,
  ];
}

async function suggest(job: string, flags: PolicyFlags & { namespace: string }): Promise<void> {
  const query = { namespace: flags.namespace, job };
  const answer = await withService(flags, (service, signal) =>
    service.json<Suggestion>({ route: "/v1/policies/suggestion", query, signal }),
  );
  await (flags.json ? printJson(answer) : print(answer.text.trimEnd().split("\n")));
  if (answer.flows === 0) remarks.warn("no traffic has been recorded, so this allows nothing new");
}
