import { Argument, Command } from "commander";
import { directoriesOf } from "../../agent/enforce/rules/saved-rules.ts";
import type { Machine, MachineOptions } from "../../install/machine.ts";
import { ROLES, type Role, readSettings } from "../../install/settings.ts";
import { type InstalledAgent, uninstall } from "../../install/uninstall.ts";
import { removeRules } from "../agent.ts";
import { addMachineFlags, changeMachine } from "./machine.ts";
import { adopt } from "./roles.ts";

const HELP = `
For an enforcing agent it also removes the node's rules and the gate, so the node's allocations are open after it.

Example:
  allocwatch uninstall --restart`;

export function uninstallCommand(): Command {
  const command = new Command("uninstall")
    .description("undo `allocwatch install`")
    .addArgument(new Argument("[command]", "only this one").choices(ROLES))
    .addHelpText("after", HELP);
  return addMachineFlags(command).action((only: Role | undefined, flags: MachineOptions) =>
    changeMachine(flags, (machine) => uninstall(machine, only ? [only] : ROLES, installedAgent(machine))),
  );
}

function installedAgent({ files }: Machine): InstalledAgent {
  const flags = adopt("agent", readSettings(files, "agent"));
  return {
    rulesDirectory: directoriesOf(flags).own,
    dockerSocket: flags.dockerSocket,
    removeRules: () => removeRules({ ...flags, removeRules: true, logLevel: "warn" }),
  };
}
