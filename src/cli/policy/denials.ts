import { Command } from "commander";
import { LRUCache } from "lru-cache";
import { ServiceError } from "../../client/service.ts";
import { pause } from "../../loop/pause.ts";
import { type DenialList, describeParty, type NamedDenial, type Suggestion } from "../../policy/answers.ts";
import { describeCause, describeCut, describeDeniedPort } from "../../policy/denials.ts";
import { describeError } from "../../util/errors.ts";
import { withService } from "../consume/connection.ts";
import { columns, print, printJson, remarks } from "../consume/output.ts";
import { positiveInteger } from "../flags.ts";
import { shutdownSignal } from "../shutdown.ts";
import { addPolicyFlags, namespaceFilter, namespaceFlag, type PolicyFlags } from "./flags.ts";

// The two commands that read what the agents have recorded.

const POLL_MS = 1_000;
/** Each question goes back this far, for a report that was still being stored and for replicas whose clocks differ. */
const OVERLAP_MS = 10_000;
/** A denial that comes back after this long is printed again. */
const QUIET_MS = 60_000;
/** The most that the service gives. */
const MOST = 10_000;

type Ask = (since?: string) => Promise<DenialList>;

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
    .option("--limit <count>", "how many of the latest to show", positiveInteger, 100)
    .option("--follow", "go on, with one line for each new denial");
  return addPolicyFlags(command, DENIALS_HELP).action(denials);
}

export function suggestCommand(): Command {
  const command = new Command("suggest")
    .description("draft a job's policy from the traffic that was seen")
    .argument("<job>", "the job to govern")
    .addOption(namespaceFlag("the job's namespace"));
  return addPolicyFlags(command, SUGGEST_HELP).action(suggest);
}

interface DenialFlags extends PolicyFlags {
  namespace?: string;
  job?: string;
  alloc?: string;
  limit: number;
  follow?: true;
}

async function denials(flags: DenialFlags): Promise<void> {
  const query = {
    namespace: flags.namespace || undefined,
    job: flags.job,
    allocation: flags.alloc,
    limit: flags.limit,
  };
  await withService(flags, async (service, signal) => {
    const ask: Ask = (since) =>
      service.json<DenialList>({
        route: "/v1/policies/denials",
        query: { ...query, ...(since && { since, limit: MOST }) },
        signal,
      });
    const answer = await ask();
    if (flags.follow) return follow(answer, ask, flags);
    if (flags.json) return printJson(answer);
    if (answer.denials.length === 0) remarks.info("no denials have been reported");
    else
      await print(
        columns([["LAST SEEN", "FROM", "TO", "PORT", "PACKETS", "SIDE", "RESULT"], ...answer.denials.map(row)]),
      );
    if (answer.more > 0) remarks.info(`and ${answer.more} earlier ones; raise --limit to see them`);
    if (answer.cut.length > 0) remarks.warn(describeCut(answer.cut));
  });
}

/** Prints the latest denials, and then each that is new or has come back. It outlasts the service's absence. */
async function follow(first: DenialList, ask: Ask, { json }: DenialFlags): Promise<void> {
  const signal = shutdownSignal();
  const lastSeenMs = new LRUCache<string, number>({ max: 10 * MOST });
  const warned = new Set<string>();
  let failing = false;
  for (let answer = first; !signal.aborted; ) {
    for (const denial of answer.denials.toReversed()) {
      const timeMs = Date.parse(denial.lastSeen);
      const isNew = timeMs - (lastSeenMs.get(denial.id) ?? 0) > QUIET_MS;
      lastSeenMs.set(denial.id, timeMs);
      if (isNew) await (json ? printJson(denial) : print([row(denial).join("  ")]));
    }
    const more = answer.more > 0 ? `${answer.more} earlier ones are not shown` : [];
    for (const warning of [more, answer.cut.length > 0 ? describeCut(answer.cut) : []].flat()) {
      if (!warned.has(warning)) remarks.warn(warning);
      warned.add(warning);
    }
    await pause(POLL_MS, signal);
    try {
      answer = await ask(new Date(Date.parse(answer.now) - OVERLAP_MS).toISOString());
      failing = false;
    } catch (error) {
      const status = error instanceof ServiceError ? (error.status ?? 503) : 0;
      if (status < 500 && status !== 429) throw error;
      if (!failing) remarks.warn(`${describeError(error)}; trying again`);
      failing = true;
    }
  }
}

function row(denial: NamedDenial): string[] {
  const { lastSeen, from, to, packets, direction, mode } = denial;
  return [
    lastSeen.replace(/\.\d+/, ""),
    describeParty(from),
    describeParty(to),
    describeDeniedPort(denial),
    String(packets),
    direction,
    `${mode === "audit" ? "would drop" : "dropped"}: ${describeCause(denial)}`,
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
