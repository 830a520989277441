import { execFileSync } from "node:child_process";
import { rmSync } from "node:fs";
import { readFile } from "node:fs/promises";
import { join, resolve } from "node:path";
import { pathToFileURL } from "node:url";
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

/** Builds the page's script, and the command line as one file: tests start it a thousand times, and that is quickest. */
export async function setup() {
  execFileSync("npm", ["run", "--silent", "build:page"], { stdio: "inherit" });
  // Not in the temporary directory, which a virtual machine has of its own.
  const directory = resolve(`node_modules/.allocwatch-${process.pid}`);
  const outfile = join(directory, "allocwatch.cjs");
  await build({ entryPoints: ["src/cli/main.ts"], outfile, bundle: true, platform: "node", plugins: [sourceUrls] });
  process.env.LAB_PROGRAM = outfile;
  return () => rmSync(directory, { recursive: true });
}
