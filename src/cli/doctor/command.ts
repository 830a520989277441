import { Command } from "commander";
import { Upstream } from "../../http/upstream.ts";
import { agentToken } from "../agent-token.ts";
import { addConnectionFlags, type ConnectionFlags, serviceOptions } from "../consume/connection.ts";
import { columns, jsonFlag, print, printJson } from "../consume/output.ts";
import { EXIT } from "../exit.ts";
import { addProbeFlags, type ProbeFlags } from "../probe-flags.ts";
import { addRedisFlags, type RedisFlags, redisTarget } from "../redis-flags.ts";
import { addSourceFlags, agentOptions, type SourceFlags } from "../source-flags.ts";
import { consulOptions, nomadOptions } from "../upstreams.ts";
import { checkAgentToken } from "./agent-token.ts";
import { checkAgents } from "./agents.ts";
import { checkEnforcement } from "./enforcement.ts";
import { checkNomad } from "./nomad.ts";
import { checkConsul, checkRedis } from "./others.ts";
import { checkService } from "./service.ts";

const HELP = `
Run it with the environment and the flags of \`serve\`. It only reads. Exits with 1 if a check fails.
On a node that enforces network policy, run as root, it also checks the rules and the gate.

Example:
  NOMAD_ADDR=http://127.0.0.1:4646 allocwatch doctor --agent-url 'http://{address}:4657'`;

export function doctorCommand(): Command {
  const command = new Command("doctor")
    .description("check Nomad, its ACLs and stream, Consul, Redis, the agents and the service")
    .addOption(jsonFlag());
  return addProbeFlags(addRedisFlags(addSourceFlags(addConnectionFlags(command))))
    .addHelpText("after", HELP)
    .action(doctor);
}

async function doctor(
  flags: ConnectionFlags & SourceFlags & RedisFlags & ProbeFlags & { json?: true },
  command: Command,
): Promise<void> {
  const service = serviceOptions(flags);
  const consul = consulOptions();
  const redis = redisTarget(flags);
  const agents = agentOptions(flags, service.token);
  const tokenOfAgents = agentToken(flags);
  const expected = command.getOptionValueSource("addr") !== "default";
  const nomad = new Upstream("nomad", nomadOptions(flags.nomadTokenFile));
  const { signal } = new AbortController();

  const { findings: first, cluster } = await checkNomad(nomad, signal);
  const rest = await Promise.all([
    checkConsul(consul, cluster, signal),
    checkRedis(redis, flags.redisPrefix, cluster?.api.region, signal),
    checkAgents(agents, cluster, signal),
    checkAgentToken(service, tokenOfAgents, signal),
    checkService(service, { expected, hasAgentToken: tokenOfAgents !== undefined }, signal),
    checkEnforcement(flags, signal),
  ]);
  await nomad.close();

  const findings = [...first, ...rest.flat()];
  const rows = findings.flatMap(({ result, check, detail, fix }) => [
    [result, check, detail],
    ...(fix === null ? [] : [["", "", `fix: ${fix}`]]),
  ]);
  await (flags.json ? printJson({ findings }) : print(columns(rows)));
  if (findings.some(({ result }) => result === "fail")) process.exitCode = EXIT.failure;
}
