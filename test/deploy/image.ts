import { cpSync, readFileSync, realpathSync } from "node:fs";
import { join } from "node:path";
import { nodeFiles } from "../lab/build.ts";
import { type Node, REPO, run } from "../lab/index.ts";

/** Installs a build on a node as a program, and as an image like the Dockerfile's, whose base cannot be pulled here. */
export async function install({ machine, docker }: Node, main: string) {
  const command = machine.write("allocwatch", `#!/bin/sh\nexec "${process.execPath}" "${main}" "$@"\n`, 0o755);

  const root = join(machine.directory, "root");
  for (const file of await nodeFiles()) cpSync(realpathSync(file), join(root, file));
  for (const path of ["dist", "package.json"]) {
    cpSync(join(main, "../../..", path), join(root, path), { recursive: true });
  }
  const { packages } = JSON.parse(readFileSync(join(REPO, "package-lock.json"), "utf8"));
  for (const path of Object.keys(packages).filter(
    (each) => each !== "" && !packages[each].dev && !packages[each].optional,
  )) {
    cpSync(join(REPO, path), join(root, path), { recursive: true });
  }
  await run(["tar", "--mode=a+rX", "-cf", `${root}.tar`, "-C", root, "."]);

  const image = "lab/allocwatch:local";
  const settings = [
    "USER 1000:1000",
    "ENV ALLOCWATCH_LISTEN=0.0.0.0:4656",
    `ENTRYPOINT ${JSON.stringify([process.execPath, "/dist/cli/main.js"])}`,
    'CMD ["serve"]',
  ];
  await docker("import", ...settings.map((setting) => `--change=${setting}`), `${root}.tar`, image);
  return { command, image };
}
