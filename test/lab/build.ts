import { copyFileSync, cpSync, symlinkSync } from "node:fs";
import { join, resolve } from "node:path";
import type { Lab } from "./lab.ts";
import { run } from "./process.ts";
import { REPO } from "./programs.ts";

/** Compiles the source into the lab's directory, for what must run as it does when installed. Gives the program. */
export async function build(lab: Lab) {
  const root = join(lab.directory, "build");
  const dist = join(root, "dist");
  await lab.host.run([join(REPO, "node_modules/.bin/tsc"), "--project", REPO, "--noCheck", "--outDir", dist]);
  cpSync(join(REPO, "src"), dist, { recursive: true, filter: (path) => !path.endsWith(".ts") });
  copyFileSync(join(REPO, "package.json"), join(root, "package.json"));
  symlinkSync(join(REPO, "node_modules"), join(root, "node_modules"));
  return join(dist, "cli/main.js");
}

/** This Node and its shared libraries, for a container whose image has neither. */
export async function nodeFiles() {
  const libraries = (await run(["ldd", process.execPath])).match(/\/\S+/g) ?? [];
  return [...new Set([process.execPath, ...libraries.map((path) => resolve(path))])];
}
