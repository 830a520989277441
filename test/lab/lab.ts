import { type ChildProcessByStdio, spawn } from "node:child_process";
import { randomInt } from "node:crypto";
import { once } from "node:events";
import { chmodSync, existsSync, mkdtempSync, realpathSync } from "node:fs";
import { createServer, type Server } from "node:net";
import { tmpdir } from "node:os";
import { basename, join } from "node:path";
import type { Readable, Writable } from "node:stream";
import { fileURLToPath } from "node:url";
import { cgroupsNamed, createCgroup } from "./cgroups.ts";
import { Machine } from "./machine.ts";
import { environment, type Process, run } from "./process.ts";
import { missing, program } from "./programs.ts";
import { until } from "./until.ts";
import { VirtualMachine } from "./virtual.ts";

// A lab holds one slot, which gives it a subnet and a block of loopback ports below the ephemeral range.
const SLOTS = 100;
const FIRST_PORT = 10_000;
const PORTS_PER_SLOT = 200;

const beside = (file: string) => fileURLToPath(new URL(file, import.meta.url));
const linkOf = (slot: number) => `awlab${slot}`;
const hasLink = (slot: number) => existsSync(`/sys/class/net/${linkOf(slot)}`);

/** Resolves with nothing when the loopback port is taken. */
function listen(port: number) {
  return new Promise<Server | undefined>((resolve) => {
    const server = createServer((socket) => socket.destroy()).unref();
    server.on("error", () => resolve(undefined)).listen(port, "127.0.0.1", () => resolve(server));
  });
}

export async function isFree(port: number) {
  const probe = await listen(port);
  if (probe) await once(probe.close(), "close");
  return probe !== undefined;
}

export async function openLab() {
  await program("ps");
  const isolated = (await missing("root")).length === 0;
  const { slot, claim } = await until(async () => {
    const slot = randomInt(SLOTS);
    const claim = !hasLink(slot) && (await listen(FIRST_PORT + slot * PORTS_PER_SLOT));
    return claim && { slot, claim };
  }, "a free lab slot");
  return new Lab(slot, claim, isolated).open();
}

/** Owns a directory, a network and every process started in it. */
export class Lab {
  // Short, because Nomad puts Unix sockets deep inside it.
  readonly directory = realpathSync(mkdtempSync(join(tmpdir(), "awlab-")));
  readonly host = new Machine(this, "host", "127.0.0.1");
  readonly processes: Process[] = [];
  #janitor!: ChildProcessByStdio<Writable, Readable, null>;
  #closers: (() => unknown)[] = [];
  #closed?: Promise<void>;
  #names = new Map<string, number>();
  #machines = 0;
  #ports = 0;

  constructor(
    private readonly slot: number,
    private readonly claim: Server,
    /** Whether machines get their own namespaces, which takes root. */
    readonly isolated: boolean,
  ) {}

  /** The address at which machines reach a program on the host. */
  get hostAddress() {
    return this.#address(1);
  }

  async open() {
    chmodSync(this.directory, 0o755);
    const janitor = [process.execPath, beside("janitor.js"), this.directory];
    const [file = "", ...args] = this.isolated ? ["unshare", "--net", ...janitor] : janitor;
    this.#janitor = spawn(file, args, { detached: true, env: environment(), stdio: ["pipe", "pipe", "ignore"] });
    await once(this.#janitor.stdout, "data");
    if (this.isolated) {
      await this.#onSwitch("link", "add", "switch", "up", "type", "bridge");
      await this.#plugIn(this.host, process.pid, linkOf(this.slot), 1);
    }
    return this;
  }

  /** A new machine with its own network, mounts, processes and cgroups. Without root, a directory on the host. */
  async machine(name = this.uniqueName("machine")) {
    this.assertOpen();
    if (!this.isolated) return new Machine(this, name, "127.0.0.1");
    const number = 10 + ++this.#machines;
    const cgroups = cgroupsNamed(`${basename(this.directory)}-${name}`);
    for (const [, path] of cgroups) {
      this.tellJanitor(`cgroup ${path}`);
      createCgroup(path);
    }
    const unshare = ["unshare", "--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"];
    const init = await this.host.start(
      [...unshare, "sh", beside("machine.sh"), ...cgroups.map((pair) => pair.join("="))],
      {
        ready: ({ stdout }) => stdout.includes("ready"),
      },
    );
    const enter = [
      "nsenter",
      `--target=${init.pid}`,
      "--net",
      "--mount",
      `--pid=/proc/${init.pid}/ns/pid_for_children`,
    ];
    const machine = new Machine(this, name, this.#address(number), enter);
    await this.#plugIn(machine, init.pid, "eth0", number);
    return machine;
  }

  /** A new machine with a kernel of its own. It needs `virtual`. */
  async virtualMachine(name = this.uniqueName("machine")) {
    this.assertOpen();
    const number = 10 + ++this.#machines;
    const tap = `port${number}`;
    await this.#onSwitch("tuntap", "add", tap, "mode", "tap");
    await this.#onSwitch("link", "set", tap, "up", "master", "switch");
    return new VirtualMachine(this, name, this.#address(number)).open(this.#enterSwitch, tap);
  }

  /** A loopback port that no other lab will take, and that stays free while its program restarts. */
  async freePort(): Promise<number> {
    if (++this.#ports >= PORTS_PER_SLOT) throw new Error("This lab has used all of its ports");
    const port = FIRST_PORT + this.slot * PORTS_PER_SLOT + this.#ports;
    return (await isFree(port)) ? port : this.freePort();
  }

  /** `node1`, then `node2`, and so on. */
  uniqueName(stem: string) {
    const number = (this.#names.get(stem) ?? 0) + 1;
    this.#names.set(stem, number);
    return `${stem}${number}`;
  }

  /** Registers something, such as a connection, to be closed before the lab's programs end. */
  onClose(closer: () => unknown) {
    this.#closers.unshift(closer);
  }

  /** A start-up that was still under way when the lab closed must not make what nobody would remove. */
  assertOpen() {
    if (!this.#janitor.stdin.writable) throw new Error("The lab is closed");
  }

  tellJanitor(line: string) {
    if (this.#janitor.stdin.writable) this.#janitor.stdin.write(`${line}\n`);
  }

  close() {
    this.#closed ??= this.#close();
    return this.#closed;
  }

  async #close() {
    await Promise.allSettled(this.#closers.map(async (closer) => closer()));
    this.#janitor.stdin.end();
    const [code] = await once(this.#janitor, "exit");
    await until(() => !hasLink(this.slot), "the lab's link to go");
    this.claim.close();
    if (code !== 0) throw new Error(`Could not remove all of the lab in ${this.directory}`);
  }

  /** From the range reserved for benchmarks. Machines have no default route, so nothing leaves the lab. */
  #address(number: number) {
    return this.isolated ? `198.18.${this.slot}.${number}` : "127.0.0.1";
  }

  get #enterSwitch() {
    return ["nsenter", `--target=${this.#janitor.pid}`, "--net"];
  }

  #onSwitch(...args: string[]) {
    return run([...this.#enterSwitch, "ip", ...args]);
  }

  async #plugIn(machine: Machine, pid: number, link: string, number: number) {
    const peer = ["peer", "name", link, "netns", String(pid)];
    await this.#onSwitch("link", "add", `port${number}`, "up", "master", "switch", "type", "veth", ...peer);
    await machine.run(["sh", "-ec", `ip addr add ${this.#address(number)}/24 dev ${link}; ip link set ${link} up`]);
  }
}
