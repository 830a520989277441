import { join } from "node:path";
import type { FileEdit, Machine } from "../machine.ts";
import type { NomadClient } from "../nomad-client.ts";
import { GATE_DIRECTORY, type NetworkMaker } from "./network-maker.ts";

/** Nomad reads a directory in the order of the names. */
const OWN_FILE = "zz-allocwatch.hcl";
const OWN_HEADER = "# Written by `allocwatch install`. It overrides any cni_path in the other files.\n";

/** Nomad's `bridge` runs the gate if the gate's directory is first in `cni_path`. */
export function nomadBridge(machine: Machine, nomad: NomadClient): NetworkMaker {
  const set = nomad.find("client.cni_path");
  const others = nomad.cniPath.filter((directory) => directory !== GATE_DIRECTORY);
  const gated = JSON.stringify([GATE_DIRECTORY, ...others].join(":"));
  const splice = (place: NonNullable<typeof set>, from: number, text: string): FileEdit => ({
    path: place.file.path,
    content: place.file.text.slice(0, from) + text + place.file.text.slice(place.end),
  });

  function add(): FileEdit[] {
    if (nomad.cniPath[0] === GATE_DIRECTORY) return [];
    // A cni_path of the user's is changed where it is. A file of ours would hide each later change to it.
    if (set !== undefined) return [splice(set, set.start, gated)];
    const directory = nomad.sources.findLast((source) => machine.files.isDirectory(source) || !machine.isLive);
    if (directory !== undefined) {
      return [{ path: join(directory, OWN_FILE), content: `${OWN_HEADER}client {\n  cni_path = ${gated}\n}\n` }];
    }
    const block = nomad.find("client");
    if (block !== undefined) {
      const isJson = block.file.text.trimStart().startsWith("{");
      return [splice(block, block.end, isJson ? ` "cni_path": ${gated},` : `\n  cni_path = ${gated}\n`)];
    }
    machine.notes.push(
      `Nomad's settings have no \`client\` block. Add one with cni_path = ${gated}, and restart Nomad.`,
    );
    return [];
  }

  function remove(): FileEdit[] {
    if (set === undefined || !nomad.cniPath.includes(GATE_DIRECTORY)) return [];
    if (set.file.text.startsWith(OWN_HEADER)) return [{ path: set.file.path, content: null }];
    return [splice(set, set.start, JSON.stringify(others.join(":")))];
  }

  return { name: "Nomad", running: nomad.running, verb: "restart", paths: set ? [set.file.path] : [], add, remove };
}
