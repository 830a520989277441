import { GATE_DIRECTORY } from "./gates/network-maker.ts";
import { removeGate } from "./gates/remove.ts";
import { EXECUTABLE } from "./install.ts";
import type { Machine } from "./machine.ts";
import { MANIFEST_PATH } from "./manifest.ts";
import { ROLES, type Role, readSettings, settingsPath } from "./settings.ts";
import { UNITS, unitPaths, unitProperty } from "./units.ts";

/** What the agent's settings say. */
export interface InstalledAgent {
  rulesDirectory: string;
  dockerSocket: string;
  /** Takes its tables out of the kernel. Throws if any may be left. */
  removeRules(): Promise<void>;
}

export async function uninstall(machine: Machine, roles: readonly Role[], agent: InstalledAgent): Promise<void> {
  const { files, manifest } = machine;
  const installed = ROLES.filter((role) =>
    [unitPaths(role).unit, settingsPath(role)].some((path) => files.exists(path)),
  );
  const remove = (path: string): void => void machine.put({ path, content: null });
  const removeIfMade = (path: string): void => {
    if (manifest.made.includes(path)) remove(path);
    else if (files.exists(path)) machine.notes.push(`${path} stays, since \`allocwatch install\` did not make it.`);
  };
  let isFinished = true;

  // The agent goes first. It tells the service, which may be on this machine, that its node no longer enforces.
  for (const role of ["agent", "dns", "serve"] as const) {
    if (!roles.includes(role) || !installed.includes(role)) continue;
    const [unit, paths] = [UNITS[role], unitPaths(role)];
    if (machine.isLive && unitProperty(unit, "ActiveState") !== "inactive") machine.control("stop", unit);
    // An agent that has ever enforced may have left rules, whatever its settings are now.
    const hasEnforced = role === "agent" && files.exists(agent.rulesDirectory);
    if (hasEnforced && machine.isLive) await machine.carryOut("remove", "its rules from the kernel", agent.removeRules);
    const isFree = role !== "agent" || !files.exists(GATE_DIRECTORY) || (await removeGate(machine, agent.dockerSocket));
    if (hasEnforced) remove(agent.rulesDirectory);
    noteWhatRemains(machine, role, hasEnforced);
    for (const path of [paths.link, paths.installed, paths.enforce, paths.unit]) remove(path);
    if (isFree) removeIfMade(settingsPath(role));
    else isFinished = false;
  }
  machine.reloadUnits();
  const isLast = isFinished && installed.every((role) => roles.includes(role));
  if (isLast) removeIfMade(EXECUTABLE);
  if (!isFinished)
    machine.notes.push("What is left of the gate does nothing. To remove it after that, run this again.");
  if (machine.isDryRun) return;

  if (isLast) files.put({ path: MANIFEST_PATH, content: null });
  const deepestFirst = manifest.made.toSorted((a, b) => b.length - a.length);
  for (const path of deepestFirst) {
    if (files.isDirectory(path) && files.list(path).length === 0) files.put({ path, content: null });
  }
}

function noteWhatRemains({ files, notes }: Machine, role: Role, wasEnforcing: boolean): void {
  const policies = "In Nomad, the policies remain as Variables under allocwatch/policies/";
  if (role === "agent" && wasEnforcing) {
    notes.push(`${policies}. They no longer govern this node's allocations, nor admit them as peers elsewhere.`);
  }
  if (role !== "serve") return;
  const settings = readSettings(files, role);
  const prefix = settings.get("ALLOCWATCH_REDIS_PREFIX") ?? "allocwatch";
  const history = settings.get("ALLOCWATCH_DATA_DIR") ?? "/var/lib/allocwatch-history";
  notes.push(
    `${policies}, and so do the service's token and ACL policy. Enforcing agents keep their last rules.`,
    settings.has("REDIS_URL")
      ? `In Redis, the feed and its history remain under the keys {${prefix}}:*.`
      : `Nothing is in Redis. The history remains in ${history}.`,
  );
}
