import { readFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { Command, Option } from "commander";
import { gateNetwork } from "../agent/enforce/gate/cni.ts";
import type { ContainerState } from "../agent/enforce/gate/container.ts";
import { directoriesOf } from "../agent/enforce/rules/saved-rules.ts";
import { ConfigError, describeError } from "../util/errors.ts";
import { EXIT, Exit } from "./exit.ts";
import { flag } from "./flags.ts";
import { dockerSocketFlag, gateFlags } from "./probe-flags.ts";

interface GateFlags {
  install?: string;
  as?: "cni" | "docker" | "podman";
  nomadDataDir: string;
  nomadStateDir?: string;
  dockerSocket: string;
}

const HELP = `
Example:
  allocwatch gate --install /opt/cni/allocwatch

It then prints the settings with which Nomad, Docker and Podman run the gate.
Under systemd, \`allocwatch install agent --enforce\` does all of that for you.`;

/** CNI leaves the codes from 100 up to plugins. */
const CNI_ERROR = 100;

export function gateCommand(): Command {
  return new Command("gate")
    .description("hold each task back until its network policy is in force")
    .option("--install <dir>", "write the gate into this directory, which must be of its own")
    .addOption(
      new Option("--as <caller>", "for the gate's own scripts").choices(["cni", "docker", "podman"]).hideHelp(),
    )
    .addOption(flag("--nomad-data-dir <dir>", "the Nomad client's data_dir").default("/opt/nomad/data"))
    .addOption(flag("--nomad-state-dir <dir>", "the Nomad client's state_dir, where it sets one"))
    .addOption(dockerSocketFlag())
    .addHelpText("after", HELP)
    .action((flags: GateFlags) => {
      if (flags.install !== undefined) return install(resolve(flags.install), flags);
      return flags.as === "docker" || flags.as === "podman" ? runForContainer(flags) : runAsPlugin(flags);
    });
}

async function install(directory: string, flags: GateFlags): Promise<void> {
  const { DEFAULT_CNI_PATH, GATE_PATHS, installGate } = await import("../agent/enforce/gate/install.ts");
  // In a single executable the script is the program itself.
  const self = new Set([process.execPath, ...process.execArgv, resolve(process.argv[1] ?? process.execPath)]);
  try {
    installGate(directory, directoriesOf(flags).own, [...self, "gate", ...gateFlags(flags)]);
  } catch (error) {
    throw new Exit(EXIT.failure, `cannot install the gate: ${describeError(error)}`);
  }
  const inside = (path: string): string => JSON.stringify(join(directory, path));
  console.log(`Wrote the gate to ${directory}. Add these settings, and restart the programs that they belong to.

Nomad's client, for bridge. If it has a cni_path already, put the gate's directory in front:
  cni_path = ${JSON.stringify(`${directory}:${DEFAULT_CNI_PATH}`)}
Each CNI network of your own, as its last plugin:
  { "type": "allocwatch" }
Docker, in /etc/docker/daemon.json:
  "default-runtime": "allocwatch", "runtimes": { "allocwatch": { "path": ${inside(GATE_PATHS.docker)} } }
Podman, under [engine] in /etc/containers/containers.conf:
  hooks_dir = ["/usr/share/containers/oci/hooks.d", "/etc/containers/oci/hooks.d", ${inside(GATE_PATHS.podmanHooks)}]`);
}

/** The allocation is taken from CNI_CONTAINERID, which Nomad sets. A job can write CNI_ARGS. */
async function runAsPlugin(flags: GateFlags): Promise<void> {
  const { CNI_CONTAINERID: id, CNI_NETNS: path } = process.env;
  if (!id || !path) throw new ConfigError("Nomad runs the gate, as a CNI plugin. To set that up, give --install DIR");
  try {
    if (flags.as !== "cni") throw new Error("its scripts are out of date: run `allocwatch gate --install` again");
    const config = readFileSync(0, "utf8");
    console.log(JSON.stringify(await gateNetwork(directoriesOf(flags), { id, path, config })));
  } catch (error) {
    // Nomad shows this in the allocation's events.
    console.log(JSON.stringify({ code: CNI_ERROR, msg: `allocwatch gate: ${describeError(error)}` }));
    process.exitCode = EXIT.failure;
  }
}

async function runForContainer(flags: GateFlags): Promise<void> {
  const { dockerName, gateContainer, podmanName } = await import("../agent/enforce/gate/container.ts");
  try {
    const state = JSON.parse(readFileSync(0, "utf8")) as ContainerState;
    const nameOf = flags.as === "docker" ? () => dockerName(flags.dockerSocket, state) : () => podmanName(state);
    await gateContainer(directoriesOf(flags), state, nameOf);
  } catch (error) {
    throw new Exit(EXIT.failure, `allocwatch gate: ${describeError(error)}`);
  }
}
