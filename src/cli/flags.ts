import { readFileSync } from "node:fs";
import { InvalidArgumentError, Option } from "commander";
import { fileToken, fixedToken, type Token } from "../http/token.ts";
import { parseDurationMs } from "../model/duration.ts";
import { ConfigError, describeError } from "../model/errors.ts";

/** An option that can also be set by its variable: `--redis-prefix` by ALLOCWATCH_REDIS_PREFIX. */
export function flag(flags: string, description: string): Option {
  const option = new Option(flags, description);
  return option.env(`ALLOCWATCH_${option.name().replaceAll("-", "_").toUpperCase()}`);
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
  let text: string;
  try {
    text = readFileSync(path, "utf8").trim();
  } catch (error) {
    throw new ConfigError(`${origin} cannot be read: ${describeError(error)}`);
  }
  if (!text.includes("-----BEGIN ")) throw new ConfigError(`${origin} ${path} must be a PEM file`);
  return `${text}\n`;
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
