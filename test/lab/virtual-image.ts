import { copyFileSync, mkdirSync, readdirSync, symlinkSync } from "node:fs";
import { basename, join } from "node:path";
import { unpackDebian } from "./debian.ts";
import { run } from "./process.ts";
import { program } from "./programs.ts";

/** The virtual machine sees these beneath the host's own files, so the host need not install them. */
const PACKAGES = ["linux-image-amd64", "busybox-static", "systemd", "dbus", "ufw", "firewalld"];

/** What it takes to mount the root and to reach the lab. The kernel loads the rest when it needs them. */
const BOOT_MODULES = "virtio_pci virtio_blk virtio_net virtio_console 9pnet_virtio 9p overlay crc32c_generic ext4";

const kernelIn = (root: string) => readdirSync(join(root, "lib/modules"))[0] as string;

/** Makes, in `directory`, what a virtual machine boots from: a kernel, an initramfs and an empty disk. */
export async function buildImage(directory: string) {
  const packages = await unpackDebian("bookworm", PACKAGES, async (root) =>
    run([await program("depmod"), "--basedir", root, kernelIn(root)]),
  );
  const version = kernelIn(packages);
  const [tree, initramfs, disk] = [join(directory, "boot"), join(directory, "boot.cpio"), join(directory, "disk")];
  const busybox = join(packages, "bin/busybox");

  mkdirSync(join(tree, "modules"), { recursive: true });
  copyFileSync(busybox, join(tree, "busybox"));
  copyFileSync(new URL("virtual-init.sh", import.meta.url), join(tree, "init"));
  copyFileSync(new URL("virtual-guest.js", import.meta.url), join(tree, "guest.mjs"));
  symlinkSync(process.execPath, join(tree, "node"));
  const modprobe = [await program("modprobe"), "-d", packages, "-S", version, "--show-depends", "--all"];
  const modules = new Set((await run([...modprobe, ...BOOT_MODULES.split(" ")])).match(/\/.*\.ko/g));
  for (const [order, path] of [...modules].entries()) {
    copyFileSync(path, join(tree, "modules", `${100 + order}-${basename(path)}`));
  }
  await run(["sh", "-ec", 'cd "$1"; find . | "$0" cpio -o -H newc > "$2"', busybox, tree, initramfs]);
  await run([await program("mkfs.ext4"), "-q", "-E", "lazy_journal_init", disk, "8G"]);
  return { kernel: join(packages, `boot/vmlinuz-${version}`), initramfs, disk, packages };
}
