import { type Command, InvalidArgumentError, Option } from "commander";
import { addConnectionFlags, type ConnectionFlags } from "../consume/connection.ts";
import { jsonFlag } from "../consume/output.ts";

export interface PolicyFlags extends ConnectionFlags {
  json?: true;
}

/** For a plan or the matrix, for which the service first asks Nomad for its jobs. */
export const SURVEY_TIMEOUT_MS = 120_000;

export function addPolicyFlags(command: Command, help: string): Command {
  return addConnectionFlags(command.addOption(jsonFlag())).addHelpText("after", help);
}

/** For a command that acts in one namespace. It has the default that Nomad's own commands have. */
export function namespaceFlag(description: string): Option {
  return new Option("--namespace <name>", description)
    .env("NOMAD_NAMESPACE")
    .argParser(oneNamespace)
    .default("default");
}

/** For a command that shows all namespaces unless it is given one. */
export function namespaceFilter(): Option {
  return new Option("--namespace <name>", "only this namespace").argParser((text) => (text === "*" ? "" : text));
}

function oneNamespace(text: string): string {
  if (!/^[\w-]+$/.test(text)) throw new InvalidArgumentError("Give the name of one namespace.");
  return text;
}
