import { closeSync, openSync, statSync, writeFileSync } from "node:fs";
import { connect } from "node:net";
import { join } from "node:path";
import { START_WAIT_MS } from "../../../protocol/start.ts";

// How the gate talks to the agent. It sends one line of JSON, and the agent answers with some words, a line for each.
// When the agent hangs up, the task may start.

/** A network namespace in which a task is about to start. */
export interface Arrival {
  allocationId: string;
  inode: number;
  /** None while the network's plugins have yet to run. */
  addresses: string[];
  /** The gate has written a table there, of which the agent may not know. */
  closed: boolean;
  /** A container that is held before its first instruction. Its engine tells nobody of it until it runs. */
  container: { id: string; name: string; pid: number; onHost: boolean } | null;
}

/**
 * How long the gate waits. `short`: only until the agent can say whether a policy concerns the allocation. `full`:
 * `START_WAIT_MS`. Both are `none` while waiting is of no use: see `REST_MS`. `always` is `full` even then.
 */
export type Patience = "none" | "short" | "full" | "always";

const SHORT_MS = 1_000;

export const WORDS = {
  /** A policy governs the allocation or names it as a peer, so there are rules to wait for. */
  concerned: "concerned",
  /** The node's tables cover the namespace's addresses. */
  judged: "judged",
} as const;

/**
 * Once a wait has been in vain, tasks do not wait for this long, or until the agent finds that waiting works again.
 * Otherwise an agent or a service that hangs would cost each of a node's allocations a whole wait, one after another.
 */
const REST_MS = 60_000;

/** The file whose time says when a wait was last in vain. */
export function gaveUpPath(ownDirectory: string): string {
  return join(ownDirectory, "gate-gave-up");
}

/** A socket's path may have only 107 bytes, so it is reached through the open directory. */
export function socketPath(directoryFd: number): string {
  return `/proc/self/fd/${directoryFd}/gate.sock`;
}

/**
 * Tells the agent of an arrival, and waits until it hangs up, or until our patience ends.
 * Gives whether it has judged the addresses. An agent that is not running costs no time.
 */
export async function announce(ownDirectory: string, arrival: Arrival, patience: Patience): Promise<boolean> {
  const gaveUpAt = statSync(gaveUpPath(ownDirectory), { throwIfNoEntry: false })?.mtimeMs ?? 0;
  const waits = patience === "always" || (patience !== "none" && Math.abs(Date.now() - gaveUpAt) > REST_MS);
  const directory = openSync(ownDirectory, "r");
  const socket = connect(socketPath(directory));
  let heard = "";
  const giveUp = (): void => {
    socket.destroy();
    try {
      writeFileSync(gaveUpPath(ownDirectory), "");
    } catch {
      // On a full disk, the next task waits again.
    }
  };
  const timers = [
    setTimeout(giveUp, START_WAIT_MS),
    ...(waits && patience === "short" ? [setTimeout(() => heard.includes(WORDS.concerned) || giveUp(), SHORT_MS)] : []),
  ];
  socket.on("data", (chunk) => (heard += chunk.toString())).on("error", () => {});
  socket.write(`${JSON.stringify(arrival)}\n`, () => waits || socket.destroy());
  await new Promise((resolve) => socket.on("close", resolve));
  for (const timer of timers) clearTimeout(timer);
  closeSync(directory);
  return heard.includes(WORDS.judged);
}
