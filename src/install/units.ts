import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import type { WantedFile } from "./files.ts";
import { type Running, readProcess } from "./processes.ts";
import type { Role } from "./settings.ts";

// The units are those of deploy/systemd, as they are. What depends on the machine goes into drop-ins.

export const UNITS: Record<Role, string> = {
  serve: "allocwatch.service",
  agent: "allocwatch-agent.service",
  dns: "allocwatch-dns.service",
};

const DIRECTORY = "/etc/systemd/system";

export interface UnitOptions {
  /** The words that run allocwatch. */
  program: string[];
  /** The variables that name a file which the unit's own user or sandbox could not read. */
  handedOver: string[];
  /** For an enforcing agent, the one place where it writes. */
  rulesDirectory: string | null;
  /** `serve --data-dir`. */
  dataDirectory: string | null;
}

export function unitPaths(role: Role): Record<"unit" | "link" | "dropIns" | "installed" | "enforce", string> {
  const unit = `${DIRECTORY}/${UNITS[role]}`;
  return {
    unit,
    link: `${DIRECTORY}/multi-user.target.wants/${UNITS[role]}`,
    dropIns: `${unit}.d`,
    installed: `${unit}.d/install.conf`,
    enforce: `${unit}.d/enforce.conf`,
  };
}

export function unitFiles(role: Role, options: UnitOptions): WantedFile[] {
  const { unit, link, installed, enforce } = unitPaths(role);
  const { rulesDirectory } = options;
  const enforcing = (directory: string): string =>
    shipped("enforce.conf")
      .replace(/^(#.*\n)+\n/, "")
      .replace(/-?\/opt\/nomad\/data\/allocwatch/g, (path) => word(path.startsWith("-") ? `-${directory}` : directory));
  return [
    { path: unit, content: shipped(UNITS[role]), mode: 0o644 },
    { path: installed, content: dropIn(role, options), mode: 0o644 },
    ...(rulesDirectory === null ? [] : [{ path: enforce, content: enforcing(rulesDirectory), mode: 0o644 }]),
    { path: link, link: unit },
  ];
}

function dropIn(role: Role, { program, handedOver, dataDirectory }: UnitOptions): string {
  const copies = `allocwatch-${role}`;
  const variables = handedOver.map((name) => `${name}=/run/${copies}/${name}`);
  // `LoadCredential` would do this, but needs systemd 247.
  const handOver = [
    "# Root copies these files at each start, into a directory that only the unit's user can enter.",
    `RuntimeDirectory=${copies}`,
    "RuntimeDirectoryMode=0700",
    ...handedOver.map((name) => `ExecStartPre=+cp -RL --no-preserve=mode \${${name}} /run/${copies}/${name}`),
  ];
  const lines = [
    "# Written by `allocwatch install`. Put changes of your own in another file of this directory.",
    "[Service]",
    ...(handedOver.length > 0 ? handOver : []),
    ...(dataDirectory === null ? [] : ["StateDirectory=", `StateDirectory=${word(dataDirectory)}`]),
    "ExecStart=",
    `ExecStart=${[...(variables.length > 0 ? ["env", ...variables] : []), ...program.map(word), role].join(" ")}`,
  ];
  return `${lines.join("\n")}\n`;
}

function shipped(name: string): string {
  return readFileSync(new URL(`../../deploy/systemd/${name}`, import.meta.url), "utf8");
}

function word(text: string): string {
  return /^[\w./@+-]+$/.test(text) ? text : JSON.stringify(text.replaceAll("%", "%%"));
}

export function unitProperty(unit: string, name: string): string {
  return execFileSync("systemctl", ["show", "--value", `--property=${name}`, unit], { encoding: "utf8" }).trim();
}

export function mainProcess(unit: string): Running | null {
  return readProcess(unitProperty(unit, "MainPID"));
}

export function recentLog(unit: string): string {
  const argv = ["--unit", unit, "--lines=8", "--output=cat", "--no-pager"];
  return execFileSync("journalctl", argv, { encoding: "utf8", stdio: "pipe" }).trimEnd();
}
