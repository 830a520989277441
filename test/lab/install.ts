import { execFile } from "node:child_process";
import { createHash } from "node:crypto";
import { mkdirSync, readlinkSync, renameSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { promisify } from "node:util";
import { until } from "./until.ts";

const run = promisify(execFile);
const INSTALL_TIMEOUT_MS = 600_000;

export async function fromConda(spec: string, prefix: string) {
  console.error(`lab: installing ${spec} from conda-forge into ${prefix}`);
  rmSync(prefix, { recursive: true, force: true });
  await run("micromamba", ["create", "-qy", "-p", prefix, "--override-channels", "-c", "conda-forge", spec]);
}

export async function fromApt(packages: string[]) {
  console.error(`lab: running as root, so installing the system packages ${packages.join(" ")} with apt`);
  // Offline, systemd starts none of the daemons that the packages bring; Docker's would rewrite the firewall.
  const env = { ...process.env, DEBIAN_FRONTEND: "noninteractive", SYSTEMD_OFFLINE: "1" };
  const apt = (...args: string[]) => run("apt-get", ["-qq", "-o", "DPkg::Lock::Timeout=300", ...args], { env });
  const install = () => apt("install", "-y", "--no-install-recommends", ...packages);
  await install().catch(() => apt("update").then(install));
}

/** Unpacks one of HashiCorp's release archives into `prefix`/bin, if it matches the published checksum. */
export async function fromRelease(baseUrl: string, product: string, version: string, prefix: string) {
  const archive = `${product}_${version}_${process.platform}_${process.arch === "x64" ? "amd64" : process.arch}.zip`;
  const download = async (file: string) => {
    const url = `${baseUrl}/${product}/${version}/${file}`;
    const response = await fetch(url);
    if (!response.ok) throw new Error(`${url} answered ${response.status}`);
    return Buffer.from(await response.arrayBuffer());
  };
  console.error(`lab: downloading ${archive} from ${baseUrl} into ${prefix}`);
  const sums = await download(`${product}_${version}_SHA256SUMS`);
  const zip = await download(archive);
  const line = `${createHash("sha256").update(zip).digest("hex")}  ${archive}`;
  if (!String(sums).split("\n").includes(line)) throw new Error(`${archive} does not match its published checksum`);

  rmSync(prefix, { recursive: true, force: true });
  mkdirSync(prefix, { recursive: true });
  writeFileSync(join(prefix, archive), zip);
  await run("unzip", ["-q", archive, "-d", "partial"], { cwd: prefix });
  renameSync(join(prefix, "partial"), join(prefix, "bin"));
  rmSync(join(prefix, archive));
}

/** Test files run in parallel processes, and must not install over one another. */
export async function exclusively<T>(directory: string, work: () => Promise<T>) {
  const lock = join(directory, "installing");
  mkdirSync(directory, { recursive: true });
  const acquire = () => {
    try {
      symlinkSync(String(process.pid), lock);
      return true;
    } catch (error) {
      if ((error as NodeJS.ErrnoException).code !== "EEXIST") return { error };
      if (!isAlive(Number(readlinkSync(lock)))) rmSync(lock);
      return false;
    }
  };
  const outcome = await until(acquire, `another install to release ${lock}`, INSTALL_TIMEOUT_MS);
  if (outcome !== true) throw outcome.error;
  try {
    return await work();
  } finally {
    rmSync(lock, { force: true });
  }
}

function isAlive(pid: number) {
  try {
    return process.kill(pid, 0);
  } catch (error) {
    return (error as NodeJS.ErrnoException).code === "EPERM";
  }
}
