import type { Command } from "commander";
import { Service, ServiceError, type ServiceOptions, UnauthorizedError } from "../../client/service.ts";
import { type Endpoint, parseEndpoint } from "../../http/endpoint.ts";
import type { OpenPool } from "../../http/pool.ts";
import { readSetting, type Token } from "../../http/token.ts";
import { ConfigError } from "../../util/errors.ts";
import { EXIT, Exit } from "../exit.ts";
import { flag, serverNameFlag, tokenFrom, variable } from "../flags.ts";
import { clientTls } from "../upstreams.ts";

export interface ConnectionFlags {
  addr?: string | undefined;
  addrFile?: string;
  tokenFile?: string;
  caCert?: string;
  clientCert?: string;
  clientKey?: string;
  tlsServerName?: string;
}

const DEFAULT_ADDRESS = "http://127.0.0.1:4656";

/** How to reach the service. The names differ from `serve`'s `--tls-*`, whose variables may be in the same environment. */
export function addConnectionFlags(command: Command): Command {
  return addAddressFlags(command, `the service; several replicas with commas (default: ${DEFAULT_ADDRESS})`).addOption(
    flag("--token-file <path>", "file with the service's token, in place of ALLOCWATCH_TOKEN"),
  );
}

/** The part that the agent has too. */
export function addAddressFlags(command: Command, addrDescription: string): Command {
  return command
    .addOption(flag("--addr <url>", addrDescription))
    .addOption(flag("--addr-file <path>", "without --addr, a file of the replicas' URLs, read again after a failure"))
    .addOption(flag("--ca-cert <path>", "CA of the service's certificate"))
    .addOption(flag("--client-cert <path>", "certificate to show to the service"))
    .addOption(flag("--client-key <path>", "the key of --client-cert"))
    .addOption(serverNameFlag("--tls-server-name", "the name in the service's certificate, if it is reached by IP"));
}

export function serviceOptions(flags: ConnectionFlags): ServiceOptions & { token: Token | undefined } {
  const tls = clientTls(
    [[flags.caCert, "--ca-cert"]],
    [flags.clientCert, "--client-cert"],
    [flags.clientKey, "--client-key"],
  );
  return {
    ...replicasOf(flags),
    token: tokenFrom(flags.tokenFile, "--token-file", "ALLOCWATCH_TOKEN"),
    nomadToken: variable("NOMAD_TOKEN"),
    tls: { ...tls, ...(flags.tlsServerName && { servername: flags.tlsServerName }) },
  };
}

function replicasOf({ addr, addrFile }: ConnectionFlags): Pick<ServiceOptions, "address" | "rediscover"> {
  if (addr !== undefined || addrFile === undefined) {
    return { address: addressesIn(addr ?? DEFAULT_ADDRESS, "--addr (ALLOCWATCH_ADDR)") };
  }
  const read = (): string[] => addressesIn(readSetting(addrFile, "--addr-file"), `a word in ${addrFile}`);
  const rediscover = (): Endpoint[] => {
    try {
      return read().map((text) => parseEndpoint(text, "--addr-file", { port: 4656 }));
    } catch {
      // While the file is missing or half written, the last addresses are kept.
      return [];
    }
  };
  return { address: read(), rediscover };
}

function addressesIn(text: string, origin: string): string[] {
  const addresses = text.split(/[\s,]+/).filter(Boolean);
  for (const each of addresses) parseEndpoint(each, origin, { port: 4656 });
  return addresses;
}

/** For a command that asks and ends. It needs no orderly shutdown, so its signal never aborts. */
export async function withService<T>(
  flags: ConnectionFlags,
  work: (service: Service, signal: AbortSignal) => Promise<T>,
  openPool?: OpenPool,
): Promise<T> {
  const service = new Service(serviceOptions(flags), openPool);
  try {
    return await work(service, new AbortController().signal).catch(exitFor);
  } finally {
    await service.close();
  }
}

/** Turns a failed call into the command's last words. */
export function exitFor(error: unknown): never {
  if (!(error instanceof ServiceError)) throw error;
  const { code, status, message } = error;
  if (error instanceof UnauthorizedError) throw new ConfigError(tokenAdvice(error));
  if (code === undefined) {
    const tls = message.includes("certificate");
    const hint = tls ? "Check --ca-cert and --client-cert." : "Is allocwatch serve at --addr (ALLOCWATCH_ADDR)?";
    throw new Exit(EXIT.failure, `${message}. ${hint}`);
  }
  if (code === "no_route") throw new ConfigError(`${message}: check the path in --addr (ALLOCWATCH_ADDR)`);
  if (status === 400 || status === 403) throw new ConfigError(message);
  if (status === 410 || code === "stale") throw new Exit(EXIT.unsure, `cannot tell: ${message}`);
  throw new Exit(status === 404 ? EXIT.none : EXIT.failure, message);
}

function tokenAdvice({ sent, acceptsNomadTokens, message }: UnauthorizedError): string {
  if (sent !== null)
    return `${message}. Check ${sent === "token" ? "ALLOCWATCH_TOKEN or --token-file" : "NOMAD_TOKEN"}`;
  return acceptsNomadTokens
    ? "the service wants a token: set NOMAD_TOKEN (in a task, with `identity { env = true }`) or ALLOCWATCH_TOKEN"
    : "the service wants its token: set ALLOCWATCH_TOKEN or --token-file";
}
