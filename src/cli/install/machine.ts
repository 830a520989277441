import { existsSync } from "node:fs";
import { resolve } from "node:path";
import { type Command, CommanderError } from "commander";
import { Machine, type MachineOptions } from "../../install/machine.ts";
import { ConfigError, describeError } from "../../util/errors.ts";
import { EXIT, Exit } from "../exit.ts";

// What `install` and `uninstall` have in common.

/** These have no variables, which a unit's settings could then hold. */
export function addMachineFlags(command: Command): Command {
  return command
    .option("--dry-run", "print the changes, and make none")
    .option("--root <dir>", "change the files under this directory, and start or stop nothing", (path) => resolve(path))
    .option("--restart", "also restart Nomad and Podman, and reload Docker, if the gate needs that");
}

/** Runs the work, and then prints what is left for the user. */
export async function changeMachine(flags: MachineOptions, work: (machine: Machine) => Promise<void>): Promise<void> {
  if (flags.root === undefined) {
    if (process.getuid?.() !== 0) throw new ConfigError("this changes /etc and systemd's units: run it as root");
    if (!existsSync("/run/systemd/system")) {
      throw new ConfigError("systemd does not run here. For an image, give --root DIR");
    }
  }
  // Whatever the shell's is, the units' users must be able to enter the directories.
  process.umask(0o022);
  try {
    const machine = new Machine(flags);
    await work(machine);
    if (machine.changes === 0) console.log("Nothing to change.");
    if (machine.notes.length > 0) console.log(`\n${machine.notes.join("\n")}`);
  } catch (error) {
    if (error instanceof ConfigError || error instanceof Exit || error instanceof CommanderError) throw error;
    throw new Exit(EXIT.failure, describeError(error));
  }
}
