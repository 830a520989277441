import { spawnSync } from "node:child_process";
import { existsSync, lstatSync } from "node:fs";
import { delimiter, join } from "node:path";
import { fileURLToPath } from "node:url";
import { exclusively, fromApt, fromConda, fromRelease } from "./install.ts";

export const REPO = fileURLToPath(new URL("../..", import.meta.url));
export const STORE = process.env.LAB_PROGRAMS ?? join(REPO, ".lab");
const RELEASES_URL = process.env.LAB_RELEASES_URL ?? "https://releases.hashicorp.com";
const isRoot = process.getuid?.() === 0;

interface Source {
  conda?: string;
  /** The version to take from conda-forge or from HashiCorp's archives. */
  release?: string;
  apt?: string[];
  /** Where to look instead of PATH. */
  directories?: string[];
}

const SOURCES = {
  nomad: { conda: "nomad", release: process.env.LAB_NOMAD_VERSION || "1.11.3" },
  consul: { conda: "consul", release: "1.7.3" },
  "redis-server": { conda: "redis-server", apt: ["redis-server"] },
  "redis-cli": { conda: "redis-server", apt: ["redis-tools"] },
  macvlan: { apt: ["containernetworking-plugins"], directories: ["/opt/cni/bin", "/usr/lib/cni", "/usr/libexec/cni"] },
  busybox: { apt: ["busybox-static"] },
  chromium: { apt: ["chromium"] },
  coredns: { conda: "coredns" },
  curl: { apt: ["curl"] },
  javac: { apt: ["default-jdk-headless"] },
  jq: { apt: ["jq"] },
  depmod: { apt: ["kmod"] },
  dig: { apt: ["bind9-dnsutils"] },
  dnsmasq: { apt: ["dnsmasq-base"] },
  dnsperf: { apt: ["dnsperf"] },
  docker: { apt: ["docker.io"] },
  dockerd: { apt: ["docker.io"] },
  git: { apt: ["git"] },
  haproxy: { apt: ["haproxy"] },
  ip: { apt: ["iproute2"] },
  iperf3: { apt: ["iperf3"] },
  iptables: { apt: ["iptables"] },
  "mkfs.ext4": { apt: ["e2fsprogs"] },
  modprobe: { apt: ["kmod"] },
  nft: { apt: ["nftables"] },
  nsenter: { apt: ["util-linux"] },
  openssl: { apt: ["openssl"] },
  podman: { apt: ["podman"] },
  prometheus: { apt: ["prometheus"] },
  promtool: { apt: ["prometheus"] },
  ps: { apt: ["procps"] },
  python3: { apt: ["python3"] },
  "qemu-system-x86_64": { apt: ["qemu-system-x86"] },
  "systemd-analyze": { apt: ["systemd"] },
  traefik: { conda: "traefik" },
  unbound: { apt: ["unbound"] },
  unzip: { apt: ["unzip"] },
} satisfies Record<string, Source>;

export type Program = keyof typeof SOURCES;

/** Abilities that take more than one program. Each says why it is missing, if it is. */
const ABILITIES = {
  root: async () => {
    if (!isRoot || spawnSync("unshare", ["--net", "--mount", "true"]).status !== 0) {
      return ["root on Linux, to make network namespaces (run it with sudo)"];
    }
    return missing("ip", "nsenter");
  },
  cni: () => missing("root", "macvlan", "iptables"),
  containers: () => missing("root", "dockerd", "docker", "busybox", "iptables"),
  virtual: () => missing("root", "qemu-system-x86_64", "depmod", "mkfs.ext4", "busybox"),
  mock_driver: async () => {
    const absent = await missing("nomad");
    if (absent.length > 0 || spawnSync("grep", ["-qaF", "nomad/drivers/mock.", find("nomad") ?? ""]).status === 0) {
      return absent;
    }
    return ["a Nomad built with mock_driver (micromamba create -p DIR -c conda-forge nomad, and put DIR/bin on PATH)"];
  },
} satisfies Record<string, () => Promise<string[]>>;

export type Need = Program | keyof typeof ABILITIES;

/** A user's PATH often lacks the sbin directories. */
export const SEARCH_PATH = [process.env.PATH, "/usr/sbin", "/sbin"].join(delimiter);

const prefixOf = ({ conda, release }: Source) => join(STORE, [conda, release].filter(Boolean).join("-"));

function onPath(name: string, directories = SEARCH_PATH.split(delimiter)) {
  return directories.map((directory) => join(directory, name)).find((path) => existsSync(path));
}

function find(name: Program) {
  const source: Source = SOURCES[name];
  const path = onPath(name, source.directories);
  const pinned = name === "nomad" && process.env.LAB_NOMAD_VERSION;
  if (
    path &&
    (!pinned ||
      String(spawnSync(path, ["version"]).stdout)
        .split(/\s/)
        .includes(`v${pinned}`))
  )
    return path;
  return source.conda && onPath(name, [join(prefixOf(source), "bin")]);
}

async function install(name: Program) {
  const source: Source = SOURCES[name];
  const { conda, release, apt } = source;
  if (conda && onPath("micromamba")) await fromConda(release ? `${conda}=${release}` : conda, prefixOf(source));
  else if (release) await fromRelease(RELEASES_URL, name, release, prefixOf(source));
  else if (apt && isRoot && onPath("apt-get")) await fromApt(apt);
}

/** The path of a program, installed first if need be. Rejects with the command that would install it. */
export async function program(name: Program): Promise<string> {
  // While an install runs, what it has put in place so far may not work yet.
  const found = !lstatSync(join(STORE, "installing"), { throwIfNoEntry: false }) && find(name);
  if (found) return found;
  const { conda, release, apt }: Source = SOURCES[name];
  let failure = "";
  try {
    if (release && !onPath("micromamba")) await program("unzip");
    await exclusively(STORE, async () => find(name) || install(name));
  } catch (error) {
    failure = `; installing it failed: ${(error as Error).message.trim()}`;
  }
  const path = find(name);
  if (path) return path;
  const command = apt
    ? `sudo apt-get install ${apt.join(" ")}`
    : `micromamba create -p ${prefixOf(SOURCES[name])} -c conda-forge ${conda}=${release}`;
  throw new Error(`${name} (${command})${failure}`);
}

/** Gets what it can of `needs`, and describes each of the rest with the way to get it. */
export async function missing(...needs: Need[]): Promise<string[]> {
  const absent = new Set<string>();
  for (const need of needs) {
    if (need in ABILITIES) for (const reason of await ABILITIES[need as keyof typeof ABILITIES]()) absent.add(reason);
    else await program(need as Program).catch((error) => absent.add(error.message));
  }
  return [...absent];
}

export async function nomadAtLeast(version: string) {
  const actual = /v([\d.]+)/.exec(String(spawnSync(await program("nomad"), ["version"]).stdout))?.[1] ?? "";
  return actual.localeCompare(version, "en", { numeric: true }) >= 0;
}
