import { isIP } from "node:net";
import { createSecureContext } from "node:tls";
import { type Command, InvalidArgumentError } from "commander";
import type { ServerOptions } from "../http/server.ts";
import { ConfigError, describeError } from "../util/errors.ts";
import { flag, readCertificates, readPem, tokenFrom } from "./flags.ts";

interface ListenAddress {
  host: string;
  port: number;
}

export interface ListenerFlags {
  listen: ListenAddress;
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

export function parseListen(text: string): ListenAddress {
  const [, ipv6, name = "", port] = /^(?:https?:\/\/)?(?:\[(.+)\]|([\w.-]*)):(\d{1,5})\/?$/i.exec(text.trim()) ?? [];
  // The resolver would read `0` and `127.1` as addresses.
  const isHost = ipv6 === undefined ? !/^[\d.]+$/.test(name) || isIP(name) === 4 : isIP(ipv6) === 6;
  if (port === undefined || Number(port) > 65_535 || !isHost) {
    throw new InvalidArgumentError("Give HOST:PORT, such as 127.0.0.1:4656 or [::1]:4656.");
  }
  // Whether the listener is open must not depend on what a resolver says of `localhost`.
  const host = ipv6 ?? (name.toLowerCase() === "localhost" ? "127.0.0.1" : name || "0.0.0.0");
  return { host, port: Number(port) };
}

export function serverOptions(flags: ListenerFlags): ServerOptions {
  const token = tokenFrom(flags.tokenFile, "--token-file", "ALLOCWATCH_TOKEN");
  return { ...flags.listen, token, tls: serverTls(flags), auth: flags.auth };
}

function serverTls(flags: ListenerFlags): ServerOptions["tls"] {
  const cert = readCertificates(flags.tlsCert, "--tls-cert");
  const key = readPem(flags.tlsKey, "--tls-key");
  const clientCa = readCertificates(flags.tlsClientCa, "--tls-client-ca");
  if ((cert ?? key ?? clientCa) === undefined) return undefined;
  if (cert === undefined || key === undefined) throw new ConfigError("TLS needs both --tls-cert and --tls-key");
  try {
    createSecureContext({ cert, key });
  } catch (error) {
    throw new ConfigError(`--tls-cert and --tls-key must be a certificate and its key: ${describeError(error)}`);
  }
  return { cert, key, clientCa };
}
