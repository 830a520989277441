import { createSecureContext } from "node:tls";
import { type Command, InvalidArgumentError } from "commander";
import type { ServerOptions } from "../http/server.ts";
import { ConfigError, describeError } from "../model/errors.ts";
import { flag, readPem, tokenFrom } from "./flags.ts";

interface Endpoint {
  host: string;
  port: number;
}

export interface ListenerFlags {
  listen: Endpoint;
  tokenFile?: string;
  tlsCert?: string;
  tlsKey?: string;
  tlsClientCa?: string;
  auth: boolean;
}

/** The flags that the service and the agent share: where to listen, and whom to let in. */
export function addListenerFlags(command: Command, defaultPort: number): Command {
  return command
    .addOption(
      flag("--listen <host:port>", "address to serve on")
        .argParser(parseListen)
        .default({ host: "127.0.0.1", port: defaultPort }, `127.0.0.1:${defaultPort}`),
    )
    .addOption(flag("--token-file <path>", "file with the bearer token to require, in place of ALLOCWATCH_TOKEN"))
    .addOption(flag("--tls-cert <path>", "serve HTTPS with this certificate"))
    .addOption(flag("--tls-key <path>", "the key of --tls-cert"))
    .addOption(flag("--tls-client-ca <path>", "require client certificates signed by this CA"))
    .addOption(flag("--no-auth", "allow listening beyond loopback with no token or client certificates"));
}

export function parseListen(text: string): Endpoint {
  const [, ipv6, name, port] = /^(?:https?:\/\/)?(?:\[([^\]]+)\]|([^:/[\]\s]*)):(\d{1,5})\/?$/.exec(text) ?? [];
  if (port === undefined || Number(port) > 65_535) {
    throw new InvalidArgumentError("Give HOST:PORT, such as 127.0.0.1:4656 or [::1]:4656.");
  }
  return { host: ipv6 ?? (name || "0.0.0.0"), port: Number(port) };
}

export function serverOptions(flags: ListenerFlags): ServerOptions {
  const token = tokenFrom(flags.tokenFile, "--token-file", "ALLOCWATCH_TOKEN");
  return { ...flags.listen, token, tls: serverTls(flags), auth: flags.auth };
}

function serverTls(flags: ListenerFlags): ServerOptions["tls"] {
  const cert = readPem(flags.tlsCert, "--tls-cert");
  const key = readPem(flags.tlsKey, "--tls-key");
  const clientCa = readPem(flags.tlsClientCa, "--tls-client-ca");
  if ((cert ?? key ?? clientCa) === undefined) return undefined;
  if (cert === undefined || key === undefined) throw new ConfigError("TLS needs both --tls-cert and --tls-key");
  try {
    createSecureContext({ cert, key });
  } catch (error) {
    throw new ConfigError(`--tls-cert and --tls-key must be a certificate and its key: ${describeError(error)}`);
  }
  return { cert, key, clientCa };
}
