import type { Command } from "commander";
import type { RedisTarget } from "../feed/redis/url.ts";
import type { Token } from "../http/token.ts";
import type { UpstreamOptions } from "../http/upstream.ts";
import { type AgentOptions, agentEndpoint } from "../sources/agents/source.ts";
import { ConfigError } from "../util/errors.ts";
import { type AgentTokenFlags, agentToken, agentTokenFlag } from "./agent-token.ts";
import { flag, serverNameFlag } from "./flags.ts";
import { type RedisFlags, redisTarget } from "./redis-flags.ts";
import { clientTls, consulOptions, nomadOptions } from "./upstreams.ts";

export interface SourceFlags extends AgentTokenFlags {
  nomadTokenFile?: string;
  agentUrl?: string;
  agentCaCert?: string;
  agentClientCert?: string;
  agentClientKey?: string;
  agentTlsServerName?: string;
}

/** The flags for what the service connects to, beyond the standard variables of Nomad and Consul. */
export function addSourceFlags(command: Command): Command {
  return command
    .addOption(flag("--nomad-token-file <path>", "file with Nomad's token, in place of NOMAD_TOKEN"))
    .addOption(flag("--agent-url <template>", "where each node's agent is, with {address}, {name} or {id} of the node"))
    .addOption(agentTokenFlag())
    .addOption(flag("--agent-ca-cert <path>", "CA of the agents' certificates"))
    .addOption(flag("--agent-client-cert <path>", "certificate to show to the agents"))
    .addOption(flag("--agent-client-key <path>", "the key of --agent-client-cert"))
    .addOption(
      serverNameFlag("--agent-tls-server-name", "the name in the agents' certificates, if it is not the host's"),
    );
}

/** How to reach all that the service reads or writes. */
export interface SourceSettings {
  nomad: UpstreamOptions;
  consul: ReturnType<typeof consulOptions>;
  redis: RedisTarget | undefined;
  redisPrefix: string;
  agents: AgentOptions | undefined;
}

export function sourceSettings(flags: SourceFlags & RedisFlags, ownToken: Token | undefined): SourceSettings {
  return {
    nomad: nomadOptions(flags.nomadTokenFile),
    consul: consulOptions(),
    redis: redisTarget(flags),
    redisPrefix: flags.redisPrefix,
    agents: agentOptions(flags, ownToken),
  };
}

function agentOptions(flags: SourceFlags, ownToken: Token | undefined): AgentOptions | undefined {
  const urlTemplate = flags.agentUrl;
  if (urlTemplate === undefined) return undefined;
  const { origin } = agentEndpoint(urlTemplate, { id: "id", name: "name", address: "127.0.0.1", datacenter: "" });
  if ((flags.agentCaCert ?? flags.agentClientCert) !== undefined && !origin.startsWith("https:")) {
    throw new ConfigError("certificates for the agents are given, but --agent-url is not TLS: begin it with https://");
  }
  const tls = clientTls(
    [[flags.agentCaCert, "--agent-ca-cert"]],
    [flags.agentClientCert, "--agent-client-cert"],
    [flags.agentClientKey, "--agent-client-key"],
  );
  return {
    urlTemplate,
    token: agentToken(flags) ?? ownToken,
    tls: { ...tls, ...(flags.agentTlsServerName && { servername: flags.agentTlsServerName }) },
    settings: {
      address: "--agent-url",
      token: "the agents' token",
      ca: "--agent-ca-cert",
      cert: "--agent-client-cert",
      serverName: "--agent-tls-server-name",
    },
  };
}
