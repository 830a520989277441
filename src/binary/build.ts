// npm run binary [-- DIRECTORY]: writes allocwatch and allocwatch.sha256, into build/ unless told otherwise.
// The executable is a copy of the Node that runs this, with our code and files added to it.
import { execFileSync } from "node:child_process";
import { createHash } from "node:crypto";
import * as fs from "node:fs";
import { createRequire } from "node:module";
import { dirname, join, resolve } from "node:path";
import { setFlagsFromString } from "node:v8";
import { Script } from "node:vm";
import { bundleProgram, bundleStart, ROOT } from "./bundle.ts";
import { programFor, QUICK_COMMANDS } from "./programs.ts";

/** The mark in Node's own file that postject flips, to tell Node that it has a program inside. */
const FUSE = "NODE_SEA_FUSE_fce680ab2cc467b6e072b8b5df1996b2";

/** Every file that the code may read beside itself, by its path in the repository. */
function shippedFiles(): Record<string, string> {
  const paths = ["src", "deploy/systemd"].flatMap((top) =>
    fs.readdirSync(join(ROOT, top), { recursive: true, encoding: "utf8" }).map((path) => `${top}/${path}`),
  );
  const names = ["package.json", ...paths.filter((path) => !path.endsWith(".ts"))];
  const files = names.filter((name) => fs.statSync(join(ROOT, name)).isFile());
  return Object.fromEntries(files.map((name) => [name, join(ROOT, name)]));
}

/** V8's compiled form of a program. It normally leaves each function until its first call; `whole` compiles them all. */
function compiled(source: string, filename: string, whole: boolean): Buffer {
  if (whole) setFlagsFromString("--no-lazy");
  const script = new Script(source, { filename });
  // V8 takes the result only if it was saved under the same flags as it is read.
  setFlagsFromString("--lazy");
  return script.createCachedData();
}

/** Writes, in `work`, what Node takes a program from: the first script, and the assets that it can ask for. */
async function writeBlob(work: string): Promise<string> {
  const write = (name: string, content: string | Buffer): string => {
    fs.writeFileSync(join(work, name), content);
    return join(work, name);
  };
  const assets = shippedFiles();
  for (const command of [undefined, ...QUICK_COMMANDS]) {
    const name = programFor(command);
    const source = await bundleProgram(command);
    assets[name] = write(name, source);
    assets[`${name}.cache`] = write(`${name}.cache`, compiled(source, name, command !== undefined));
  }
  write("start.js", await bundleStart());
  const settings = { main: "start.js", output: "blob", disableExperimentalSEAWarning: true, assets };
  const argv = ["--experimental-sea-config", write("settings.json", JSON.stringify(settings))];
  execFileSync(process.execPath, argv, { cwd: work, stdio: "pipe" });
  return join(work, settings.output);
}

async function buildExecutable(path: string): Promise<void> {
  fs.mkdirSync(dirname(path), { recursive: true });
  const work = fs.mkdtempSync(`${path}-`);
  try {
    const executable = join(work, "allocwatch");
    fs.copyFileSync(process.execPath, executable);
    fs.chmodSync(executable, 0o755);
    const postject = createRequire(import.meta.url).resolve("postject/dist/cli.js");
    const inject = [postject, executable, "NODE_SEA_BLOB", await writeBlob(work), "--sentinel-fuse", FUSE];
    execFileSync(process.execPath, inject, { stdio: "pipe" });
    fs.renameSync(executable, path);
  } finally {
    fs.rmSync(work, { recursive: true });
  }
}

if (process.platform !== "linux" || !fs.readFileSync(process.execPath).includes(FUSE)) {
  console.error(`error: ${process.execPath} cannot hold a program: build on Linux, with a Node from nodejs.org`);
  process.exit(1);
}
const path = resolve(process.argv[2] ?? join(ROOT, "build"), "allocwatch");
await buildExecutable(path);
const checksum = createHash("sha256").update(fs.readFileSync(path)).digest("hex");
fs.writeFileSync(`${path}.sha256`, `${checksum}  allocwatch\n`);
console.log(`${path}: Node ${process.versions.node} for ${process.arch}, sha256:${checksum}`);
