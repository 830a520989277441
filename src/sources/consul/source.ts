import PQueue from "p-queue";
import { follow } from "../../loop/follow.ts";
import { backoffMs, pause } from "../../loop/pause.ts";
import type { ClusterNode, ConsulNode, Registrations, Source, SourceContext } from "../contract.ts";
import { Monitor } from "../monitor.ts";
import type { Catalog } from "./catalog.ts";

export interface ConsulSink {
  /** What Consul calls a Nomad node. */
  locate(nodeId: string, signal: AbortSignal): Promise<ConsulNode | null>;
  /** Whether any allocation on this node has Consul services. */
  needs(nodeId: string): boolean;
  /** Whether Nomad shows a task on this node whose registration has yet to come. */
  awaits(nodeId: string): boolean;
  registered(nodeId: string, registrations: Registrations): void;
}

/** Each can take two connections: undici frees one only a moment after its answer. */
const CONCURRENT_READS = 6;
/** Consul's index moves without saying for which node. Quiet nodes are then read in turn, this many a tick. */
const SWEEP_PER_TICK = 5;
const TICK_MS = 100;
/** For this long after a change in Nomad, a node does not wait its turn. It is read this often while the index moves. */
const HOT_MS = 3_000;
const HOT_REST_MS = 600;

interface Watched {
  id: string;
  /** Undefined until it is looked up. */
  place: ConsulNode | null | undefined;
  version: number | undefined;
  hotUntil: number;
  /** At its last read, a registration was missing. */
  awaited: boolean;
  /** It counts as unread until a read that begins from now on has ended. */
  owed: boolean;
  reading: boolean;
  again: boolean;
  failures: number;
  restUntil: number;
}

/** Follows the registrations of the nodes that have Consul services: one watch a datacenter and a few short reads. */
export class ConsulSource implements Source {
  readonly monitor: Monitor;
  readonly #catalog: Catalog;
  readonly #sink: ConsulSink;
  readonly #reads = new PQueue({ concurrency: CONCURRENT_READS });
  readonly #nodes = new Map<string, Watched>();
  /** The nodes not read since the index moved, the longest waiting first. */
  readonly #behind = new Set<Watched>();
  readonly #watches = new Map<string | undefined, Promise<void>>();
  #signal: AbortSignal | null = null;

  constructor(catalog: Catalog, sink: ConsulSink, { log, statusChanged }: SourceContext) {
    this.#catalog = catalog;
    this.#sink = sink;
    this.monitor = new Monitor("consul", log, statusChanged);
  }

  /** Nomad shows a change on this node to an allocation that has Consul services. `first` during Nomad's first list. */
  look(id: string, first = false): void {
    let node = this.#nodes.get(id);
    if (node === undefined) {
      node = {
        id,
        place: undefined,
        version: undefined,
        hotUntil: 0,
        awaited: false,
        owed: true,
        reading: false,
        again: false,
        failures: 0,
        restUntil: 0,
      };
      this.#nodes.set(id, node);
    }
    node.owed ||= first && node.failures === 0;
    if (node.owed) this.monitor.expect(id, true);
    node.hotUntil = performance.now() + HOT_MS;
    this.#read(node);
  }

  /** Drops the nodes that are gone or down, takes back those that are up, and looks up again those that have changed. */
  setNodes(nodes: ClusterNode[]): void {
    const versions = new Map(nodes.filter(({ down }) => !down).map(({ node, version }) => [node.id, version]));
    for (const id of versions.keys()) if (!this.#nodes.has(id) && this.#sink.needs(id)) this.look(id);
    for (const node of this.#nodes.values()) {
      const version = versions.get(node.id);
      if (version === undefined) {
        this.#nodes.delete(node.id);
        this.#behind.delete(node);
        this.monitor.forget(node.id);
      } else if (version !== node.version) {
        node.place = undefined;
        this.#behind.add(node);
      }
      node.version = version;
    }
  }

  async run(signal: AbortSignal): Promise<void> {
    this.#signal = signal;
    for (const node of this.#nodes.values()) this.#read(node);
    while (!signal.aborted) {
      const now = performance.now();
      let budget = SWEEP_PER_TICK - this.#reads.size;
      for (const node of this.#behind) {
        if (node.restUntil <= now && (node.hotUntil + HOT_REST_MS + TICK_MS > now || budget-- > 0)) this.#read(node);
      }
      await pause(TICK_MS, signal);
    }
    await this.#reads.onIdle();
    await Promise.all(this.#watches.values());
  }

  #read(node: Watched): void {
    const signal = this.#signal;
    this.#behind.delete(node);
    node.again = true;
    if (signal === null || signal.aborted || node.reading) return;
    node.reading = true;
    void this.#reads.add(async () => {
      node.again = false;
      node.owed = false;
      try {
        await this.#readNow(node, signal);
        node.failures = 0;
        node.awaited = this.#sink.awaits(node.id);
        node.restUntil = performance.now() + HOT_REST_MS;
        if (!node.owed) this.monitor.ok(node.id);
      } catch (error) {
        if (signal.aborted || !this.#nodes.has(node.id)) return;
        this.monitor.fail(node.id, error, true);
        node.restUntil = performance.now() + backoffMs(++node.failures);
        node.again = false;
        node.owed = false;
        this.#behind.add(node);
      }
      node.reading = false;
      if (node.again) this.#read(node);
    });
  }

  async #readNow(node: Watched, signal: AbortSignal): Promise<void> {
    const { version } = node;
    const place = node.place === undefined ? await this.#sink.locate(node.id, signal) : node.place;
    if (node.version === version) node.place = place;
    if (place === null) return;
    const { datacenter } = place;
    if (!this.#watches.has(datacenter)) this.#watches.set(datacenter, this.#watch(datacenter, signal));
    this.#sink.registered(node.id, await this.#catalog.registrationsOn(place, signal));
  }

  async #watch(datacenter: string | undefined, signal: AbortSignal): Promise<void> {
    const part = `catalog of ${datacenter ?? "the local datacenter"}`;
    let failed = false;
    await follow(signal, {
      floorMs: () => 200,
      failed: (error) => {
        failed = true;
        this.monitor.fail(part, error);
      },
      ask: async (previous) => {
        const index = await this.#catalog.changed(datacenter, previous, signal);
        for (const node of this.#nodes.values()) {
          if (node.place?.datacenter !== datacenter) continue;
          // A token that gets its rights back moves no index, so what is missing is asked for after every wait.
          if (index === previous && !node.awaited) continue;
          // After an outage, what we have of the node is old until it has been read again.
          if (failed && node.failures === 0) this.monitor.expect(node.id, true);
          if (node.awaited) this.#read(node);
          else this.#behind.add(node);
        }
        failed = false;
        this.monitor.ok(part);
        return index;
      },
    });
  }
}
