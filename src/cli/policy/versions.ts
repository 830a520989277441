import { Command } from "commander";
import { describeMistake, policyKey } from "../../policy/policy.ts";
import type { CurrentVersion, LogEntry, PolicyLog } from "../../policy/versions.ts";
import { withService } from "../consume/connection.ts";
import { print, printJson, remarks } from "../consume/output.ts";
import { EXIT, Exit } from "../exit.ts";
import { positiveInteger } from "../flags.ts";
import { addPolicyFlags, namespaceFilter, namespaceFlag, type PolicyFlags } from "./flags.ts";
import { linesOf, located } from "./wording.ts";

// The two commands that show policies as they were written.

/** The most that the service gives at once. */
const PAGE = 1_000;

const GET_HELP = `
Exits with 3 if there is no such policy.

Example:
  allocwatch policy get db > db.yaml`;

const LOG_HELP = `
The latest come first. Nomad records no author, so a name is only what \`apply\` was told: anyone
who may write a policy can give any. A deletion has none.

Example:
  allocwatch policy log db --namespace shop`;

export function getCommand(): Command {
  const command = new Command("get")
    .description("print a policy's text")
    .argument("<name>", "the policy's name")
    .addOption(namespaceFlag("its namespace"));
  return addPolicyFlags(command, GET_HELP).action(get);
}

export function logCommand(): Command {
  const command = new Command("log")
    .description("show each version of the policies, with its time and who says that they applied it")
    .argument("[name]", "only the policies of this name")
    .addOption(namespaceFilter())
    .option("--limit <count>", "the most versions to show", positiveInteger, 100);
  return addPolicyFlags(command, LOG_HELP).action(log);
}

async function get(name: string, flags: PolicyFlags & { namespace: string }): Promise<void> {
  const query = { namespace: flags.namespace, name };
  const { policy } = await withService(flags, (service, signal) =>
    service.json<CurrentVersion>({ route: "/v1/policies/text", query, signal }),
  );
  if (policy === null) throw new Exit(EXIT.none, `the namespace ${flags.namespace} has no policy ${name}`);
  for (const mistake of policy.mistakes) remarks.warn(located(policyKey(policy), mistake));
  if (flags.json) return printJson(policy);
  if (policy.text === null) throw new Exit(EXIT.failure, "the service has no text of it: read it with `nomad var get`");
  await print(linesOf(policy.text));
}

async function log(
  name: string | undefined,
  flags: PolicyFlags & { namespace?: string; limit: number },
): Promise<void> {
  const answer = await withService(flags, async (service, signal) => {
    let all: PolicyLog = { versions: [], next: null, cutAt: null };
    do {
      const limit = Math.min(PAGE, flags.limit - all.versions.length);
      const query = { namespace: flags.namespace || undefined, name, limit, before: all.next ?? undefined };
      const page = await service.json<PolicyLog>({ route: "/v1/policies/log", query, signal });
      all = { ...page, versions: [...all.versions, ...page.versions] };
    } while (all.next !== null && all.versions.length < flags.limit);
    return all;
  });
  const { versions, next, cutAt } = answer;
  await (flags.json ? printJson(answer) : print(versions.flatMap(entryLines).slice(0, -1)));
  if (versions.length === 0) remarks.info(`the log has no version of ${name ?? "any policy"}`);
  if (next !== null) remarks.info("there are earlier versions; raise --limit to see them");
  if (cutAt !== null) remarks.warn(`a namespace's log was full, so it lacks versions that were replaced by ${cutAt}`);
}

function entryLines(entry: LogEntry): string[] {
  const { time, action, author, text, mistakes } = entry;
  const by = author === null ? ", by someone who left no name" : `, by ${author} (their own word)`;
  return [
    `${time.replace(/\.\d+/, "")}  ${policyKey(entry)}  ${action}${action === "deleted" ? "" : by}`,
    ...mistakes.map((mistake) => `  invalid, so not in force as written: ${describeMistake(mistake)}`),
    ...(text === null && action !== "deleted"
      ? ["  its text was not kept"]
      : linesOf(text).map((line) => `    ${line}`)),
    "",
  ];
}
