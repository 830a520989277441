import { resolve } from "node:path";
import { Command } from "commander";
import { gate, installGate } from "../agent/enforce/gate.ts";
import { directoriesOf } from "../agent/enforce/saved-rules.ts";
import { ConfigError, describeError } from "../util/errors.ts";
import { EXIT, Exit } from "./exit.ts";
import { flag } from "./flags.ts";

interface GateFlags {
  install?: string;
  nomadDataDir: string;
  nomadStateDir?: string;
}

const HELP = `
Example:
  allocwatch gate --install /opt/cni/allocwatch

Then put that directory first in the Nomad client's cni_path, and restart the client. In a network
of your own, make {"type": "loopback"} the first plugin.`;

/** CNI leaves the codes from 100 up to plugins. */
const CNI_ERROR = 100;

export function gateCommand(): Command {
  return new Command("gate")
    .description("the CNI plugin that closes a governed allocation before its first task runs")
    .option("--install <dir>", "write the plugin into this directory, which must be of its own")
    .addOption(flag("--nomad-data-dir <dir>", "the Nomad client's data_dir").default("/opt/nomad/data"))
    .addOption(flag("--nomad-state-dir <dir>", "the Nomad client's state_dir, where it sets one"))
    .addHelpText("after", HELP)
    .action((flags: GateFlags) => (flags.install === undefined ? run(flags) : install(flags.install, flags)));
}

function install(directory: string, flags: GateFlags): void {
  const { own, nomadState } = directoriesOf(flags);
  // In a single executable the script is the program itself.
  const self = new Set([process.execPath, ...process.execArgv, resolve(process.argv[1] ?? process.execPath)]);
  const command = [...self, "gate", "--nomad-data-dir", resolve(flags.nomadDataDir), "--nomad-state-dir", nomadState];
  try {
    console.log(`wrote ${installGate(resolve(directory), own, command)}`);
  } catch (error) {
    throw new Exit(EXIT.failure, `cannot install the gate: ${describeError(error)}`);
  }
  console.log(`put ${resolve(directory)} first in the Nomad client's cni_path, and restart the client`);
}

/** The allocation is taken from CNI_CONTAINERID, which Nomad sets. A job can write CNI_ARGS. */
async function run(flags: GateFlags): Promise<void> {
  const { CNI_CONTAINERID: id, CNI_NETNS: path } = process.env;
  if (!id || !path) throw new ConfigError("Nomad runs the gate, as a CNI plugin. To set that up, give --install DIR");
  try {
    await gate(directoriesOf(flags), id, path);
  } catch (error) {
    // Nomad shows this in the allocation's events.
    console.log(JSON.stringify({ code: CNI_ERROR, msg: `allocwatch gate: ${describeError(error)}` }));
    process.exitCode = EXIT.failure;
  }
}
