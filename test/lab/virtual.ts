import { createServer } from "node:net";
import { join } from "node:path";
import { Machine, type MachineOwner } from "./machine.ts";
import { type Env, environment, Process, type ProcessOptions } from "./process.ts";
import { program } from "./programs.ts";
import { TIMEOUT_MS, until } from "./until.ts";
import { Channel } from "./virtual-channel.ts";
import { buildImage } from "./virtual-image.ts";

/** How long to wait for something that happens in a virtual machine. */
export const VIRTUAL_TIMEOUT_MS = 5 * TIMEOUT_MS;

/** `no_timer_check`, because a starved emulator fails that check. The rest saves time. */
const KERNEL_OPTIONS = "console=ttyS0 quiet panic=-1 no_timer_check mitigations=off cryptomgr.notests apparmor=0";

/** The lab's directory has the same path as on the host. What takes locks, sockets and mounts goes on the disk. */
const SET_UP = `
  date -s "@$4"
  hostname "$2"
  mkdir -p "$1"
  mount -t 9p -o trans=virtio,msize=512000,cache=mmap lab "$1"
  for state in nomad docker; do
    mkdir -p "/lab/disk/$state" "$1/$2/$state"
    mount --bind "/lab/disk/$state" "$1/$2/$state"
  done
  ip address add "$3/24" dev eth0
  ip link set eth0 up`;

class GuestProcess extends Process {
  protected override timeoutMs = VIRTUAL_TIMEOUT_MS;

  constructor(
    argv: string[],
    options: ProcessOptions,
    private readonly machine: VirtualMachine,
  ) {
    super(argv, options, machine.lab);
  }

  /** Its id in the virtual machine. */
  override get pid() {
    return this.child.pid as number;
  }

  override signal(name: NodeJS.Signals) {
    if (this.running) this.child.kill(name);
  }

  override resume() {
    this.signal("SIGCONT");
  }

  protected override spawn() {
    return this.machine.channel.spawn(this.argv, environment(this.options.env));
  }
}

/** A machine with a kernel of its own, cgroup v2 and systemd, under software emulation. */
export class VirtualMachine extends Machine {
  /** Its log is the console. */
  qemu!: Process;
  channel!: Channel;

  constructor(lab: MachineOwner, name: string, address: string) {
    // No words put a command in it, and a test that tries must not run the command on the host.
    super(lab, name, address, ["false"]);
  }

  /** Boots it for the first time, on a tap device in the network namespace that `enter` leads to. */
  async open(enter: string[], tap: string) {
    const { kernel, initramfs, disk, packages } = await buildImage(this.directory);
    const socket = join(this.directory, "serial");
    const server = createServer((connection) => {
      this.channel = new Channel(connection);
    }).listen(socket);
    this.lab.onClose(() => server.close());
    const share = (tag: string, path: string, more = "") => [
      "-virtfs",
      `local,mount_tag=${tag},path=${path},security_model=none,multidevs=remap${more}`,
    ];
    const mac = `52:54:00:00:00:${Number(this.address.split(".")[3]).toString(16).padStart(2, "0")}`;
    const argv = [
      [...enter, await program("qemu-system-x86_64"), "-nodefaults", "-no-reboot", "-display", "none"],
      ["-accel", "tcg", "-cpu", "Nehalem", "-m", "3G", "-serial", "stdio"],
      ["-kernel", kernel, "-initrd", initramfs, "-append", KERNEL_OPTIONS],
      ["-drive", `file=${disk},format=raw,if=virtio,cache=unsafe`, "-device", "virtio-rng-pci"],
      ["-nic", `tap,ifname=${tap},script=no,downscript=no,model=virtio-net-pci,mac=${mac}`],
      ["-device", "virtio-serial", "-device", "virtserialport,chardev=lab"],
      ["-chardev", `socket,id=lab,path=${socket}`],
      share("host", "/", ",readonly=on"),
      share("packages", packages, ",readonly=on"),
      share("lab", this.lab.directory),
    ].flat();
    this.qemu = new Process(argv, {}, this.lab);
    this.lab.processes.push(this.qemu);
    await this.#boot();
    return this;
  }

  override async run(argv: string[], env?: Env) {
    const process = await new GuestProcess(argv, env ? { env } : {}, this).start();
    const code = await process.exited;
    const { stdout, stderr } = process;
    if (code === 0) return stdout;
    throw Object.assign(new Error(`Command failed: ${argv.join(" ")}\n${stderr}`), { code, stdout, stderr });
  }

  override start(argv: string[], options: ProcessOptions = {}) {
    const process = new GuestProcess(argv, options, this);
    this.lab.processes.push(process);
    return process.start();
  }

  /** Has systemd shut it down, and boots it from the same disk. Its processes have ended: `start()` them again. */
  async reboot() {
    await this.start(["systemctl", "reboot"]);
    await until(() => !this.qemu.running && !this.channel.booted, `${this.name} to shut down`, VIRTUAL_TIMEOUT_MS);
    await this.#boot();
  }

  async #boot() {
    await this.qemu.start();
    await this.qemu.until(() => this.channel?.booted, `${this.name} to boot`, VIRTUAL_TIMEOUT_MS);
    await this.run(["sh", "-ec", SET_UP, "sh", this.lab.directory, this.name, this.address, `${Date.now() / 1000}`]);
  }
}
