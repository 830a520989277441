import { Command } from "commander";
import type { ServiceOptions } from "../../client/service.ts";
import type { Token } from "../../http/token.ts";
import { Files } from "../../install/files.ts";
import { readSettings } from "../../install/settings.ts";
import type { Finding } from "../../model/finding.ts";
import { agentToken } from "../agent-token.ts";
import { addConnectionFlags, type ConnectionFlags, serviceOptions } from "../consume/connection.ts";
import { columns, jsonFlag, print, printJson } from "../consume/output.ts";
import { EXIT } from "../exit.ts";
import { addProbeFlags, type ProbeFlags } from "../probe-flags.ts";
import { addRedisFlags, type RedisFlags } from "../redis-flags.ts";
import { addSourceFlags, type SourceFlags, sourceSettings } from "../source-flags.ts";
import { checkAgentToken } from "./agent-token.ts";
import { checkEnforcement } from "./enforcement.ts";
import { finding } from "./finding.ts";
import { checkService } from "./service.ts";
import { askForSources, checkSources } from "./sources.ts";

type DoctorFlags = ConnectionFlags & SourceFlags & RedisFlags & ProbeFlags & { json?: true; local?: true };

const HELP = `
The service at --addr checks Nomad, Consul, Redis and the agents itself, with its own settings. With --local, or
before there is a service, they are checked from here, with the variables and flags that \`serve\` would get.
On a node that enforces network policy, run as root, it also checks the rules and the gate.
It only reads, and exits with 1 if a check fails.

Example:
  allocwatch doctor --addr http://allocwatch.example:4656`;

export function doctorCommand(): Command {
  const command = new Command("doctor")
    .description("check the service, and its Nomad, Consul, Redis and agents")
    .option("--local", "check the settings of this shell, in place of the service's")
    .addOption(jsonFlag());
  lookWhereTheAgentLooks();
  return addProbeFlags(addRedisFlags(addSourceFlags(addConnectionFlags(command))))
    .addHelpText("after", HELP)
    .action(doctor);
}

/** On a node, the installed agent's settings say where Nomad's data_dir and the container engines are. */
function lookWhereTheAgentLooks(): void {
  if (process.getuid?.() !== 0) return;
  const ofProbes = addProbeFlags(new Command()).options.map(({ envVar }) => envVar);
  for (const [name, value] of readSettings(new Files("/"), "agent")) {
    if (ofProbes.includes(name)) process.env[name] ??= value;
  }
}

async function sources(
  flags: DoctorFlags,
  service: ServiceOptions & { token: Token | undefined },
  signal: AbortSignal,
): Promise<Finding[]> {
  if (!flags.local) {
    const told = await askForSources(service, signal);
    if (told !== null) return told;
    if (isPointed(flags)) return [finding("sources", "skip", "needs the service, or --local")];
  }
  const here = finding("sources", "ok", "checked from here, with this shell's variables and flags");
  return [here, ...(await checkSources(sourceSettings(flags, service.token), signal))];
}

function isPointed({ addr, addrFile }: ConnectionFlags): boolean {
  return (addr ?? addrFile) !== undefined;
}

async function doctor(flags: DoctorFlags): Promise<void> {
  const service = serviceOptions(flags);
  const tokenOfAgents = agentToken(flags);
  const { signal } = new AbortController();
  const checks = await Promise.all([
    sources(flags, service, signal),
    checkAgentToken(service, tokenOfAgents, signal),
    checkService(service, { expected: isPointed(flags), hasAgentToken: tokenOfAgents !== undefined }, signal),
  ]);
  // This comes last: on a busy node it would use up the time that the service has to answer.
  const findings = [...checks.flat(), ...(await checkEnforcement(flags, signal))];
  const rows = findings.flatMap(({ result, check, detail, fix }) => [
    [result, check, detail],
    ...(fix === null ? [] : [["", "", `fix: ${fix}`]]),
  ]);
  await (flags.json ? printJson({ findings }) : print(columns(rows)));
  if (findings.some(({ result }) => result === "fail")) process.exitCode = EXIT.failure;
}
