import { accessSync, constants, mkdirSync } from "node:fs";
import { type Command, Option } from "commander";
import type { Logger } from "pino";
import type { EnforcerOptions } from "../agent/enforce/enforcer.ts";
import { directoriesOf } from "../agent/enforce/rules/saved-rules.ts";
import { GUARD_TABLE } from "../agent/enforce/tables/guards.ts";
import { parseEndpoint } from "../http/endpoint.ts";
import { listTable } from "../nftables/listing.ts";
import { ConfigError, describeError } from "../util/errors.ts";
import { type AgentTokenFlags, agentToken } from "./agent-token.ts";
import { addAddressFlags, type ConnectionFlags, serviceOptions } from "./consume/connection.ts";
import { timerMs } from "./consume/time.ts";
import { EXIT, Exit } from "./exit.ts";
import { flag } from "./flags.ts";
import type { ProbeFlags } from "./probe-flags.ts";

export interface EnforceFlags extends ConnectionFlags, AgentTokenFlags {
  enforce?: true;
  removeRules?: true;
  recheck: number;
}

export function addEnforceFlags(command: Command): Command {
  command
    .addOption(flag("--enforce", "keep the firewall rules of network policy on this node"))
    // With no variable, so that no environment file can make every start of the agent do it.
    .addOption(new Option("--remove-rules", "remove all rules that --enforce made, and end. Stop that agent first"));
  return addAddressFlags(command, "with --enforce, the service; several replicas with commas").addOption(
    flag("--recheck <duration>", "how often to look in some namespaces for denials, and for changes by others")
      .argParser(timerMs)
      .default(5_000, "5s"),
  );
}

/** The agent shows the service the same token that it requires of its own callers. */
export function rulesSource(flags: EnforceFlags): EnforcerOptions["service"] {
  const addr = flags.addrFile === undefined ? (flags.addr ?? "") : flags.addr;
  const { address = [], rediscover, token, tls } = serviceOptions({ ...flags, addr });
  const endpoints = [address].flat().map((text) => parseEndpoint(text, "--addr", { port: 4656 }));
  if (endpoints.length === 0 && !rediscover && !flags.removeRules) {
    throw new ConfigError("--enforce gets its rules from the service: set ALLOCWATCH_ADDR or --addr");
  }
  return { endpoints, rediscover, token: agentToken(flags) ?? token, tls };
}

/** Also makes sure of what trying again could not mend: nft, the right to use it, and a place for the rules. */
export async function enforcerOptions(flags: EnforceFlags & ProbeFlags, log: Logger): Promise<EnforcerOptions> {
  const service = rulesSource(flags);
  await listTable(GUARD_TABLE).catch((error: unknown) => {
    throw new Exit(EXIT.failure, describeError(error));
  });
  const directories = directoriesOf(flags);
  try {
    mkdirSync(directories.own, { recursive: true, mode: 0o700 });
    accessSync(directories.own, constants.W_OK);
  } catch (error) {
    throw new ConfigError(`the rules are kept in ${directories.own}, which must be writable: ${describeError(error)}`);
  }
  return { service, directories, recheckMs: flags.recheck, log };
}
