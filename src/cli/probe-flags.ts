import { join, resolve } from "node:path";
import { type Command, InvalidArgumentError, type Option } from "commander";
import type { Logger } from "pino";
import type { ObserverOptions } from "../agent/observer.ts";
import { durationMs, flag } from "./flags.ts";

// Where the agent's probes look.

export interface ProbeFlags {
  nomadDataDir: string;
  nomadStateDir?: string;
  dockerSocket: string;
  podmanSocket: string;
  rescan: number;
}

export function addProbeFlags(command: Command): Command {
  return command
    .addOption(flag("--nomad-data-dir <dir>", "the Nomad client's data_dir").default("/opt/nomad/data"))
    .addOption(flag("--nomad-state-dir <dir>", "the Nomad client's state_dir, where it sets one"))
    .addOption(dockerSocketFlag())
    .addOption(
      flag("--podman-socket <path>", "Podman's socket").argParser(socketPath).default("/run/podman/podman.sock"),
    )
    .addOption(
      flag("--rescan <duration>", "how often to read everything again, in case an event was missed")
        .argParser(rescanMs)
        .default(300_000, "5m"),
    );
}

export function dockerSocketFlag(): Option {
  return flag("--docker-socket <path>", "Docker's socket").argParser(socketPath).default("/var/run/docker.sock");
}

/** The flags with which the gate's scripts run `allocwatch gate`. */
export function gateFlags(flags: Pick<ProbeFlags, "nomadDataDir" | "nomadStateDir" | "dockerSocket">): string[] {
  const { nomadDataDir, nomadStateDir = join(nomadDataDir, "client"), dockerSocket } = flags;
  const paths = {
    "--nomad-data-dir": nomadDataDir,
    "--nomad-state-dir": nomadStateDir,
    "--docker-socket": dockerSocket,
  };
  return Object.entries(paths).flatMap(([name, path]) => [name, resolve(path)]);
}

export function probeOptions(flags: ProbeFlags, log: Logger): ObserverOptions {
  return {
    stateDir: flags.nomadStateDir ?? join(flags.nomadDataDir, "client"),
    dockerSocket: flags.dockerSocket,
    podmanSocket: flags.podmanSocket,
    rescanMs: flags.rescan,
    log,
  };
}

function socketPath(text: string): string {
  const path = text.replace(/^unix:\/\//, "");
  if (path === "" || path.includes("://")) {
    throw new InvalidArgumentError("Give the path of a Unix socket, such as /var/run/docker.sock.");
  }
  return path;
}

function rescanMs(text: string): number {
  const ms = durationMs(text);
  if (ms < 1_000 || ms > 86_400_000) throw new InvalidArgumentError("Give a duration from 1s to 24h.");
  return ms;
}
