import { Command } from "commander";
import { policyKey } from "../../policy/policy.ts";
import { lineDiff } from "../../util/line-diff.ts";
import { withService } from "../consume/connection.ts";
import { print, printJson } from "../consume/output.ts";
import { EXIT } from "../exit.ts";
import { addFileArguments, type FileFlags, ownerFlag, readPolicies } from "./files.ts";
import { addPolicyFlags, type PolicyFlags } from "./flags.ts";
import { Proposal } from "./proposal.ts";
import { changeTable, linesOf } from "./wording.ts";

const HELP = `
For a directory it shows what \`apply --prune\` would do. It needs no right to Nomad's Variables.
Exits with 2 if a policy has a mistake.

Example:
  allocwatch policy diff policies/ --owner shop-repo`;

export function diffCommand(): Command {
  const command = addFileArguments(new Command("diff"))
    .description("show how files differ from the stored policies, and who would gain and lose")
    .addOption(ownerFlag())
    .option("--exit-code", "exit with 1 if they differ");
  return addPolicyFlags(command, HELP).action(diff);
}

async function diff(
  _paths: string[],
  flags: PolicyFlags & FileFlags & { exitCode?: true },
  command: Command,
): Promise<void> {
  const { files, owners } = await readPolicies(command);
  const proposal = new Proposal(files, owners, true);
  await proposal.check(flags);
  const plan = await withService(flags, (service, signal) => proposal.plan(service, flags, signal));
  proposal.warnAbout(plan, flags);

  const policies = plan.policies.map((planned) => {
    const { file = null, text = null } = proposal.fileOf(planned) ?? {};
    return {
      ...planned,
      file,
      diff: planned.action === "unchanged" ? [] : lineDiff(linesOf(planned.oldText), linesOf(text)),
    };
  });
  const differing = policies.filter(({ action }) => action !== "unchanged");
  if (flags.exitCode && differing.length > 0) process.exitCode = EXIT.failure;
  const { changes, warnings } = plan;
  if (flags.json) return printJson({ differs: differing.length > 0, policies, changes, warnings });
  if (differing.length === 0) return print(["No policy differs."]);
  const texts = differing.map((each) => [
    `--- ${policyKey(each)}${each.action === "created" ? " (new)" : ""}`,
    `+++ ${each.file ?? "(deleted by --prune)"}`,
    ...each.diff,
  ]);
  await print([...texts.flatMap((lines, i) => (i === 0 ? lines : ["", ...lines])), ...changeTable(plan)]);
}
