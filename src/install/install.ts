import { once } from "node:events";
import { readFileSync, realpathSync } from "node:fs";
import { connect, createServer } from "node:net";
import { isSea } from "node:sea";
import { setTimeout as sleep } from "node:timers/promises";
import { gateScripts } from "../agent/enforce/gate/install.ts";
import { rulesPath } from "../agent/enforce/rules/saved-rules.ts";
import { ConfigError, describeError } from "../util/errors.ts";
import type { WantedFile } from "./files.ts";
import { connectGate, findNetworkMakers } from "./gates/connect.ts";
import { GATE_DIRECTORY } from "./gates/network-maker.ts";
import type { Machine } from "./machine.ts";
import type { NomadClient } from "./nomad-client.ts";
import { ROLES, type Role, type Settings, settingsFile } from "./settings.ts";
import { mainProcess, recentLog, UNITS, unitFiles, unitProperty } from "./units.ts";

export const EXECUTABLE = "/usr/local/bin/allocwatch";
/** The units cannot see these. */
const HIDDEN = /^\/(home|root|run\/user|tmp|var\/tmp)\//;
const STATE_ROOT = "/var/lib/";
const START_WITHIN_MS = 60_000;
const LOOK_EVERY_MS = 200;

export interface Installation {
  role: Role;
  /** The variables that are new, or have another value. */
  changed: Settings;
  /** The variables that name a file for the command to read, with their paths. */
  readFiles: Settings;
  listen: { host: string; port: number };
  /** `serve --data-dir`. */
  dataDirectory: string | undefined;
  /** For an enforcing agent. `gateFlags` tell the gate where to look. */
  enforcing: { nomad: NomadClient; rulesDirectory: string; gateFlags: string[] } | null;
}

export async function install(machine: Machine, installation: Installation): Promise<void> {
  const { role, changed, enforcing } = installation;
  const unit = UNITS[role];
  // First all that can be refused, so that a mistake changes nothing.
  const { program, copy } = programToRun(machine);
  const settings = settingsFile(machine.files, role, changed);
  const handedOver = [...installation.readFiles].filter(([, path]) => role !== "agent" || HIDDEN.test(path));
  const units = unitFiles(role, {
    program,
    handedOver: handedOver.map(([name]) => name),
    rulesDirectory: enforcing?.rulesDirectory ?? null,
    dataDirectory: stateDirectoryFor(installation.dataDirectory),
  });
  const makers = enforcing && findNetworkMakers(machine, enforcing.nomad);
  const running = machine.isLive ? mainProcess(unit) : null;
  if (machine.isLive && running === null) await requireFree(installation.listen);

  if (copy !== null && machine.put(copy)) noteOtherUnits(machine, role);
  // At once after the executable, since the scripts of another release may not fit it.
  const scripts =
    enforcing && gateScripts(GATE_DIRECTORY, enforcing.rulesDirectory, [...program, "gate", ...enforcing.gateFlags]);
  for (const script of scripts ?? []) machine.put(script);
  const before = machine.changes;
  machine.put(settings, [...changed.keys()].join(", "));
  for (const each of units) machine.put(each);

  // The times also show a file that was edited by hand, a renewed certificate, and an install that was broken off.
  const read = [...program, ...[settings, ...units].map(({ path }) => path), ...installation.readFiles.values()];
  const isOld = running === null || read.some((path) => machine.files.changedAt(path) > running.startedAt);
  const wouldChange = machine.changes > before || (copy !== null && !machine.files.isAsWanted(copy));
  if (machine.isLive && (isOld || wouldChange)) {
    machine.reloadUnits();
    machine.control(running === null ? "start" : "restart", unit);
    for (const [, path] of handedOver) {
      machine.notes.push(`${unit} gets a copy of ${path} when it starts. Run this again when that file changes.`);
    }
  }
  if (machine.isLive && !machine.isDryRun) {
    await until(unit, "it does not listen", () => answers(installation.listen));
    // On a node that has never had rules, the gate lets no task start.
    const hasRules = async (): Promise<boolean> =>
      !enforcing || machine.files.exists(rulesPath(enforcing.rulesDirectory));
    await until(unit, "it has had no rules from the service, so the gate is not in use yet", hasRules);
  }
  if (makers) connectGate(machine, makers);
}

/** The single executable is copied. The npm package is npm's to upgrade, so it runs from where it is. */
function programToRun(machine: Machine): { program: string[]; copy: WantedFile | null } {
  if (isSea()) {
    if (machine.files.isLink(EXECUTABLE)) {
      throw new ConfigError(`${EXECUTABLE} is a link, perhaps to the npm package: remove it first`);
    }
    return { program: [EXECUTABLE], copy: { path: EXECUTABLE, content: readFileSync(process.execPath), mode: 0o755 } };
  }
  const program = [process.execPath, realpathSync(process.argv[1] ?? "")];
  const hidden = program.find((path) => HIDDEN.test(path));
  const advice = "Build the executable with `npm run binary`, and install with build/allocwatch";
  if (!machine.isLive) machine.notes.push(`This is the npm package, so the image must have ${program.join(" and ")}.`);
  else if (hidden !== undefined) throw new ConfigError(`the unit could not see ${hidden}. ${advice}`);
  return { program, copy: null };
}

/** The service's user exists only while it runs, so systemd must own the directory for it. */
function stateDirectoryFor(path: string | undefined): string | null {
  if (path === undefined) return null;
  if (path.startsWith(STATE_ROOT)) return path.slice(STATE_ROOT.length);
  throw new ConfigError(`the unit can write only under ${STATE_ROOT}: give a --data-dir there, or none`);
}

function noteOtherUnits(machine: Machine, own: Role): void {
  for (const role of machine.isLive ? ROLES : []) {
    if (role === own || mainProcess(UNITS[role]) === null) continue;
    machine.notes.push(`${UNITS[role]} still runs the earlier executable. To upgrade it: allocwatch install ${role}`);
  }
}

async function requireFree({ host, port }: Installation["listen"]): Promise<void> {
  const server = createServer().listen(port, host);
  await once(server, "listening").catch((error: unknown) => {
    throw new ConfigError(`${describeError(error)}. Stop the program that listens there, or change --listen`);
  });
  await once(server.close(), "close");
}

function answers({ host, port }: Installation["listen"]): Promise<boolean> {
  const socket = connect(port, host);
  return once(socket, "connect")
    .then(
      () => true,
      () => false,
    )
    .finally(() => socket.destroy());
}

async function until(unit: string, failure: string, isSo: () => Promise<boolean>): Promise<void> {
  const deadline = performance.now() + START_WITHIN_MS;
  while (!(await isSo())) {
    if (unitProperty(unit, "SubState") !== "running" || performance.now() > deadline) {
      throw new Error(
        `${unit} is installed, but ${failure}. Mend that and run this again. Its log:\n${recentLog(unit)}`,
      );
    }
    await sleep(LOOK_EVERY_MS);
  }
}
