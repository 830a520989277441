import { readFile } from "node:fs/promises";
import { join, relative } from "node:path";
import { fileURLToPath } from "node:url";
import { type BuildOptions, build, type Plugin } from "esbuild";

export const ROOT = fileURLToPath(new URL("../..", import.meta.url));

/** The one way in which the source may read a file that ships with it, such as a Lua script. */
const SHIPPED_READ = /readFileSync\(\s*new URL\((.+), import\.meta\.url\)/g;

const shippedFiles: Plugin = {
  name: "shipped-files",
  setup(bundler) {
    bundler.onLoad({ filter: /\.ts$/ }, async ({ path }) => {
      const url = JSON.stringify(`shipped:/${relative(ROOT, path)}`);
      const contents = (await readFile(path, "utf8")).replace(SHIPPED_READ, `readShipped(new URL($1, ${url})`);
      return { contents, loader: "ts" };
    });
  },
};

/** Leaves out the module of each command but this one. They are what main.ts imports late. */
function onlyCommand(command: string): Plugin {
  return {
    name: "only-command",
    setup(bundler) {
      // These commands make their calls with Node's own client.
      bundler.onResolve({ filter: /^undici$/ }, () => ({ external: true }));
      bundler.onResolve({ filter: /\.ts$/ }, ({ kind, importer, path }) => {
        const isCommand = kind === "dynamic-import" && importer === join(ROOT, "src/cli/main.ts");
        return isCommand && !path.split(/[/.]/).includes(command) ? { external: true } : undefined;
      });
    },
  };
}

async function bundle(entry: string, options: BuildOptions = {}): Promise<string> {
  const { outputFiles } = await build({
    absWorkingDir: ROOT,
    entryPoints: [entry],
    bundle: true,
    platform: "node",
    // A single executable has `require` for Node's own modules, but no `import`.
    format: "cjs",
    supported: { "dynamic-import": false },
    // Any use of import.meta that SHIPPED_READ has not replaced would fail only once the executable runs.
    logOverride: { "empty-import-meta": "error" },
    ...options,
    write: false,
  });
  return outputFiles.map(({ text }) => text).join("");
}

export function bundleStart(): Promise<string> {
  return bundle("src/binary/start.ts");
}

/** The command line as the source of one function of `require`: with every command, or only with the one given. */
export async function bundleProgram(command?: string): Promise<string> {
  const plugins = command === undefined ? [shippedFiles] : [shippedFiles, onlyCommand(command)];
  const code = await bundle("src/cli/main.ts", { plugins, inject: ["src/binary/shipped.ts"] });
  return `(function (require) {${code.replace(/^#!.*/, "")}\n})`;
}
