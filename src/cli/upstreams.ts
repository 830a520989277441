import { readdirSync, statSync } from "node:fs";
import { join } from "node:path";
import type { ConnectionOptions } from "node:tls";
import type { SettingNames } from "../http/advice.ts";
import { parseEndpoint } from "../http/endpoint.ts";
import type { UpstreamOptions } from "../http/upstream.ts";
import { ConfigError, describeError } from "../util/errors.ts";
import { booleanVariable, readCertificates, readPem, tokenFrom, variable } from "./flags.ts";

// How to reach Nomad and Consul, from their own standard variables.

/** NOMAD_NAMESPACE is left out on purpose: inside a task it is set to the job's own, and we watch them all. */
export function nomadOptions(tokenFile: string | undefined): UpstreamOptions {
  const addresses = (variable("NOMAD_ADDR") ?? "http://127.0.0.1:4646").split(/[\s,]+/).filter(Boolean);
  const tls = standardTls("NOMAD", !booleanVariable("NOMAD_SKIP_VERIFY"));
  // An address without a scheme is HTTPS when there are certificates to use.
  const https = (address: string): boolean => !address.includes("://") && tls.secureContext !== undefined;
  return {
    endpoints: (addresses.length > 0 ? addresses : [""]).map((address) =>
      parseEndpoint(address, "NOMAD_ADDR", { port: 4646, https: https(address) }),
    ),
    token: tokenFrom(tokenFile, "--nomad-token-file", "NOMAD_TOKEN"),
    tokenHeader: "x-nomad-token",
    credentials: basicAuth("NOMAD_HTTP_AUTH"),
    tls,
    settings: standardNames("NOMAD", "NOMAD_ADDR", tokenFile === undefined ? "NOMAD_TOKEN" : "--nomad-token-file"),
  };
}

/** Undefined unless Consul's address is given. */
export function consulOptions(): (UpstreamOptions & { tenancy: Record<string, string | undefined> }) | undefined {
  const address = variable("CONSUL_HTTP_ADDR");
  if (address === undefined) return undefined;
  const tokenFile = variable("CONSUL_HTTP_TOKEN_FILE");
  return {
    endpoints: [
      parseEndpoint(address, "CONSUL_HTTP_ADDR", { port: 8500, https: booleanVariable("CONSUL_HTTP_SSL") === true }),
    ],
    token: tokenFrom(tokenFile, "CONSUL_HTTP_TOKEN_FILE", "CONSUL_HTTP_TOKEN"),
    tokenHeader: "x-consul-token",
    credentials: basicAuth("CONSUL_HTTP_AUTH"),
    tls: standardTls("CONSUL", booleanVariable("CONSUL_HTTP_SSL_VERIFY") ?? true),
    settings: standardNames("CONSUL", "CONSUL_HTTP_ADDR", tokenFile ? "CONSUL_HTTP_TOKEN_FILE" : "CONSUL_HTTP_TOKEN"),
    tenancy: { ns: variable("CONSUL_NAMESPACE"), partition: variable("CONSUL_PARTITION") },
  };
}

function standardNames(product: string, address: string, token: string): SettingNames {
  const [ca, cert, serverName] = [`${product}_CACERT`, `${product}_CLIENT_CERT`, `${product}_TLS_SERVER_NAME`];
  return { address, token, ca, cert, serverName };
}

function basicAuth(name: string): string | undefined {
  const value = variable(name);
  return value === undefined || value.includes(":") ? value : `${value}:`;
}

function standardTls(product: string, verify: boolean): ConnectionOptions {
  const setting = (suffix: string): Setting => [variable(`${product}_${suffix}`), `${product}_${suffix}`];
  const [caFile, caOrigin] = setting("CACERT");
  const ca = caFile === undefined ? filesIn(...setting("CAPATH")) : [[caFile, caOrigin] satisfies Setting];
  const servername = variable(`${product}_TLS_SERVER_NAME`);
  return {
    ...clientTls(ca, setting("CLIENT_CERT"), setting("CLIENT_KEY")),
    ...(servername && { servername }),
    rejectUnauthorized: verify,
  };
}

/** A path, if it is set, and the name of the setting that gives it. */
type Setting = [string | undefined, string];

function filesIn(directory: string | undefined, origin: string): Setting[] {
  if (directory === undefined) return [];
  try {
    const paths = readdirSync(directory, { recursive: true, encoding: "utf8" }).map((name) => join(directory, name));
    const files = paths.filter((path) => statSync(path).isFile());
    if (files.length === 0) throw new Error(`${directory} has no files`);
    return files.map((path) => [path, origin]);
  } catch (error) {
    throw new ConfigError(`${origin} must be a directory of PEM files: ${describeError(error)}`);
  }
}

/** The TLS options of a client that trusts these CAs and shows this certificate. Bad files are an error now, not later. */
export function clientTls(caFiles: Setting[], certFile: Setting, keyFile: Setting): ConnectionOptions {
  const ca = caFiles.flatMap((file) => readCertificates(...file) ?? []);
  const cert = readCertificates(...certFile);
  const key = readPem(...keyFile);
  if ((cert === undefined) !== (key === undefined)) throw new ConfigError(`set both ${certFile[1]} and ${keyFile[1]}`);
  if (ca.length === 0 && cert === undefined) return {};
  const { createSecureContext } = process.getBuiltinModule("node:tls");
  try {
    // Nomad and Consul trust an intermediate CA that is given without its root, as Vault's often is.
    const trust = ca.length > 0 && { ca, allowPartialTrustChain: true };
    return { secureContext: createSecureContext({ ...trust, cert, key }) };
  } catch (error) {
    throw new ConfigError(
      `${certFile[1]} and ${keyFile[1]} must be a certificate and its key: ${describeError(error)}`,
    );
  }
}
