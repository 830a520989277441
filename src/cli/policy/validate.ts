import { Command } from "commander";
import { NamespaceUsage } from "../../policy/limits.ts";
import { parsePolicy } from "../../policy/parse.ts";
import { hasMistakes } from "../../policy/plan.ts";
import { DEFAULT_OPERATOR_NAMESPACE, type Mistake, type PolicyName } from "../../policy/policy.ts";
import { ConfigError } from "../../util/errors.ts";
import { jsonFlag, print, printJson, remarks } from "../consume/output.ts";
import { flag } from "../flags.ts";
import { addFileArguments, type FileFlags, type PolicyFile, readPolicies, refuseEmpty } from "./files.ts";
import { located } from "./wording.ts";

const HELP = `
It needs no cluster, so it cannot tell whether a job, a port's label or a meta key exists: \`diff\` does.
Exits with 2 if there is a mistake.

Example:
  allocwatch policy validate policies/`;

export interface Checked extends PolicyName {
  file: string;
  mistakes: Mistake[];
}

export function validateCommand(): Command {
  return addFileArguments(new Command("validate").description("check policies' files for mistakes"))
    .addOption(
      flag("--operator-namespace <name>", "the directory that may hold cluster policies").default(
        DEFAULT_OPERATOR_NAMESPACE,
      ),
    )
    .addOption(jsonFlag())
    .addHelpText("after", HELP)
    .action(validate);
}

async function validate(
  _paths: string[],
  flags: FileFlags & { operatorNamespace: string; json?: true },
  command: Command,
): Promise<void> {
  const found = await readPolicies(command);
  refuseEmpty(found);
  // A file by itself may be meant for any namespace.
  const policies = checkFiles(found.files, ({ owner, namespace }) =>
    owner === null ? namespace : flags.operatorNamespace,
  );
  const valid = !hasMistakes({ policies });
  if (flags.json) await printJson({ valid, policies });
  if (!valid) refuse(policies, "");
  if (!flags.json)
    await print([policies.length === 1 ? "The policy is valid." : `All ${policies.length} policies are valid.`]);
}

/** Finds the mistakes that need no cluster. `operatorOf` gives the operator's namespace. */
export function checkFiles(files: PolicyFile[], operatorOf: (file: PolicyFile) => string): Checked[] {
  const usages = new Map(files.map(({ namespace }) => [namespace, new NamespaceUsage()]));
  return files.map((each) => {
    const { namespace, name, file, text } = each;
    const context = { namespace, name, publishes: () => true, operatorNamespace: operatorOf(each) };
    const { policy, mistakes } = parsePolicy(text, context);
    const excess = policy && usages.get(namespace)?.admit(policy);
    return { namespace, name, file, mistakes: excess ? [excess] : mistakes };
  });
}

/** Ends the command with each mistake at its file and line. */
export function refuse(policies: Checked[], outcome: string): never {
  const faulty = policies.filter(({ mistakes }) => mistakes.length > 0);
  for (const { file, mistakes } of faulty) for (const mistake of mistakes) remarks.info(located(file, mistake));
  const which =
    policies.length === 1
      ? "the policy is"
      : `${faulty.length} of ${policies.length} policies ${faulty.length === 1 ? "is" : "are"}`;
  throw new ConfigError(`${which} refused${outcome}`);
}
