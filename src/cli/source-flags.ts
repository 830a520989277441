import { type Command, InvalidArgumentError } from "commander";
import { DEFAULT_PREFIX } from "../feed/redis/keys.ts";
import { parseRedisUrl, type RedisTarget } from "../feed/redis/url.ts";
import type { Token } from "../http/token.ts";
import { ConfigError } from "../model/errors.ts";
import { type AgentOptions, agentEndpoint } from "../sources/agents/source.ts";
import { flag, tokenFrom, variable } from "./flags.ts";
import { clientTls } from "./upstreams.ts";

export interface SourceFlags {
  nomadTokenFile?: string;
  agentUrl?: string;
  agentTokenFile?: string;
  agentCaCert?: string;
  agentClientCert?: string;
  agentClientKey?: string;
  redisPrefix: string;
  redisCaCert?: string;
  redisClientCert?: string;
  redisClientKey?: string;
}

/** The flags for what the service connects to, beyond the standard variables of Nomad and Consul, and REDIS_URL. */
export function addSourceFlags(command: Command): Command {
  return command
    .addOption(flag("--nomad-token-file <path>", "file with Nomad's token, in place of NOMAD_TOKEN"))
    .addOption(flag("--agent-url <template>", "where each node's agent is, with {address}, {name} or {id} of the node"))
    .addOption(
      flag("--agent-token-file <path>", "file with the agents' token; else ALLOCWATCH_AGENT_TOKEN, else our own"),
    )
    .addOption(flag("--agent-ca-cert <path>", "CA of the agents' certificates"))
    .addOption(flag("--agent-client-cert <path>", "certificate to show to the agents"))
    .addOption(flag("--agent-client-key <path>", "the key of --agent-client-cert"))
    .addOption(
      flag("--redis-prefix <name>", "prefix of the keys and the channel")
        .argParser(parsePrefix)
        .default(DEFAULT_PREFIX),
    )
    .addOption(flag("--redis-ca-cert <path>", "CA of Redis's certificate, for rediss://"))
    .addOption(flag("--redis-client-cert <path>", "certificate to show to Redis"))
    .addOption(flag("--redis-client-key <path>", "the key of --redis-client-cert"));
}

function parsePrefix(text: string): string {
  if (!/^[\w.:/-]{1,128}$/.test(text)) throw new InvalidArgumentError("Use letters, digits and _ . : / - alone.");
  return text;
}

export function agentOptions(flags: SourceFlags, ownToken: Token | undefined): AgentOptions | undefined {
  const urlTemplate = flags.agentUrl;
  if (urlTemplate === undefined) return undefined;
  const { origin } = agentEndpoint(urlTemplate, { id: "id", name: "name", address: "127.0.0.1", datacenter: "" });
  if ((flags.agentCaCert ?? flags.agentClientCert) !== undefined && !origin.startsWith("https:")) {
    throw new ConfigError("certificates for the agents are given, but --agent-url is not TLS: begin it with https://");
  }
  return {
    urlTemplate,
    token: tokenFrom(flags.agentTokenFile, "--agent-token-file", "ALLOCWATCH_AGENT_TOKEN") ?? ownToken,
    tls: clientTls(
      [[flags.agentCaCert, "--agent-ca-cert"]],
      [flags.agentClientCert, "--agent-client-cert"],
      [flags.agentClientKey, "--agent-client-key"],
    ),
    settings: {
      address: "--agent-url",
      token: "the agents' token",
      ca: "--agent-ca-cert",
      cert: "--agent-client-cert",
    },
  };
}

export function redisTarget(flags: SourceFlags): RedisTarget | undefined {
  const url = variable("REDIS_URL");
  if (url === undefined) return undefined;
  const tls = clientTls(
    [[flags.redisCaCert, "--redis-ca-cert"]],
    [flags.redisClientCert, "--redis-client-cert"],
    [flags.redisClientKey, "--redis-client-key"],
  );
  const target = parseRedisUrl(url, tls);
  if (tls.secureContext !== undefined && target.tls === undefined) {
    throw new ConfigError("certificates for Redis are given, but REDIS_URL is not TLS: begin it with rediss");
  }
  return target;
}
