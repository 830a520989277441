import { pause } from "../../loop/pause.ts";
import { together } from "../../loop/together.ts";
import { WorkQueue } from "../../loop/work-queue.ts";
import { describeError } from "../../util/errors.ts";
import type { ConsulNode, Source, SourceContext } from "../contract.ts";
import { Monitor } from "../monitor.ts";
import type { Catalog, NodeReport } from "./catalog.ts";
import { Datacenter } from "./datacenter.ts";

/** Each can take two connections: undici frees one only a moment after its answer. With two watches, that makes 12. */
const CONCURRENT_READS = 5;
/** Consul's index moves without saying for which node. Quiet nodes are then read in turn, this many a tick. */
const SWEEP_PER_TICK = 5;
const TICK_MS = 100;
/** Consul hears of a change a moment after Nomad does, so for this long a node is read again and again, this often. */
const HOT_MS = 3_000;
const HOT_REST_MS = 600;

/** A Nomad node whose registrations we follow. */
interface FollowedNode {
  id: string;
  place: ConsulNode;
  hotUntil: number;
  readAt: number;
  /** A registration or a check is due there, so it does not wait its turn. */
  awaited: boolean;
  failing: boolean;
  /** Its critical checks as last reported; null until it has been read. */
  critical: string | null;
}

interface WatchedDatacenter {
  datacenter: Datacenter;
  nodes: Set<FollowedNode>;
}

/** Reports the registrations of the nodes that it is told to follow: two watches a datacenter, and short reads. */
export class ConsulSource implements Source {
  readonly monitor: Monitor;
  readonly #catalog: Catalog;
  readonly #report: (nodeId: string, report: NodeReport) => void;
  readonly #queue = new WorkQueue(CONCURRENT_READS);
  readonly #nodes = new Map<string, FollowedNode>();
  /** By the datacenter's name. One is watched for as long as we follow a node in it. */
  readonly #watched = new Map<string | undefined, WatchedDatacenter>();
  readonly #running = new Set<Promise<void>>();
  /** The nodes that may have changed since they were read, the longest waiting first. */
  readonly #behind = new Set<FollowedNode>();
  /** The nodes in line for a read. The sweep keeps the line short, so that an urgent read is never far back in it. */
  readonly #inLine = new Set<FollowedNode>();

  constructor(catalog: Catalog, report: (nodeId: string, report: NodeReport) => void, context: SourceContext) {
    this.#catalog = catalog;
    this.#report = report;
    this.monitor = new Monitor("consul", context.log, context.statusChanged);
  }

  /** Follows a node under this name. Nothing happens if it is followed under that name already. */
  follow(id: string, place: ConsulNode): void {
    const old = this.#nodes.get(id);
    if (old?.place.name === place.name && old.place.datacenter === place.datacenter) return;
    if (old !== undefined) this.#remove(old);
    const node = { id, place, hotUntil: 0, readAt: 0, awaited: false, failing: false, critical: null };
    this.#nodes.set(id, node);
    this.#read(node);
  }

  drop(id: string): void {
    const node = this.#nodes.get(id);
    if (node !== undefined) this.#remove(node);
    this.monitor.forget(id);
  }

  /** What was reported of a node is not enough: it counts as stale until it has been read again. */
  expect(id: string): void {
    const node = this.#nodes.get(id);
    if (!node?.failing) this.monitor.expect(id, true);
    if (node !== undefined) this.#read(node);
  }

  /** Nomad shows a change on this node, which Consul is likely to follow. */
  look(id: string): void {
    const node = this.#nodes.get(id);
    if (node === undefined) return;
    node.hotUntil = performance.now() + HOT_MS;
    this.#read(node);
  }

  setAwaited(id: string, awaited: boolean): void {
    const node = this.#nodes.get(id);
    if (node !== undefined) node.awaited = awaited;
  }

  async run(signal: AbortSignal): Promise<void> {
    await together(signal, [(signal) => this.#queue.run(signal), (signal) => this.#sweep(signal)]);
    await Promise.all(this.#running);
  }

  async #sweep(signal: AbortSignal): Promise<void> {
    while (!signal.aborted) {
      const now = performance.now();
      let turns = SWEEP_PER_TICK - this.#inLine.size;
      for (const node of this.#behind) {
        if (node.readAt + HOT_REST_MS > now) continue;
        if (node.awaited || node.readAt < node.hotUntil || turns-- > 0) this.#read(node);
      }
      await pause(TICK_MS, signal);
    }
  }

  #read(node: FollowedNode): void {
    this.#behind.delete(node);
    // A failing node is the queue's to retry. In the line, a few of those would stop the sweep.
    if (!node.failing) this.#inLine.add(node);
    this.#queue.add(node.id, {
      run: (signal) => this.#readNow(node, signal),
      failed: (error) => {
        if (!this.#follows(node)) return;
        node.failing = true;
        this.#inLine.delete(node);
        this.monitor.fail(node.id, error, true);
      },
    });
  }

  async #readNow(node: FollowedNode, signal: AbortSignal): Promise<void> {
    this.#inLine.delete(node);
    const { datacenter } = this.#watch(node, signal);
    const criticalBefore = datacenter.critical;
    const report = await this.#catalog.registrationsOn(node.place, signal);
    if (!this.#follows(node)) return;

    node.readAt = performance.now();
    node.critical = report.critical;
    node.failing = report.malformed.size > 0;
    if (node.readAt < node.hotUntil) this.#behind.add(node);
    // The watch has answered meanwhile, and either of the two answers may be the newer.
    if (datacenter.critical !== criticalBefore && disagrees(node, datacenter)) this.#read(node);

    const [malformed] = report.malformed;
    if (malformed === undefined) this.monitor.ok(node.id);
    else this.monitor.fail(node.id, `a service of allocation ${malformed[0]}: ${describeError(malformed[1])}`, true);
    this.#report(node.id, report);
  }

  #follows(node: FollowedNode): boolean {
    return this.#nodes.get(node.id) === node;
  }

  /** Has the node's datacenter watched, if it is not yet. */
  #watch(node: FollowedNode, signal: AbortSignal): WatchedDatacenter {
    const name = node.place.datacenter;
    const watched = this.#watched.get(name) ?? this.#startWatching(name, signal);
    watched.nodes.add(node);
    return watched;
  }

  #startWatching(name: string | undefined, signal: AbortSignal): WatchedDatacenter {
    const nodes = new Set<FollowedNode>();
    const datacenter = new Datacenter(this.#catalog, name, this.monitor, {
      services: ({ moved, afterOutage }) => {
        for (const node of nodes) {
          if (afterOutage && !node.failing) this.monitor.expect(node.id, true);
          // The service that was due may be here, and its checks follow without a word if they start out passing.
          if (node.awaited && moved) node.hotUntil = performance.now() + HOT_MS;
          // A token that gets its rights back moves no index, so what is missing is asked for after every wait.
          if (node.awaited) this.#read(node);
          else if (moved) this.#behind.add(node);
        }
      },
      checks: () => {
        for (const node of nodes) {
          if (disagrees(node, datacenter)) this.#read(node);
          else if (node.awaited) this.#behind.add(node);
        }
      },
      dependents: () => (nodes.size === this.#nodes.size ? null : Array.from(nodes, ({ id }) => id)),
    });
    const running = datacenter.run(signal).finally(() => this.#running.delete(running));
    this.#running.add(running);
    const watched = { datacenter, nodes };
    this.#watched.set(name, watched);
    return watched;
  }

  #remove(node: FollowedNode): void {
    this.#nodes.delete(node.id);
    this.#behind.delete(node);
    this.#inLine.delete(node);
    this.#queue.drop(node.id);
    const name = node.place.datacenter;
    const watched = this.#watched.get(name);
    if (!watched?.nodes.delete(node) || watched.nodes.size > 0) return;
    watched.datacenter.retire();
    this.#watched.delete(name);
  }
}

function disagrees(node: FollowedNode, { critical }: Datacenter): boolean {
  return node.critical !== null && critical !== null && node.critical !== critical.on(node.place.name);
}
