import { copyFileSync, cpSync, mkdirSync, symlinkSync } from "node:fs";
import { join, resolve } from "node:path";
import type { Lab } from "./lab.ts";
import { run } from "./process.ts";
import { REPO } from "./programs.ts";

/** Compiles the source into the lab's directory, for what must run as it does when installed. Gives the program. */
export function build(lab: Lab) {
  const root = join(lab.directory, "build");
  mkdirSync(root, { recursive: true });
  copyFileSync(join(REPO, "package.json"), join(root, "package.json"));
  symlinkSync(join(REPO, "node_modules"), join(root, "node_modules"));
  return compile(lab, REPO, join(root, "dist"));
}

/** A command line that starts quickly. The tests have one already. */
export async function quickCommand(lab: Lab) {
  return [process.execPath, process.env.LAB_PROGRAM ?? (await build(lab))];
}

/** Builds an earlier commit from the repository's history, on today's packages. Gives its folder and its program. */
export async function buildCommit(lab: Lab, commit: string) {
  const root = join(lab.directory, commit);
  mkdirSync(root);
  await lab.host
    .run(["git", "-C", REPO, "archive", `--output=${root}.tar`, commit, "src", "package.json", "tsconfig.json"])
    .catch((cause) => {
      throw new Error(`Cannot read the commit ${commit}. In a shallow clone, run: git fetch --unshallow`, { cause });
    });
  await lab.host.run(["tar", "-xf", `${root}.tar`, "-C", root]);
  symlinkSync(join(REPO, "node_modules"), join(root, "node_modules"));
  return { root, program: await compile(lab, root, join(root, "dist")) };
}

async function compile(lab: Lab, project: string, dist: string) {
  await lab.host.run([join(REPO, "node_modules/.bin/tsc"), "--project", project, "--noCheck", "--outDir", dist]);
  cpSync(join(project, "src"), dist, { recursive: true, filter: (path) => !path.endsWith(".ts") });
  return join(dist, "cli/main.js");
}

/** This Node and its shared libraries, for a container whose image has neither. */
export async function nodeFiles() {
  const libraries = (await run(["ldd", process.execPath])).match(/\/\S+/g) ?? [];
  return [...new Set([process.execPath, ...libraries.map((path) => resolve(path))])];
}
