import { programFor } from "./programs.ts";

// What the executable runs first. It is small, so that a command pays only for the program that it is in.

// Node 20 prints a warning when this script uses `require`, which an import would become.
const { getAsset } = process.getBuiltinModule("node:sea");
const { Script } = process.getBuiltinModule("node:vm");

/** The programs' `require`. Some packages try for an optional one, and expect an error if it is absent. */
function builtIn(name: string): object {
  const module = process.getBuiltinModule(name);
  if (module === undefined) throw Object.assign(new Error(`${name} is not bundled`), { code: "MODULE_NOT_FOUND" });
  return module;
}

// Node leaves here the word that was typed, which may be no path. `gate --install` writes this into its plugin.
process.argv[1] = process.execPath;

const name = programFor(process.argv[2]);
const cachedData = Buffer.from(getAsset(`${name}.cache`));
const script = new Script(getAsset(name, "utf8"), { filename: name, cachedData });
(script.runInThisContext() as (require: typeof builtIn) => void)(builtIn);
