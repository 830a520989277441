import { hostname } from "node:os";
import { Command, Option } from "commander";
import { aclRule } from "../../controller/variables/variables.ts";
import { type Plan, type Planned, previewOf } from "../../policy/plan.ts";
import { policyKey } from "../../policy/policy.ts";
import { ConfigError } from "../../util/errors.ts";
import { withService } from "../consume/connection.ts";
import { print, printJson, remarks } from "../consume/output.ts";
import { EXIT, Exit } from "../exit.ts";
import { durationMs, flag, variable } from "../flags.ts";
import {
  addFileArguments,
  checkedName,
  type FileFlags,
  ownerFlag,
  readPolicies,
  refuseEmpty,
  shortText,
} from "./files.ts";
import { addPolicyFlags, namespaceFlag, type PolicyFlags } from "./flags.ts";
import { Proposal } from "./proposal.ts";
import { levelPlan, writeRounds } from "./rollout.ts";
import { type Stored, withPolicyVariables } from "./variables.ts";
import { awaitEnforcement, describeSuccess, type Outcome } from "./wait.ts";
import { changeTable, describeReach } from "./wording.ts";

// The two commands that change policies. They write to Nomad with the user's own token, and ask the service the rest.

const NOMAD_HELP = `It reaches Nomad through NOMAD_ADDR and NOMAD_TOKEN, whose ACL policy needs, in each namespace:
  ${aclRule("read", "write", "destroy")}`;

const APPLY_HELP = `
Nothing is written unless all are valid. Several are written in an order that cuts no connection
which both the old and the new policies allow.
${NOMAD_HELP}
Exits with 2 if a policy has a mistake, and with 1 if --wait ends before it is enforced everywhere.

Examples:
  allocwatch policy apply db.yaml --wait
  allocwatch policy apply policies/ --prune --owner shop-repo --wait`;

const DELETE_HELP = `
What no other policy governs is open to everyone afterwards; --dry-run shows that.
${NOMAD_HELP}

Example:
  allocwatch policy delete db`;

interface ChangeFlags extends PolicyFlags, FileFlags {
  author?: string;
  dryRun?: true;
  wait?: true;
  timeout: number;
}

/** What was done to each policy; null in a dry run. */
type Done = Map<string, Stored> | null;

export function applyCommand(): Command {
  const command = addFileArguments(new Command("apply"))
    .description("check policies, say what they select, and store them in Nomad")
    .option("--prune", "also delete the policies that a directory with this owner wrote, and that are gone from it")
    .addOption(ownerFlag())
    .option("--allow-empty", "let --prune delete all of the owner's policies when the directory has none")
    .addOption(flag("--author <name>", "who applies them, for `policy log` (default: USER@HOST)").argParser(shortText));
  return addChangeFlags(command, APPLY_HELP).action(apply);
}

export function deleteCommand(): Command {
  const command = new Command("delete")
    .description("delete a policy")
    .argument("<name>", "the policy's name")
    .addOption(namespaceFlag("the namespace that it governs; for a cluster policy, the operator's"));
  return addChangeFlags(command, DELETE_HELP).action((name: string, flags: ChangeFlags) =>
    change(new Proposal([{ namespace: flags.namespace, name: checkedName(name, ""), text: null }], [], false), flags),
  );
}

function addChangeFlags(command: Command, help: string): Command {
  command
    .option("--dry-run", "only show who would gain and lose")
    .option("--wait", "return once every node concerned enforces the change, or name those that do not")
    .addOption(
      new Option("--timeout <duration>", "how long --wait lasts").argParser(durationMs).default(30_000, "30s"),
    );
  return addPolicyFlags(command, help);
}

async function apply(
  _paths: string[],
  flags: ChangeFlags & { prune?: true; allowEmpty?: true },
  command: Command,
): Promise<void> {
  const found = await readPolicies(command);
  if (flags.prune && found.owners.length === 0) {
    throw new ConfigError("--prune needs a directory: it deletes the policies that are gone from one");
  }
  if (!flags.allowEmpty) refuseEmpty(found, flags.prune && ". To delete all that it once had, add --allow-empty");
  await change(new Proposal(found.files, found.owners, flags.prune ?? false), flags);
}

async function change(proposal: Proposal, flags: ChangeFlags): Promise<void> {
  await proposal.check(flags);
  await withService(flags, async (service, signal) => {
    const replan = (): Promise<Plan> => proposal.plan(service, flags, signal);
    let plan = await replan();
    let done: Done = null;
    if (!flags.dryRun) {
      done = await withPolicyVariables(signal, async (variables) => {
        const author = flags.author ?? `${variable("USER") ?? variable("USERNAME") ?? "unknown"}@${hostname()}`;
        const rollout = { service, variables, author, timeoutMs: flags.timeout, signal };
        if (!proposal.isSingle) plan = await levelPlan(plan, replan, rollout);
        return writeRounds(plan, proposal, rollout);
      });
    }
    proposal.warnAbout(plan, flags);
    if (!flags.json) await print(proposal.isSingle ? singleLines(plan, done) : lines(plan, done));

    let outcome: Outcome | null = null;
    if (done !== null && flags.wait) {
      const nodes = new Map(plan.policies.map((each) => [policyKey(each), each.nodes]));
      const written = Array.from(done, ([key, stored]) => ({ ...stored, nodes: nodes.get(key) ?? [] }));
      outcome = await awaitEnforcement(service, written, flags.timeout, signal);
    }
    if (flags.json) await printJson({ ...(proposal.isSingle ? singleJson(plan, done) : json(plan, done)), ...outcome });
    if (outcome === null) return;
    if (outcome.enforced) return flags.json ? undefined : print([describeSuccess(outcome)]);
    for (const obstacle of outcome.obstacles) remarks.info(obstacle);
    throw new Exit(EXIT.failure, "the change is stored, but it is not in force everywhere");
  });
}

function headOf(planned: Planned, what: string): string {
  const head = `${policyKey(planned)}: ${what}`;
  return planned.action === "deleted" ? head : `${head}. ${describeReach(planned)}`;
}

function actionOf(planned: Planned, done: Done): Planned["action"] | null {
  return done?.get(policyKey(planned))?.action ?? null;
}

function singleLines(plan: Plan, done: Done): string[] {
  const planned = plan.policies[0] as Planned;
  const head = headOf(planned, actionOf(planned, done) ?? "not changed, since this is a dry run");
  return done === null ? [head, ...changeTable(plan)] : [head];
}

function lines(plan: Plan, done: Done): string[] {
  const heads = plan.policies.map((planned) => {
    const { action } = planned;
    if (action === "unchanged") return `${policyKey(planned)}: unchanged`;
    return headOf(planned, done === null ? `would be ${action}` : action);
  });
  return [...heads, ...changeTable(plan, { applied: done !== null })];
}

function singleJson(plan: Plan, done: Done): object {
  const planned = plan.policies[0] as Planned;
  const { namespace, name } = planned;
  return { namespace, name, action: actionOf(planned, done), ...previewOf(planned, plan) };
}

function json({ policies, changes, warnings }: Plan, done: Done): object {
  return { dryRun: done === null, policies, changes, warnings };
}
