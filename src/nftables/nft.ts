import { closeSync, constants, fstatSync, openSync, readlinkSync } from "node:fs";
import { runProgram } from "./shell.ts";

/** A network namespace. The inode keeps us out of whatever else its path may lead to by now. */
export interface Namespace {
  path: string;
  inode: number;
}

export class NftError extends Error {}

/** The namespace has ended, and its rules with it. */
export class NamespaceGone extends Error {}

/** Even 50,000 elements take under a second, so this long means that the kernel is stuck. */
const TIMEOUT_S = 30;

/** Runs commands, in nft's own syntax or as JSON, as one transaction. With no namespace it is our own. */
export async function transact(
  commands: string[] | { json: object[] },
  namespace?: Namespace,
  options: string[] = [],
): Promise<void> {
  const [flags, input] = Array.isArray(commands)
    ? [[], commands.join("\n")]
    : [["--json"], JSON.stringify({ nftables: commands.json })];
  await runIn(namespace, ["nft", ...options, ...flags, "--file", "-"], input);
}

/** Runs a program in a namespace, and gives its output. */
export async function runIn(namespace: Namespace | undefined, argv: string[], input?: string): Promise<string> {
  const entry = namespace && open(namespace);
  try {
    const enter = entry === undefined ? [] : ["nsenter", `--net=/proc/${readlinkSync("/proc/self")}/fd/${entry}`];
    const { code, stdout, stderr } = await runProgram([...enter, ...argv], input, TIMEOUT_S * 1000);
    if (code === 0) return stdout;
    throw new NftError(explain(stderr));
  } finally {
    // A namespace that we held open would outlive its allocation.
    if (entry !== undefined) closeSync(entry);
  }
}

/** A way into a namespace that lasts until it is closed, and keeps the namespace until then. Null if it is gone. */
export function pin(namespace: Namespace): (Namespace & { close(): void }) | null {
  try {
    const fd = open(namespace);
    return { path: `/proc/self/fd/${fd}`, inode: namespace.inode, close: () => closeSync(fd) };
  } catch {
    return null;
  }
}

function open({ path, inode }: Namespace): number {
  let fd: number;
  try {
    fd = openSync(path, constants.O_RDONLY | constants.O_NONBLOCK);
  } catch (error) {
    throw (error as NodeJS.ErrnoException).code === "ENOENT" ? new NamespaceGone(`${path} is gone`) : error;
  }
  if (fstatSync(fd).ino === inode) return fd;
  closeSync(fd);
  throw new NamespaceGone(`${path} is no longer the same namespace`);
}

function explain(stderr: string): string {
  const missing = /(\w+)'?: (?:not found|command not found)|failed to (?:execute|run command) '?(\w+)/.exec(stderr);
  if (missing) return notInstalled(missing[1] ?? missing[2] ?? "");
  const reason = (stderr.trim().split("\n", 1)[0] ?? "").replace(/^.*Error: /, "") || `no answer in ${TIMEOUT_S} s`;
  const right = reason.startsWith("nsenter") ? "CAP_SYS_ADMIN" : "CAP_NET_ADMIN";
  return `nft failed: ${reason}${reason.includes("not permitted") ? `; it takes root or ${right}` : ""}`;
}

function notInstalled(program: string): string {
  const from = { nft: "nftables", ss: "iproute2", ip: "iproute2", nsenter: "util-linux" }[program] ?? "coreutils";
  return `${program} is not installed: install the package ${from}`;
}
