import type { Writable } from "node:stream";
import { UPDATE_EVERY } from "../protocol/max-stale.ts";
import { HEARTBEAT_MS, type Subscription, type UpdateEnd } from "../protocol/stream.ts";
import type { Host } from "./member.ts";
import type { PolicyIndex } from "./policy-index.ts";
import { lineOf, type SharedSet, type Steps } from "./shared-set.ts";

/** The rules on their way to one agent: what it holds, and the lines that bring it up to date. */
export class RuleStream {
  readonly nodeId: string;
  readonly output: Writable;
  /** Whether the node may need other sets than it holds. */
  mustReplan = true;
  heartbeatMs = HEARTBEAT_MS;
  /** A node can hold thousands of sets, so these are two arrays and not a map. */
  #sets: SharedSet[] = [];
  #versions: (string | undefined)[] = [];
  /** The versions of sets that are not among `#sets`, by key. */
  #others: Map<string, string | undefined> | null;
  #index: number | null;

  constructor(nodeId: string, { index, versions }: Subscription, output: Writable) {
    this.nodeId = nodeId;
    this.output = output;
    this.#others = new Map(versions);
    this.#index = index;
  }

  /** Lets go of the sets, and keeps only their versions. */
  detach(): Map<string, string | undefined> {
    this.#others ??= new Map(this.#sets.map(({ key }, i) => [key, this.#versions[i]]));
    this.#sets = [];
    this.mustReplan = true;
    return this.#others;
  }

  /** One update, from what the agent holds to the index's state. */
  *update(index: PolicyIndex, host: Host, stale: boolean): Steps<(string | Buffer)[]> {
    const lines: (string | Buffer)[] = this.mustReplan ? this.#replan(index, host) : [];
    for (const [i, set] of this.#changedSets()) {
      lines.push(...(yield* set.linesFrom(this.#versions[i])));
      this.#versions[i] = set.version ?? undefined;
      yield;
    }
    const reclassified = index.reclassifiedAt > (this.#index ?? 0) || undefined;
    lines.push(`${JSON.stringify({ index: index.index, stale, reclassified } satisfies UpdateEnd)}\n`);
    this.#index = index.index;
    return lines;
  }

  /** Each with its place. This looks at all of a node's sets for each update, and is quicker outside a generator. */
  #changedSets(): [number, SharedSet][] {
    const changed: [number, SharedSet][] = [];
    this.#sets.forEach((set, i) => {
      if (set.version !== this.#versions[i]) changed.push([i, set]);
    });
    return changed;
  }

  /** Gives the lines that take away the sets which the node needs no more. */
  #replan(index: PolicyIndex, host: Host): string[] {
    const held = this.detach();
    const { sets, leastMaxStaleMs } = index.planOf(host);
    this.#sets = sets;
    // Where the agent's text equals the set's own, ours is kept: a thousand nodes' copies would take tens of megabytes.
    this.#versions = sets.map(({ key, version }) => (held.get(key) === version ? version : held.get(key)));
    this.#others = null;
    this.mustReplan = false;
    this.heartbeatMs = Math.min(HEARTBEAT_MS, leastMaxStaleMs * UPDATE_EVERY);
    for (const { key } of sets) held.delete(key);
    return Array.from(held.keys(), (set) => lineOf({ set, version: null }));
  }
}
