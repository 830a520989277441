import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { TSX } from "../lab/allocwatch.ts";
import type { Lab } from "../lab/lab.ts";
import type { Machine } from "../lab/machine.ts";
import { REPO } from "../lab/programs.ts";

/** Builds the single executable into the lab's directory. */
export async function buildExecutable(lab: Lab) {
  const directory = join(lab.directory, "executable");
  await lab.host.run([...TSX, join(REPO, "src/binary/build.ts"), directory]);
  const [sha256] = readFileSync(join(directory, "allocwatch.sha256"), "utf8").split(" ");
  return { directory, path: join(directory, "allocwatch"), sha256 };
}

/** Covers Node and all of the checkout's code, in this machine's own mounts. */
export async function hideNodeAndCheckout(machine: Machine) {
  if (!machine.isolated) throw new Error("Only a machine with its own mounts can hide files");
  for (const path of ["src", "dist", "node_modules"].map((name) => join(REPO, name)).filter(existsSync)) {
    await machine.run(["mount", "-n", "-t", "tmpfs", "tmpfs", path]);
  }
  for (const path of [process.execPath, join(REPO, "package.json")]) {
    await machine.run(["mount", "-n", "--bind", "/dev/null", path]);
  }
}
