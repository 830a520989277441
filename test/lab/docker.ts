import { copyFileSync, cpSync, mkdirSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import type { Machine } from "./machine.ts";
import { program } from "./programs.ts";
import { VirtualMachine } from "./virtual.ts";

export const IMAGE = "lab/busybox:local";

/** Starts a Docker engine with one image. Its socket has the usual path, in the machine's private /run. */
export async function startDocker(machine: Machine, gate?: string) {
  if (!machine.isolated) throw new Error("Docker needs a machine of its own, which takes root");
  const client = await program("docker");
  const docker = async (...args: string[]) =>
    (await machine.run([client, "--host=unix:///run/docker.sock", ...args])).trim();
  const argv = [await program("dockerd"), `--data-root=${join(machine.directory, "docker")}`, "--storage-driver=vfs"];
  if (gate) argv.push(`--add-runtime=allocwatch=${gate}/docker/runtime`, "--default-runtime=allocwatch");
  const containerd = machine instanceof VirtualMachine ? await startContainerd(machine) : undefined;
  if (containerd) argv.push("--containerd=/run/containerd/containerd.sock");
  const process = await machine.start(argv, { ready: () => docker("version") });

  await importImage(machine, "/run/docker.sock");
  return { process, containerd, docker };
}

/** Docker gives up on a containerd of its own after 15 s, which a busy emulator can take. This one is waited for. */
function startContainerd(machine: Machine) {
  const config = machine.write("containerd.toml", 'version = 2\ndisabled_plugins = ["io.containerd.grpc.v1.cri"]');
  const argv = ["containerd", `--config=${config}`, `--root=${join(machine.directory, "docker/containerd")}`];
  return machine.start(argv, { ready: ({ log }) => log.includes("containerd successfully booted") });
}

/** Builds the one image, because the lab reaches no registry. */
export async function importImage(machine: Machine, socket: string) {
  const root = join(machine.directory, "image");
  mkdirSync(join(root, "bin"), { recursive: true });
  const busybox = await program("busybox");
  copyFileSync(busybox, join(root, "bin/busybox"));
  // The one on PATH may not be the static build.
  for (const library of (await machine.run(["ldd", busybox]).catch(() => "")).match(/\/\S+/g) ?? []) {
    cpSync(library, join(root, library), { dereference: true });
  }
  for (const applet of ["sh", "sleep", "ip", "nc", "httpd", "ping", "timeout", "wget"])
    symlinkSync("busybox", join(root, "bin", applet));
  await machine.run(["tar", "-C", root, "-cf", `${root}.tar`, "."]);
  const command = 'CMD ["/bin/sleep", "86400"]';
  await machine.run([
    await program("docker"),
    `--host=unix://${socket}`,
    "import",
    "--change",
    command,
    `${root}.tar`,
    IMAGE,
  ]);
}
