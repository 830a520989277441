import { once } from "node:events";
import { chmodSync, closeSync, openSync, rmSync } from "node:fs";
import { createServer, type Socket } from "node:net";
import { createInterface } from "node:readline";
import type { Logger } from "pino";
import { z } from "zod";
import { readJson } from "../../../http/json.ts";
import type { Upstream } from "../../../http/upstream.ts";
import { pause } from "../../../loop/pause.ts";
import { START_WAIT_MS } from "../../../protocol/start.ts";
import { startAnswerSchema } from "../../../protocol/stream.ts";
import { describeError } from "../../../util/errors.ts";
import type { WorkloadNamespace } from "../../namespaces.ts";
import type { Observer } from "../../observer.ts";
import type { HostGroup } from "../host/host-network.ts";
import { addressesOf } from "../plan/plan.ts";
import { isConcerned, type Rules } from "../rules/rules.ts";
import { type Arrival, gaveUpPath, socketPath, WORDS } from "./socket.ts";

// The agent's side of socket.ts. A task may start once both of these are so:
//
// - A pass that began after the gate had called has written the node's tables, with the task's addresses.
// - The service has said that the other nodes have its rules too, or has failed to answer.

/** A disk can be too full even for a socket. */
const LISTEN_AGAIN_MS = 2_000;

const arrivalSchema = z.object({
  allocationId: z.string(),
  inode: z.number(),
  addresses: z.array(z.string()),
  closed: z.boolean(),
  container: z.object({ id: z.string(), name: z.string(), pid: z.number(), onHost: z.boolean() }).nullable(),
}) satisfies z.ZodType<Arrival>;

interface WaitingGate {
  arrival: Arrival;
  socket: Socket;
  /** It called before the latest pass began. */
  inPass: boolean;
  concerned: boolean;
  judged: boolean;
  answered: boolean;
  /** It is a container on the host's network, and the node's table can tell it apart. */
  hasCgroup: boolean;
  onJudged?: () => void;
}

export interface GatekeeperOptions {
  directory: string;
  observer: Observer;
  service: Upstream;
  /** Asks for a pass. */
  wake(): void;
  log: Logger;
}

/** Tells the gate when a task may start. */
export class Gatekeeper {
  readonly #options: GatekeeperOptions;
  readonly #callers = new Set<WaitingGate>();
  #closedByGate: number[] = [];

  constructor(options: GatekeeperOptions) {
    this.#options = options;
  }

  async run(signal: AbortSignal): Promise<void> {
    let complaint: string | null = null;
    while (!signal.aborted) {
      try {
        await this.#listen(signal);
      } catch (error) {
        const reason = describeError(error);
        if (reason !== complaint)
          this.#options.log.warn({ reason }, "cannot listen for the gate: tasks start without waiting for their rules");
        complaint = reason;
        await pause(LISTEN_AGAIN_MS, signal);
      }
    }
  }

  /** Gives the inodes of the namespaces in which the gate has written a table since the last pass. */
  beginPass(): number[] {
    for (const caller of this.#callers) caller.inPass = true;
    const closed = this.#closedByGate;
    this.#closedByGate = [];
    return closed;
  }

  /** `written` are the namespaces that the kernel's tables now cover. Null if they cannot be written: no wait helps. */
  endPass(rules: Rules, written: WorkloadNamespace[] | null, onHost: HostGroup[]): void {
    for (const caller of this.#callers) {
      if (written === null) {
        caller.socket.destroy();
        continue;
      }
      const { allocationId, inode, addresses, container } = caller.arrival;
      const listed = rules.allocations.find(({ id }) => id === allocationId);
      if (isConcerned(listed) && !caller.concerned) this.#say(caller, "concerned");

      const namespace = written.find((each) => each.inode === inode);
      const isCovered = namespace !== undefined && addresses.every((ip) => addressesOf(namespace).includes(ip));
      if ((isCovered || container?.onHost) && caller.inPass && !caller.judged) {
        caller.hasCgroup = onHost.some(({ cgroups }) =>
          cgroups.some(({ containerId }) => containerId === container?.id),
        );
        this.#say(caller, "judged");
        caller.onJudged?.();
      }
      this.#letGoIfDone(caller);
    }
  }

  async #listen(signal: AbortSignal): Promise<void> {
    const directory = openSync(this.#options.directory, "r");
    const sockets = new Set<Socket>();
    const server = createServer((socket) => {
      sockets.add(socket.on("error", () => {}).on("close", () => sockets.delete(socket)));
      const lines = createInterface({ input: socket }).on("error", () => {});
      lines.once("line", (line) => void this.#receive(line, socket, signal).catch(() => socket.destroy()));
    });
    try {
      const path = socketPath(directory);
      rmSync(path, { force: true });
      await once(server.listen(path), "listening");
      chmodSync(path, 0o600);
      this.#waitingWorks();
      if (!signal.aborted) await once(signal, "abort");
    } finally {
      server.close();
      for (const socket of sockets) socket.destroy();
      closeSync(directory);
    }
  }

  async #receive(line: string, socket: Socket, signal: AbortSignal): Promise<void> {
    const { observer, wake, log } = this.#options;
    const arrival = arrivalSchema.parse(JSON.parse(line));
    if (arrival.closed) this.#closedByGate.push(arrival.inode);
    wake();
    if (arrival.container !== null && !observer.starting.add(arrival.container, arrival.inode)) {
      log.warn("cannot see a container's process, so it starts without waiting: use the host's PID namespace");
      return void socket.end();
    }
    if (arrival.addresses.length === 0 && !arrival.container?.onHost) return void socket.end();

    const caller: WaitingGate = {
      arrival,
      socket,
      inPass: false,
      concerned: false,
      judged: false,
      answered: false,
      hasCgroup: false,
    };
    this.#callers.add(caller);
    socket.on("close", () => this.#callers.delete(caller));
    // The service hears that a container on the host's network can be governed only from the pass that has found it.
    if (arrival.container?.onHost) await new Promise<void>((resolve) => (caller.onJudged = resolve));
    const missing = await this.#askService(arrival, caller.hasCgroup, signal).catch(describeError);
    if (missing === null) this.#waitingWorks();
    else if (caller.concerned && !signal.aborted)
      log.warn({ allocation: arrival.allocationId, reason: missing }, "a task starts before its rules are in force");
    caller.answered = true;
    this.#letGoIfDone(caller);
  }

  /** Gives what was still missing when the service stopped waiting. */
  async #askService(
    { allocationId, addresses }: Arrival,
    hasCgroup: boolean,
    signal: AbortSignal,
  ): Promise<string | null> {
    const { observer, service } = this.#options;
    const id = observer.report.value?.nodeId;
    if (!id) return "the agent has not read the node's ID";
    const body = { allocation: allocationId, addresses, hasCgroup };
    return service.request(
      { method: "POST", route: "/v1/node/:id/start", params: { id }, body, timeoutMs: 2 * START_WAIT_MS, signal },
      async (answer) => startAnswerSchema.parse(await readJson(answer)).missing,
    );
  }

  #waitingWorks(): void {
    rmSync(gaveUpPath(this.#options.directory), { force: true });
  }

  #say(caller: WaitingGate, word: keyof typeof WORDS): void {
    caller[word] = true;
    caller.socket.write(`${WORDS[word]}\n`);
  }

  #letGoIfDone(caller: WaitingGate): void {
    if (!caller.judged || !caller.answered) return;
    this.#callers.delete(caller);
    caller.socket.end();
  }
}
