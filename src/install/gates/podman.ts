import { join } from "node:path";
import { GATE_PATHS } from "../../agent/enforce/gate/install.ts";
import type { Machine } from "../machine.ts";
import { GATE_DIRECTORY, type NetworkMaker } from "./network-maker.ts";

const DROP_INS = "/etc/containers/containers.conf.d";
const PATH = `${DROP_INS}/zz-allocwatch.conf`;
const DEFAULT_HOOKS = ["/usr/share/containers/oci/hooks.d", "/etc/containers/oci/hooks.d"];

/** Podman runs the gate as a hook. Our list of directories replaces its own, so it repeats them. */
export function podman(machine: Machine): NetworkMaker | null {
  const { files } = machine;
  if (![PATH, "/usr/bin/podman", "/usr/local/bin/podman"].some((path) => files.exists(path))) return null;
  const lists = ["/usr/share/containers/containers.conf", "/etc/containers/containers.conf", ...files.list(DROP_INS)]
    .filter((path) => path !== PATH && path.endsWith(".conf"))
    .flatMap(
      (path) => /^\s*hooks_dir\s*=\s*\[([^\]]*)\]/m.exec(files.read(path)?.replace(/^\s*#.*/gm, "") ?? "")?.[1] ?? [],
    );
  const own = [...(lists.at(-1) ?? "").matchAll(/(["'])(.*?)\1/g)].map(([, , directory]) => directory);
  const hooks = new Set([...(lists.length > 0 ? own : DEFAULT_HOOKS), join(GATE_DIRECTORY, GATE_PATHS.podmanHooks)]);
  const content = `# Written by \`allocwatch install\`.\n[engine]\nhooks_dir = ${JSON.stringify([...hooks])}\n`;
  return {
    name: "Podman",
    running: machine.process("podman", ({ argv }) => argv.includes("service")),
    verb: "restart",
    paths: [PATH],
    add: () => [{ path: PATH, content }],
    remove: () => [{ path: PATH, content: null }],
  };
}
