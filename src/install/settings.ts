import { ConfigError } from "../util/errors.ts";
import type { Files, WantedFile } from "./files.ts";

// Each unit's settings are the variables of its command, in a file that systemd reads and only root may.

export const ROLES = ["serve", "agent", "dns"] as const;
export type Role = (typeof ROLES)[number];
export type Settings = Map<string, string>;

export const SETTINGS_DIRECTORY = "/etc/allocwatch";
const ASSIGNMENT = /^\s*(\w+)\s*=\s*(.*?)\s*$/;

export function settingsPath(role: Role): string {
  return `${SETTINGS_DIRECTORY}/${role}.env`;
}

export function readSettings(files: Files, role: Role): Settings {
  return new Map(
    linesOf(files, role).flatMap((line): [string, string][] => {
      const [, name, text = ""] = ASSIGNMENT.exec(line) ?? [];
      return name === undefined ? [] : [[name, unquoted(text)]];
    }),
  );
}

/** The file with these variables changed. Its other lines, comments too, stay as they are. */
export function settingsFile(files: Files, role: Role, changed: Settings): WantedFile {
  const kept = linesOf(files, role).filter((line) => !changed.has(ASSIGNMENT.exec(line)?.[1] ?? ""));
  const added = [...changed].map(([name, value]) => {
    if (/\p{Cc}/u.test(value)) throw new ConfigError(`${name} must be one line`);
    return `${name}=${/^[\w.,:/@=+*{}-]*$/.test(value) ? value : `"${value.replace(/["\\`$]/g, "\\$&")}"`}`;
  });
  return { path: settingsPath(role), content: [...kept, ...added].map((line) => `${line}\n`).join(""), mode: 0o600 };
}

function linesOf(files: Files, role: Role): string[] {
  const text = files.read(settingsPath(role))?.trim();
  return text ? text.split(/\r?\n/) : [];
}

/** By systemd's rules, which differ from those of Node's `parseEnv` for `#` and the backslash. */
function unquoted(text: string): string {
  if (/^'.*'$/.test(text)) return text.slice(1, -1);
  return /^".*"$/.test(text) ? text.slice(1, -1).replace(/\\(["\\`$])/g, "$1") : text.replace(/\\(.)/g, "$1");
}
