import { execFileSync } from "node:child_process";
import { mkdirSync, rmSync, writeFileSync } from "node:fs";
import { readFile } from "node:fs/promises";
import { join, resolve } from "node:path";
import { pathToFileURL } from "node:url";
import { Script } from "node:vm";
import { build } from "esbuild";

/** Each module still finds the files that lie beside its source. */
const sourceUrls = {
  name: "source-urls",
  setup: (bundler) =>
    bundler.onLoad({ filter: /\.ts$/ }, async ({ path }) => ({
      contents: (await readFile(path, "utf8")).replaceAll("import.meta.url", JSON.stringify(pathToFileURL(path).href)),
      loader: "ts",
    })),
};

/**
 * Parsing the bundle would take longer than most commands do, so this runs it from V8's cache. Optimising undici's
 * WebAssembly would too.
 */
const LAUNCHER = `
  const read = (name) => require("node:fs").readFileSync(__dirname + "/" + name);
  const options = { filename: __dirname + "/bundle.js", cachedData: read("bundle.cache") };
  const script = new (require("node:vm").Script)(read("bundle.js").toString(), options);
  require("node:v8").setFlagsFromString("--liftoff-only --no-wasm-tier-up --no-wasm-dynamic-tiering");
  script.runInThisContext()(require);`;

/** Builds the page's script, and bundles the command line, which the tests start a thousand times. */
export async function setup() {
  execFileSync("npm", ["run", "--silent", "build:page"], { stdio: "inherit" });
  // Not in the temporary directory, which a virtual machine has of its own.
  const directory = resolve(`node_modules/.allocwatch-${process.pid}`);
  const { outputFiles } = await build({
    entryPoints: ["src/cli/main.ts"],
    bundle: true,
    platform: "node",
    supported: { "dynamic-import": false },
    plugins: [sourceUrls],
    write: false,
  });
  const bundle = `(function (require) {${outputFiles[0].text.replace(/^#!.*/, "")}\n})`;
  mkdirSync(directory);
  writeFileSync(join(directory, "bundle.js"), bundle);
  writeFileSync(join(directory, "bundle.cache"), new Script(bundle).createCachedData());
  process.env.LAB_PROGRAM = join(directory, "allocwatch.cjs");
  writeFileSync(process.env.LAB_PROGRAM, LAUNCHER);
  return () => rmSync(directory, { recursive: true });
}
