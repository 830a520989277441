import { Command } from "commander";
import { directoriesOf } from "../../agent/enforce/rules/saved-rules.ts";
import { install } from "../../install/install.ts";
import type { Machine, MachineOptions } from "../../install/machine.ts";
import { NomadClient } from "../../install/nomad-client.ts";
import { ROLES, type Role, readSettings, type Settings } from "../../install/settings.ts";
import { unitPaths } from "../../install/units.ts";
import { ConfigError } from "../../util/errors.ts";
import { gateFlags } from "../probe-flags.ts";
import { fileVariables, foundSettings, givenSettings, recordFlags } from "./given.ts";
import { addMachineFlags, changeMachine } from "./machine.ts";
import { adopt, INSTALLABLE } from "./roles.ts";

const HELP = `
Each takes the flags and variables of its command, and keeps them in /etc/allocwatch. Run it again to
change a setting, or with a newer executable to upgrade. Settings that you leave out stay as they are.

Example:
  ALLOCWATCH_AGENT_TOKEN=… allocwatch install agent --enforce --addr https://allocwatch.example:4656`;

export function installCommand(): Command {
  const command = new Command("install")
    .description("set up serve, agent or dns as a systemd unit, and start it")
    .addHelpText("after", HELP);
  for (const role of ROLES) {
    const each = new Command(role).description(`install \`allocwatch ${role}\``);
    for (const option of INSTALLABLE[role].command().options) if (option.envVar) each.addOption(option);
    const typed = recordFlags(each);
    addMachineFlags(each).action((flags: MachineOptions) =>
      changeMachine(flags, (machine) => installRole(machine, role, typed)),
    );
    command.addCommand(each);
  }
  return command;
}

function installRole(machine: Machine, role: Role, typed: Settings): Promise<void> {
  const installed = readSettings(machine.files, role);
  const nomad = role === "agent" ? new NomadClient(machine) : null;
  const settings = new Map([
    ...(nomad === null ? [] : foundSettings(nomad)),
    // A unit that was copied by hand has this in its drop-in, and its gate must be renewed too.
    ...(machine.files.exists(unitPaths(role).enforce) ? [["ALLOCWATCH_ENFORCE", "true"] as const] : []),
    ...installed,
    ...givenSettings(machine, role, installed, typed),
  ]);
  if (nomad !== null && machine.isLive && !settings.has("ALLOCWATCH_NOMAD_DATA_DIR")) {
    throw new ConfigError("no Nomad client runs here, and /etc/nomad.d has no data_dir: give --nomad-data-dir");
  }
  const ofFiles = fileVariables(INSTALLABLE[role].command().options);
  const readFiles = new Map([...settings].filter(([name]) => ofFiles.includes(name)));

  // An image may get its certificates and tokens at its first boot.
  const absent = machine.isLive ? undefined : [...readFiles.values()].find((path) => !machine.files.exists(path));
  const inImage = [...readFiles].map(([name, path]) => [name, machine.files.at(path)] as const);
  const flags = adopt(role, new Map([...settings, ...inImage]));
  if (absent === undefined) INSTALLABLE[role].check(flags);
  else machine.notes.push(`The settings were not checked, since the image has no ${absent} yet.`);

  return install(machine, {
    role,
    changed: new Map([...settings].filter(([name, value]) => installed.get(name) !== value)),
    readFiles,
    listen: flags.listen,
    dataDirectory: flags.dataDir,
    enforcing:
      nomad && flags.enforce ? { nomad, rulesDirectory: directoriesOf(flags).own, gateFlags: gateFlags(flags) } : null,
  });
}
