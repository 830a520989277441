import { readFileSync } from "node:fs";
import { ConfigError, describeError } from "../util/errors.ts";

/** Gives the token that holds now. */
export type Token = () => string;

const REREAD_MS = 1_000;

/** `origin` names the setting in errors; the token itself is never shown. */
export function fixedToken(text: string, origin: string): Token {
  const token = text.trim(); // This also drops a byte order mark.
  if (token === "") throw new ConfigError(`${origin} is empty: put the token in it`);
  if (!/^[\x21-\x7e]+$/.test(token)) {
    throw new ConfigError(`${origin} must hold the token alone: one word of printable ASCII (not UTF-16)`);
  }
  return () => token;
}

/** Follows a file as it is rotated. While it is missing or half written, the last good token stands. */
export function fileToken(path: string, origin: string): Token {
  const read = (): Token => fixedToken(readSetting(path, origin), `${origin} ${path}`);
  let token = read();
  let readAt = performance.now();
  return () => {
    if (performance.now() - readAt >= REREAD_MS) {
      readAt = performance.now();
      try {
        token = read();
      } catch {
        // The next call after the pause tries again.
      }
    }
    return token();
  };
}

/** The text of a file that the setting `origin` names. */
export function readSetting(path: string, origin: string): string {
  try {
    return readFileSync(path, "utf8");
  } catch (error) {
    throw new ConfigError(`${origin} must name a readable file: ${describeError(error)}`);
  }
}
