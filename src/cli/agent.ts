import { join } from "node:path";
import { setFlagsFromString } from "node:v8";
import { Command, InvalidArgumentError } from "commander";
import { Board } from "../agent/board.ts";
import { observe } from "../agent/observer.ts";
import { addAgentRoutes } from "../agent/routes.ts";
import { createServer, listen } from "../http/server.ts";
import { together } from "../loop/together.ts";
import { durationMs, flag } from "./flags.ts";
import { addListenerFlags, type ListenerFlags, serverOptions } from "./listener.ts";
import { addLogFlags, createLogger, type LogFlags } from "./logging.ts";
import { shutdownSignal } from "./shutdown.ts";

interface AgentFlags extends ListenerFlags, LogFlags {
  nomadDataDir: string;
  nomadStateDir?: string;
  dockerSocket: string;
  podmanSocket: string;
  rescan: number;
}

export function agentCommand(): Command {
  const command = new Command("agent")
    .description("serve the addresses that only this Nomad node can see")
    .addOption(flag("--nomad-data-dir <dir>", "the Nomad client's data_dir").default("/opt/nomad/data"))
    .addOption(flag("--nomad-state-dir <dir>", "the Nomad client's state_dir, where it sets one"))
    .addOption(flag("--docker-socket <path>", "Docker's socket").argParser(socketPath).default("/var/run/docker.sock"))
    .addOption(
      flag("--podman-socket <path>", "Podman's socket").argParser(socketPath).default("/run/podman/podman.sock"),
    )
    .addOption(
      flag("--rescan <duration>", "how often to read everything again, in case an event was missed")
        .argParser(rescanMs)
        .default(300_000, "5m"),
    );
  return addLogFlags(addListenerFlags(command, 4657)).action(runAgent);
}

async function runAgent(flags: AgentFlags): Promise<void> {
  // It runs on every node and is mostly idle. Left alone, V8 keeps 30 MB more after each burst of work.
  setFlagsFromString("--optimize-for-size");
  const log = createLogger(flags);
  const options = serverOptions(flags);
  const app = createServer(options, log);
  const board = new Board();
  const probes = {
    stateDir: flags.nomadStateDir ?? join(flags.nomadDataDir, "client"),
    dockerSocket: flags.dockerSocket,
    podmanSocket: flags.podmanSocket,
    rescanMs: flags.rescan,
    log,
  };
  await together(shutdownSignal(), [
    (signal) => {
      addAgentRoutes(app, board, signal);
      return listen(app, options, log, signal);
    },
    (signal) => observe(probes, (report) => board.publish(report), signal),
  ]);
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
