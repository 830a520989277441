import { spawn } from "node:child_process";
import { once } from "node:events";
import { closeSync, constants, fstatSync, openSync } from "node:fs";
import { text } from "node:stream/consumers";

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
/** A service's PATH often lacks the sbin directories, and we read some of the programs' messages. */
export const ENVIRONMENT = { PATH: `${process.env.PATH ?? "/usr/bin:/bin"}:/usr/sbin:/sbin`, LC_ALL: "C" };

/** Runs commands, in nft's own syntax or as JSON, as one transaction. With no namespace it is our own. */
export async function transact(
  commands: string[] | { json: object[] },
  namespace?: Namespace,
  options: string[] = [],
): Promise<void> {
  const [flags, input] = Array.isArray(commands)
    ? [[], commands.join("\n")]
    : [["--json"], JSON.stringify({ nftables: commands.json })];
  // Node's pipe is a socket, which nft cannot open as /dev/stdin. With `cat` in front it is a real pipe.
  const piped = ["sh", "-c", `cat | timeout -s KILL ${TIMEOUT_S} nft "$@"`, "sh"];
  await runIn(namespace, [...piped, ...options, ...flags, "--file", "-"], input);
}

/** Runs a program in a namespace, and gives its output. */
export async function runIn(namespace: Namespace | undefined, argv: string[], input?: string): Promise<string> {
  const entry = namespace && open(namespace);
  const [program = "", ...args] = entry === undefined ? argv : ["nsenter", "--net=/dev/fd/3", ...argv];
  try {
    const child = spawn(program, args, {
      stdio: [input === undefined ? "ignore" : "pipe", "pipe", "pipe", entry ?? "ignore"],
      env: ENVIRONMENT,
      // Later than `timeout` in a pipeline, which ends the program itself and not only its shell.
      timeout: (TIMEOUT_S + 1) * 1000,
      killSignal: "SIGKILL",
    });
    // A program that fails need not read its input.
    child.stdin?.on("error", () => {}).end(input);
    const [[code], stdout, stderr] = await Promise.all([
      once(child, "close") as Promise<[number | null]>,
      child.stdout ? text(child.stdout) : "",
      child.stderr ? text(child.stderr) : "",
    ]);
    if (code === 0) return stdout;
    throw new NftError(explain(stderr));
  } catch (error) {
    throw (error as NodeJS.ErrnoException).code === "ENOENT" ? new NftError(notInstalled(program)) : error;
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
