import { copyFileSync, mkdirSync } from "node:fs";
import { join } from "node:path";
import type { Machine } from "./machine.ts";
import { program } from "./programs.ts";

/** Sets Podman up on a machine. Nomad's driver for it is a separate download, so containers are started by hand. */
export async function preparePodman(machine: Machine, gate?: string) {
  const { directory } = machine;
  const image = join(directory, "podman-image");
  mkdirSync(image);
  copyFileSync(await program("busybox"), join(image, "busybox"));
  // Podman keeps its locks there, and they must not be the host's.
  await machine.run(["sh", "-ec", "mount -n -t tmpfs tmpfs /dev/shm; mkdir /run/podman"]);
  const settings = `
    [engine]
    cgroup_manager = "cgroupfs"
    events_logger = "file"
    ${gate ? `hooks_dir = ["${gate}/podman"]` : ""}
    [network]
    network_config_dir = "${directory}/networks"`;
  const env = { CONTAINERS_CONF: machine.write("containers.conf", settings) };
  const argv = [
    await program("podman"),
    "--root=/run/podman-storage",
    "--runroot=/run/storage",
    "--storage-driver=vfs",
  ];
  const podman = async (...args: string[]) => (await machine.run([...argv, ...args], env)).trim();
  return {
    podman,
    /** Starts the API, on its usual socket. */
    serve: () => machine.start([...argv, "system", "service", "--time=0", "unix:///run/podman/podman.sock"], { env }),
    /** Starts a container under the name that Nomad gives the task `main` of this allocation. */
    run: (id: string, network: string, command = ["sleep", "86400"]) =>
      podman(
        "run",
        "--detach",
        `--name=main-${id}`,
        `--network=${network}`,
        `--env=NOMAD_ALLOC_ID=${id}`,
        "--ulimit=host",
        "--rootfs",
        image,
        "/busybox",
        ...command,
      ),
  };
}
