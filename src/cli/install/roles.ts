import type { Command } from "commander";
import { checkListener } from "../../http/server.ts";
import type { Role, Settings } from "../../install/settings.ts";
import { type AgentFlags, agentCommand, agentListener } from "../agent.ts";
import { type DnsFlags, dnsCommand, feedOptions } from "../dns.ts";
import { rulesSource } from "../enforce-flags.ts";
import { tidyVariables } from "../flags.ts";
import { serveCommand } from "../serve/command.ts";
import { type ServeFlags, serveSettings } from "../serve/settings.ts";

// The commands that can be installed, and the variables that each reads.

export type RoleFlags = AgentFlags & DnsFlags & ServeFlags;

interface Installable {
  command(): Command;
  /** Its variables, besides those of its flags. */
  variables: string[];
  /** Throws if it could not start with these flags. */
  check(flags: RoleFlags): void;
}

const tlsOf = (product: string): string[] =>
  ["CACERT", "CAPATH", "CLIENT_CERT", "CLIENT_KEY"].map((suffix) => `${product}_${suffix}`);

/** Those of the variables without a flag that name a file. */
export const FILE_VARIABLES = [...tlsOf("NOMAD"), ...tlsOf("CONSUL"), "CONSUL_HTTP_TOKEN_FILE"];

export const INSTALLABLE: Record<Role, Installable> = {
  serve: {
    command: serveCommand,
    variables: [
      ...["ALLOCWATCH_TOKEN", "ALLOCWATCH_AGENT_TOKEN", "REDIS_URL"],
      ...["ADDR", "TOKEN", "REGION", "HTTP_AUTH", "TLS_SERVER_NAME", "SKIP_VERIFY"].map((name) => `NOMAD_${name}`),
      ...["ADDR", "TOKEN", "AUTH", "SSL", "SSL_VERIFY"].map((name) => `CONSUL_HTTP_${name}`),
      ...["CONSUL_TLS_SERVER_NAME", "CONSUL_NAMESPACE", "CONSUL_PARTITION"],
      ...FILE_VARIABLES,
    ],
    check: serveSettings,
  },
  agent: {
    command: agentCommand,
    variables: ["ALLOCWATCH_AGENT_TOKEN", "ALLOCWATCH_TOKEN"],
    check(flags) {
      checkListener(agentListener(flags));
      if (flags.enforce) rulesSource(flags);
    },
  },
  dns: { command: dnsCommand, variables: ["ALLOCWATCH_TOKEN", "NOMAD_TOKEN", "REDIS_URL"], check: feedOptions },
};

/** The flags that the command would have as a unit. It also makes these settings this process's own variables. */
export function adopt(role: Role, settings: Settings): RoleFlags {
  const command = INSTALLABLE[role].command().exitOverride();
  for (const name of [...INSTALLABLE[role].variables, ...command.options.flatMap(({ envVar }) => envVar ?? [])]) {
    delete process.env[name];
  }
  for (const [name, value] of settings) process.env[name] = value;
  tidyVariables(command.options);
  return command
    .action(() => {})
    .parse([], { from: "user" })
    .opts<RoleFlags>();
}
