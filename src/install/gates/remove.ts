import { setTimeout as sleep } from "node:timers/promises";
import { idleScripts } from "../../agent/enforce/gate/install.ts";
import type { WantedFile } from "../files.ts";
import type { FileEdit, Machine } from "../machine.ts";
import { NomadClient } from "../nomad-client.ts";
import { findNetworkMakers } from "./connect.ts";
import { DOCKER_RUNTIME, type Docker, docker, givesGate } from "./docker.ts";
import { GATE_DIRECTORY, type NetworkMaker } from "./network-maker.ts";
import { refresh } from "./refresh.ts";

const RELOAD_WITHIN_MS = 10_000;

/**
 * Takes the gate out of every program's settings, and deletes it. A script that a running allocation or container still
 * needs in order to stop is kept, but only hands on. Gives false then, and a later call finishes the work.
 */
export async function removeGate(machine: Machine, dockerSocket: string): Promise<boolean> {
  const { files } = machine;
  const isDockerFree = await freeDocker(machine, docker(machine), dockerSocket);
  const { plugin, ...makers } = findNetworkMakers(machine, new NomadClient(machine));
  const { bridge, networks, podman } = makers;

  const restorable = machine.manifest.restorable();
  if (!isDockerFree) for (const path of makers.docker?.paths ?? []) restorable.delete(path);
  const edits: FileEdit[] = [
    ...[...restorable].map(([path, content]) => ({ path, content })),
    // A file that someone has changed since the install keeps those changes.
    ...[bridge, networks, podman, isDockerFree ? makers.docker : null]
      .flatMap((maker) => maker?.remove() ?? [])
      .filter(({ path }) => !restorable.has(path)),
  ];
  const changed = edits.filter((edit) => machine.put(edit)).map(({ path }) => path);
  const hadGate = ({ paths }: NetworkMaker): boolean => paths.some((path) => changed.includes(path));

  // Nomad passes over a directory that is gone. But for each running allocation it remembers the list of plugins.
  const namesPlugin = hadGate(networks) || files.changedAt(plugin) > (bridge.running?.startedAt ?? 0);
  const isNomadFree = !namesPlugin || refresh(machine, bridge, "lets go of the gate");

  const idle = idleScripts();
  const kept: WantedFile[] = [];
  if (!isNomadFree) kept.push({ path: plugin, content: idle.plugin, mode: 0o755 });
  if (!isNomadFree || !isDockerFree) kept.push({ path: DOCKER_RUNTIME, content: idle.runtime, mode: 0o755 });
  const isKept = (path: string): boolean => kept.some((each) => `${each.path}/`.startsWith(`${path}/`));
  for (const path of [plugin, ...(kept.length > 0 ? files.list(GATE_DIRECTORY) : [GATE_DIRECTORY])]) {
    if (!isKept(path)) machine.put({ path, content: null });
  }
  for (const each of kept) machine.put(each);
  return kept.length === 0;
}

/** Has Docker give new containers another runtime. Gives whether it can do without the gate's altogether. */
async function freeDocker(machine: Machine, engine: Docker | null, socket: string): Promise<boolean> {
  if (engine === null) return true;
  const containers = engine.containersWithGate();
  const isDefault = engine.running !== null && (await givesGate(socket));
  if (isDefault || containers > 0) for (const edit of engine.stepAside()) machine.edit(edit);
  if (containers > 0)
    machine.notes.push(`${containers} of Docker's containers need the gate's runtime until they are removed.`);
  if (isDefault && !refresh(machine, engine, "lets go of the gate")) return false;

  const deadline = performance.now() + RELOAD_WITHIN_MS;
  while (isDefault && !machine.isDryRun && (await givesGate(socket))) {
    if (performance.now() > deadline) throw new Error(`Docker at ${socket} has not reloaded its settings`);
    await sleep(100);
  }
  return engine.containersWithGate() === 0;
}
