import { setFlagsFromString } from "node:v8";
import { Command } from "commander";
import { Observer } from "../agent/observer.ts";
import { addAgentRoutes } from "../agent/routes.ts";
import { createServer, listen, type ServerOptions } from "../http/server.ts";
import { together } from "../loop/together.ts";
import { type AgentTokenFlags, agentToken, agentTokenFlag } from "./agent-token.ts";
import { addEnforceFlags, type EnforceFlags, enforcerOptions } from "./enforce-flags.ts";
import { EXIT, Exit } from "./exit.ts";
import { addListenerFlags, type ListenerFlags, serverOptions } from "./listener.ts";
import { addLogFlags, createLogger, type LogFlags } from "./logging.ts";
import { addProbeFlags, type ProbeFlags, probeOptions } from "./probe-flags.ts";
import { shutdownSignal } from "./shutdown.ts";

export type AgentFlags = ProbeFlags & AgentTokenFlags & EnforceFlags & ListenerFlags & LogFlags;

export function agentCommand(): Command {
  const command = new Command("agent").description(
    "serve the addresses that only this Nomad node can see, and enforce network policy on it",
  );
  addListenerFlags(addProbeFlags(command), 4657).addOption(agentTokenFlag());
  return addLogFlags(addEnforceFlags(command)).action((flags: AgentFlags) =>
    flags.removeRules ? removeRules(flags) : runAgent(flags),
  );
}

export function agentListener(flags: AgentFlags): ServerOptions {
  const listener = serverOptions(flags);
  return { ...listener, token: agentToken(flags) ?? listener.token };
}

async function runAgent(flags: AgentFlags): Promise<void> {
  // It runs on every node and is mostly idle. Left alone, V8 keeps 30 MB more after each burst of work.
  setFlagsFromString("--optimize-for-size");
  const log = createLogger(flags);
  const options = agentListener(flags);
  const app = createServer(options, log);
  const observer = new Observer(probeOptions(flags, log));
  // Loaded only when asked for: an HTTP client would cost every other agent its memory.
  const enforcer =
    flags.enforce &&
    new (await import("../agent/enforce/enforcer.ts")).Enforcer(observer, await enforcerOptions(flags, log));
  await together(shutdownSignal(), [
    (signal) => {
      addAgentRoutes(app, observer.report, signal);
      return listen(app, options, log, signal);
    },
    (signal) => observer.run(signal),
    ...(enforcer ? [(signal: AbortSignal) => enforcer.run(signal)] : []),
  ]);
}

export async function removeRules(flags: AgentFlags): Promise<void> {
  const log = createLogger(flags);
  const { switchOff } = await import("../agent/enforce/switch-off.ts");
  const problems = await switchOff(probeOptions(flags, log), await enforcerOptions(flags, log), shutdownSignal());
  if (problems.length > 0) throw new Exit(EXIT.failure, `rules may be left: ${problems.join("; ")}`);
}
