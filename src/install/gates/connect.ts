import { join } from "node:path";
import type { Machine } from "../machine.ts";
import type { NomadClient } from "../nomad-client.ts";
import { nomadBridge } from "./bridge.ts";
import { type Docker, docker } from "./docker.ts";
import { GATE_DIRECTORY, type NetworkMaker } from "./network-maker.ts";
import { ownNetworks } from "./networks.ts";
import { podman } from "./podman.ts";
import { refresh } from "./refresh.ts";

/** The programs on a machine that are to run the gate. */
export interface NetworkMakers {
  bridge: NetworkMaker;
  networks: NetworkMaker;
  docker: Docker | null;
  podman: NetworkMaker | null;
  /**
   * A running Nomad keeps the `cni_path` that it started with, but reads a network's plugins afresh. So the plugin is
   * also at this path, in a directory that Nomad searches both with the gate and without.
   */
  plugin: string;
}

/** It only reads, and throws if some settings cannot be read. */
export function findNetworkMakers(machine: Machine, nomad: NomadClient): NetworkMakers {
  const others = nomad.cniPath.filter((directory) => directory !== GATE_DIRECTORY);
  const directory = others.find((each) => machine.files.isDirectory(each)) ?? others[0] ?? "/opt/cni/bin";
  return {
    bridge: nomadBridge(machine, nomad),
    networks: ownNetworks(machine, nomad),
    docker: docker(machine),
    podman: podman(machine),
    plugin: join(directory, "allocwatch"),
  };
}

/** Makes each of them run the gate, whose scripts are in place. */
export function connectGate(machine: Machine, { bridge, networks, docker, podman, plugin }: NetworkMakers): void {
  for (const maker of [bridge, networks, docker, podman]) {
    if (maker === null) continue;
    const edits = maker.add();
    if (maker === networks && edits.length + maker.paths.length > 0) {
      const content = `#!/bin/sh\n# Written by \`allocwatch install\`.\nexec ${GATE_DIRECTORY}/allocwatch\n`;
      machine.put({ path: plugin, content, mode: 0o755 });
    }
    const edited = edits.filter((edit) => machine.edit(edit)).length > 0;
    if (edited || isBehind(machine, maker)) refresh(machine, maker, "runs the gate");
  }
}

/** Whether a restart is still due from an earlier run. A reload leaves no such trace. */
function isBehind({ files }: Machine, { running, verb, paths }: NetworkMaker): boolean {
  return verb === "restart" && running !== null && paths.some((path) => files.changedAt(path) > running.startedAt);
}
