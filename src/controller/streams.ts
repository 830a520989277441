import type { Writable } from "node:stream";
import { Counter, type Registry } from "prom-client";
import type { Subscription } from "../protocol/stream.ts";
import type { Concerned } from "./changes.ts";
import type { Host } from "./member.ts";
import type { PolicyIndex } from "./policy-index.ts";
import type { Steps } from "./shared-set.ts";
import { RuleStream } from "./stream.ts";

/**
 * Each update costs us a write, and then a report. When changes concern more nodes than this allows, a node gets
 * several of them in one update, and the feed keeps its share of the event loop.
 */
const UPDATES = { perSecond: 1_000, atOnce: 3_000, inOneTurn: 8 };
/** Lines are joined up to this size. A larger update is written piece by piece, so that its pieces stay shared. */
const SMALL_BYTES = 64 * 1024;
/** TLS copies what is written, so only so much of large updates may wait in our memory for agents to read it. */
const MAX_UNREAD_BYTES = 16 * 2 ** 20;
/** An agent that reads nothing for this long is cut off. It says what it holds when it is back. */
const UNREAD_MS = 10_000;

/** What the streams need of the controller. */
export interface StreamedState {
  readonly index: PolicyIndex;
  readonly stale: boolean;
  /** The node, if it may be given rules now. */
  hostFor(nodeId: string): Host | null;
}

interface Connection {
  stream: RuleStream;
  /** It ends after its first update. */
  once: boolean;
  /** Set while it has an update that the socket has not taken; true once it is due another. */
  writing: { due: boolean } | null;
  /** Its next heartbeat, or the end of its time to read. */
  timer: NodeJS.Timeout | undefined;
}

/** The agents that are connected to this replica. Those that are due an update get it in turn. */
export class Streams {
  readonly #rules: StreamedState;
  readonly #wake: () => void;
  readonly #planned: Counter;
  readonly #sent: Counter;
  readonly #connections = new Set<Connection>();
  readonly #byNode = new Map<string, Connection>();
  /** In the order in which they became due. */
  readonly #due = new Set<Connection>();
  /** Large updates that wait for `#unreadBytes` to fall. */
  readonly #waiting: (() => void)[] = [];
  #unreadBytes = 0;
  #allowance = { updates: UPDATES.atOnce, atMs: performance.now() };

  /** `wake` is called when `send` has work to do. */
  constructor(rules: StreamedState, wake: () => void, registry: Registry) {
    const counter = (name: string, help: string): Counter =>
      new Counter({ name: `allocwatch_policy_rules_${name}_total`, help, registers: [registry] });
    this.#planned = counter("planned", "Times that this replica has worked out which sets a node needs");
    this.#sent = counter("sent", "Updates in which this replica has changed a node's rules");
    this.#rules = rules;
    this.#wake = wake;
  }

  /** A node has one stream, so a new one ends the last. With `once` it is only a look, and ends nothing. */
  open(nodeId: string, subscription: Subscription, output: Writable, { once }: { once: boolean }): void {
    const stream = new RuleStream(nodeId, subscription, output);
    const connection: Connection = { stream, once, writing: null, timer: undefined };
    if (!once) {
      this.#byNode.get(nodeId)?.stream.output.destroy();
      this.#byNode.set(nodeId, connection);
    }
    this.#connections.add(connection);
    output.once("close", () => this.#forget(connection));
    this.#makeDue(connection);
  }

  concern({ all, replanned }: Concerned): void {
    for (const host of all) {
      const connection = this.#byNode.get(host.id);
      if (connection === undefined) continue;
      connection.stream.mustReplan ||= replanned.has(host);
      this.#makeDue(connection);
    }
  }

  /** For news that concerns every node. With `replan`, the sets that they hold are no longer the index's own. */
  concernAll({ replan }: { replan: boolean }): void {
    for (const connection of this.#connections) {
      if (replan) connection.stream.detach();
      this.#makeDue(connection);
    }
  }

  endAll(): void {
    for (const connection of this.#connections) this.#end(connection);
  }

  /** Sends a few updates. Gives how long to wait before the next call. */
  *send(): Steps<number> {
    const now = performance.now();
    const earned = ((now - this.#allowance.atMs) * UPDATES.perSecond) / 1000;
    const allowance = { updates: Math.min(UPDATES.atOnce, this.#allowance.updates + earned), atMs: now };
    this.#allowance = allowance;
    let left = UPDATES.inOneTurn;
    for (const connection of this.#due) {
      if (left-- === 0) return 0;
      if (allowance.updates < 1) return (UPDATES.inOneTurn * 1000) / UPDATES.perSecond;
      allowance.updates--;
      this.#due.delete(connection);
      yield* this.#update(connection);
    }
    return Number.POSITIVE_INFINITY;
  }

  *#update(connection: Connection): Steps {
    const { stream } = connection;
    const host = this.#rules.hostFor(stream.nodeId);
    // The agent is told why when it asks again.
    if (host === null) return this.#end(connection);
    if (stream.mustReplan) this.#planned.inc();
    connection.writing = { due: false };
    clearTimeout(connection.timer);
    const lines = yield* stream.update(this.#rules.index, host, this.#rules.stale);
    if (lines.length > 1) this.#sent.inc();

    const bytes = lines.reduce((sum, { length }) => sum + length, 0);
    if (bytes <= SMALL_BYTES) return this.#write(connection, [joined(lines)], 0);
    this.#waiting.push(() => this.#write(connection, lines, bytes));
    this.#writeWaiting();
  }

  #writeWaiting(): void {
    while (this.#unreadBytes < MAX_UNREAD_BYTES && this.#waiting.length > 0) this.#waiting.shift()?.();
  }

  #write(connection: Connection, pieces: (string | Buffer)[], countedBytes: number): void {
    const { output } = connection.stream;
    if (!this.#connections.has(connection)) return;
    this.#unreadBytes += countedBytes;
    connection.timer = setTimeout(() => output.destroy(), UNREAD_MS);
    let written = false;
    const done = (): void => {
      if (written) return;
      written = true;
      output.off("close", done);
      this.#unreadBytes -= countedBytes;
      this.#written(connection);
      this.#writeWaiting();
    };
    output.once("close", done);
    for (const [i, piece] of pieces.entries()) output.write(piece, i === pieces.length - 1 ? done : undefined);
  }

  #written(connection: Connection): void {
    const due = connection.writing?.due;
    connection.writing = null;
    clearTimeout(connection.timer);
    if (!this.#connections.has(connection)) return;
    if (connection.once) this.#end(connection);
    else if (due) this.#makeDue(connection);
    else {
      // Agents that connected together would otherwise have their heartbeats together for ever.
      const restMs = connection.stream.heartbeatMs * (1 - Math.random() / 4);
      connection.timer = setTimeout(() => this.#makeDue(connection), restMs);
    }
  }

  #makeDue(connection: Connection): void {
    if (connection.writing !== null) connection.writing.due = true;
    else this.#due.add(connection);
    this.#wake();
  }

  #end(connection: Connection): void {
    this.#forget(connection);
    connection.stream.output.end();
  }

  #forget(connection: Connection): void {
    clearTimeout(connection.timer);
    this.#connections.delete(connection);
    this.#due.delete(connection);
    if (this.#byNode.get(connection.stream.nodeId) === connection) this.#byNode.delete(connection.stream.nodeId);
  }
}

function joined(lines: (string | Buffer)[]): string | Buffer {
  if (lines.every((line) => typeof line === "string")) return lines.join("");
  return Buffer.concat(lines.map((line) => (typeof line === "string" ? Buffer.from(line) : line)));
}
