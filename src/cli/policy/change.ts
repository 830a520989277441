import { readFile } from "node:fs/promises";
import { parse } from "node:path";
import { text as readText } from "node:stream/consumers";
import { Command, Option } from "commander";
import { aclRule, Variables } from "../../controller/variables/variables.ts";
import { statusOf, Upstream, UpstreamError } from "../../http/upstream.ts";
import { nearestName } from "../../input/spelling.ts";
import type { Preview } from "../../policy/answers.ts";
import { parsePolicy } from "../../policy/parse.ts";
import { type Mistake, type PolicyName, policyKey, VARIABLE_ITEM, VARIABLE_PREFIX } from "../../policy/policy.ts";
import { ConfigError, describeError } from "../../util/errors.ts";
import { withService } from "../consume/connection.ts";
import { print, printJson, remarks } from "../consume/output.ts";
import { EXIT, Exit } from "../exit.ts";
import { durationMs, variable } from "../flags.ts";
import { nomadOptions } from "../upstreams.ts";
import { addPolicyFlags, namespaceFlag, type PolicyFlags } from "./flags.ts";
import { awaitEnforcement, describeSuccess, type Outcome } from "./wait.ts";
import { changeTable, describeReach, warnAbout } from "./wording.ts";

// The two commands that change a policy. They write to Nomad with the user's own token, and ask the service the rest.

/** Nomad allows a Variable's whole path 128 characters. */
const MAX_NAME_LENGTH = 128 - VARIABLE_PREFIX.length;

const NOMAD_HELP = `It reaches Nomad through NOMAD_ADDR and NOMAD_TOKEN, whose ACL policy needs, in that namespace:
  ${aclRule("read", "write", "destroy")}`;

const APPLY_HELP = `
${NOMAD_HELP}
Exits with 2 if the policy has a mistake, and with 1 if --wait ends before it is enforced everywhere.

Example:
  allocwatch policy apply db.yaml --wait`;

const DELETE_HELP = `
What no other policy governs is open to everyone afterwards; --dry-run shows that.
${NOMAD_HELP}

Example:
  allocwatch policy delete db`;

interface ChangeFlags extends PolicyFlags {
  namespace: string;
  dryRun?: true;
  wait?: true;
  timeout: number;
}

type Action = "created" | "changed" | "unchanged" | "deleted";

export function applyCommand(): Command {
  const command = new Command("apply")
    .description("check a policy, say what it selects, and store it in Nomad")
    .argument("<file>", "the policy, in YAML or JSON; - for standard input")
    .option("--name <name>", "the policy's name (default: the file's, without its extension)");
  return addChangeFlags(command, APPLY_HELP).action(apply);
}

export function deleteCommand(): Command {
  const command = new Command("delete").description("delete a policy").argument("<name>", "the policy's name");
  return addChangeFlags(command, DELETE_HELP).action((name: string, flags: ChangeFlags) =>
    change({ namespace: flags.namespace, name: checkedName(name, "") }, null, flags),
  );
}

function addChangeFlags(command: Command, help: string): Command {
  command
    .addOption(namespaceFlag("the namespace that it governs; for a cluster policy, the operator's"))
    .option("--dry-run", "only show who would gain and lose")
    .option("--wait", "return once every node concerned enforces the change, or name those that do not")
    .addOption(
      new Option("--timeout <duration>", "how long --wait lasts").argParser(durationMs).default(30_000, "30s"),
    );
  return addPolicyFlags(command, help);
}

async function apply(file: string, flags: ChangeFlags & { name?: string }): Promise<void> {
  if (file === "-" && flags.name === undefined) throw new ConfigError("a policy from standard input needs --name");
  const name = checkedName(flags.name ?? parse(file).name, ": choose one with --name");
  const text = await (file === "-" ? readText(process.stdin) : readFile(file, "utf8")).catch((error: unknown) => {
    throw new ConfigError(`cannot read the policy: ${describeError(error)}`);
  });
  const policy = { namespace: flags.namespace, name };
  // Most mistakes need no service to be found.
  const { mistakes } = parsePolicy(text, { ...policy, publishes: () => true, operatorNamespace: policy.namespace });
  if (mistakes.length > 0) return refuse(policy, file, mistakes, flags);
  await change(policy, { file, text }, flags);
}

function checkedName(name: string, fix: string): string {
  if (/^[\w~-]+(\/[\w~-]+)*$/.test(name) && name.length <= MAX_NAME_LENGTH) return name;
  throw new ConfigError(
    `"${name}" cannot name a policy, which takes up to ${MAX_NAME_LENGTH} letters, digits, - and _${fix}`,
  );
}

async function refuse(policy: PolicyName, file: string, mistakes: Mistake[], flags: PolicyFlags): Promise<never> {
  if (flags.json) await printJson({ ...policy, action: null, mistakes });
  for (const { line, message } of mistakes) remarks.info(`${file}${line === null ? "" : `:${line}`}: ${message}`);
  throw new ConfigError("the policy is refused, so nothing was changed");
}

/** Stores a policy, or with null deletes it. */
async function change(
  policy: PolicyName,
  source: { file: string; text: string } | null,
  flags: ChangeFlags,
): Promise<void> {
  await withService(flags, async (service, signal) => {
    const body = { ...policy, text: source?.text ?? null };
    const preview = await service.json<Preview>({ route: "/v1/policies/preview", method: "POST", body, signal });
    if (preview.mistakes.length > 0) return refuse(policy, source?.file ?? policyKey(policy), preview.mistakes, flags);
    // The service may not have heard yet of a namespace that has just been made, so Nomad has the last word.
    if (source !== null && !preview.namespaceKnown) await requireNamespace(policy.namespace, signal);
    warnAbout(preview, source?.file ?? policyKey(policy));

    const stored = flags.dryRun ? null : await store(policy, body.text, signal);
    if (!flags.json) {
      const head = `${policyKey(policy)}: ${stored?.action ?? "not changed, since this is a dry run"}`;
      await print([
        source === null ? head : `${head}. ${describeReach(preview)}`,
        ...(stored ? [] : changeTable(preview)),
      ]);
    }
    let outcome: Outcome | null = null;
    if (stored !== null && flags.wait) {
      const written = { ...policy, modifyIndex: stored.modifyIndex, nodes: preview.nodes };
      outcome = await awaitEnforcement(service, written, flags.timeout, signal);
    }
    if (flags.json) await printJson({ ...policy, action: stored?.action ?? null, ...preview, ...outcome });
    if (outcome === null) return;
    if (outcome.enforced) return flags.json ? undefined : print([describeSuccess(outcome)]);
    for (const obstacle of outcome.obstacles) remarks.info(obstacle);
    throw new Exit(EXIT.failure, "the change is stored, but it is not in force everywhere");
  });
}

/** Nomad would store a Variable under any namespace's name, where it would govern nothing. */
async function requireNamespace(name: string, signal: AbortSignal): Promise<void> {
  const nomad = new Upstream("nomad", nomadOptions(undefined));
  const variables = new Variables(nomad, variable("NOMAD_REGION"));
  try {
    if (!(await variables.lacksNamespace(name, signal))) return;
    const meant = nearestName(name, (await variables.namespaces({ signal })).meta.keys());
    const make = `make it with \`nomad namespace apply ${name}\``;
    const fix = meant === null ? make : `did you mean ${meant}? If not, ${make}`;
    throw new ConfigError(`Nomad has no namespace ${name}: ${fix}`);
  } finally {
    await nomad.close();
  }
}

/** `modifyIndex` is null once it is deleted. */
async function store(
  policy: PolicyName,
  text: string | null,
  signal: AbortSignal,
): Promise<{ action: Action; modifyIndex: number | null }> {
  const nomad = new Upstream("nomad", nomadOptions(undefined));
  const variables = new Variables(nomad, variable("NOMAD_REGION"));
  try {
    const old = await variables.read(policy, signal);
    if (text === null) {
      if (old === null) throw new Exit(EXIT.none, `the namespace ${policy.namespace} has no policy ${policy.name}`);
      await variables.delete(old, signal);
      return { action: "deleted", modifyIndex: null };
    }
    if (old?.items[VARIABLE_ITEM] === text) return { action: "unchanged", modifyIndex: old.modifyIndex };
    // Others may keep more in the Variable, such as who owns it.
    const items = { ...old?.items, [VARIABLE_ITEM]: text };
    const { modifyIndex } = await variables.write({ ...policy, items, modifyIndex: old?.modifyIndex ?? 0 }, signal);
    return { action: old === null ? "created" : "changed", modifyIndex };
  } catch (error) {
    if (!(error instanceof UpstreamError)) throw error;
    if (statusOf(error) === 409) throw new Exit(EXIT.failure, "someone else has just changed this policy: try again");
    if (statusOf(error) !== 403) throw new Exit(EXIT.failure, `Nomad (NOMAD_ADDR): ${error.message}`);
    const rule = aclRule("read", text === null ? "destroy" : "write");
    throw new ConfigError(`Nomad refused NOMAD_TOKEN. In the namespace ${policy.namespace} it needs ${rule}`);
  } finally {
    await nomad.close();
  }
}
