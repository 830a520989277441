import { InvalidArgumentError, Option } from "commander";
import { fileToken, fixedToken, readSetting, type Token } from "../http/token.ts";
import { parseDurationMs } from "../input/duration.ts";
import { ConfigError } from "../util/errors.ts";

/** An option that can also be set by its variable: `--redis-prefix` by ALLOCWATCH_REDIS_PREFIX. */
export function flag(flags: string, description: string): Option {
  const option = new Option(flags, description);
  return option.env(`ALLOCWATCH_${option.name().replaceAll("-", "_").toUpperCase()}`);
}

export function serverNameFlag(name: string, description: string): Option {
  return flag(`${name} <name>`, description).argParser((text) => {
    // TLS takes no IP address for a name.
    if (/^(?![\d.]+$)[\w.-]{1,253}$/.test(text)) return text;
    throw new InvalidArgumentError("Give a host name, with no scheme or port.");
  });
}

/** A variable's value without the white space around it. An empty one counts as unset, as it does for Nomad. */
export function variable(name: string): string | undefined {
  return process.env[name]?.trim() || undefined;
}

export function booleanVariable(name: string): boolean | undefined {
  const value = variable(name);
  if (value === undefined) return undefined;
  if (/^(1|t|true|yes|on)$/i.test(value)) return true;
  if (/^(0|f|false|no|off)$/i.test(value)) return false;
  throw new ConfigError(`${name} is ${JSON.stringify(value)}: set it to true or false`);
}

/**
 * Commander takes any value of a switch's variable for "on", which would make ALLOCWATCH_NO_AUTH=false open the
 * listener. So the variables of these options are tidied, and dropped when they are empty or say "off".
 */
export function tidyVariables(options: readonly Option[]): void {
  for (const option of options) {
    const name = option.envVar;
    if (name === undefined) continue;
    const value = option.required || option.optional || booleanVariable(name) ? variable(name) : undefined;
    if (value === undefined) delete process.env[name];
    else process.env[name] = value;
  }
}

/** The token in a file, if one is named (by the setting `fileOrigin`), else the one in a variable. */
export function tokenFrom(file: string | undefined, fileOrigin: string, variableName: string): Token | undefined {
  if (file !== undefined) return fileToken(file, fileOrigin);
  const text = variable(variableName);
  return text === undefined ? undefined : fixedToken(text, variableName);
}

/** The text of a PEM file that the setting `origin` names. */
export function readPem(path: string | undefined, origin: string): string | undefined {
  if (path === undefined) return undefined;
  if (path.includes("-----BEGIN ")) throw new ConfigError(`${origin} must be the path of a PEM file, not its content`);
  // OpenSSL skips, without a word, a block that a template has indented or that follows a byte order mark.
  const lines = readSetting(path, origin).split(/[\r\n]+/);
  const text = `${lines.flatMap((line) => line.trim() || []).join("\n")}\n`;
  if (!text.includes("-----BEGIN ")) throw new ConfigError(`${origin} ${path} must be a PEM file (not DER or UTF-16)`);
  if (/ENCRYPTED PRIVATE KEY|^Proc-Type:.*ENCRYPTED/m.test(text)) {
    throw new ConfigError(`${origin} ${path} has a passphrase: remove it with \`openssl pkey\``);
  }
  return text;
}

/** The certificates in a PEM file. Node would take any text for a CA, and then trust nobody. */
export function readCertificates(path: string | undefined, origin: string): string | undefined {
  const blocks = readPem(path, origin)?.split(/(?=-----BEGIN )/);
  if (blocks === undefined) return undefined;
  const certificates = blocks.filter((block) => /^-----BEGIN [A-Z0-9 ]*CERTIFICATE-----/.test(block));
  if (certificates.length === 0)
    throw new ConfigError(`${origin} ${path} holds no certificate: give a PEM file that does`);
  // Loaded late, as are tls and zlib: together they would add a tenth to the time for which `ip` holds up a task.
  const { X509Certificate } = process.getBuiltinModule("node:crypto");
  try {
    return certificates.map((block) => new X509Certificate(block).toString()).join("");
  } catch {
    throw new ConfigError(`${origin} ${path} holds a damaged certificate: copy the file again`);
  }
}

export function durationMs(text: string): number {
  const ms = parseDurationMs(text);
  if (ms === null) throw new InvalidArgumentError("Give a duration with its unit, such as 30s or 24h.");
  return ms;
}

export function positiveInteger(text: string): number {
  if (!/^[1-9]\d{0,14}$/.test(text)) throw new InvalidArgumentError("Give a whole number above 0, in digits alone.");
  return Number(text);
}
