import { LRUCache } from "lru-cache";
import type { Logger } from "pino";
import { Counter, type Registry } from "prom-client";
import type { DenialStore } from "../../feed/denials.ts";
import { describeParty } from "../../policy/answers.ts";
import { describeCause, describeDeniedPort } from "../../policy/denials.ts";
import { MultiMap } from "../../util/multimap.ts";
import type { Host } from "../member.ts";
import type { PolicyIndex } from "../policy-index.ts";
import type { SharedReport } from "../reports.ts";
import type { Merged } from "./merge.ts";
import type { Sighted } from "./naming.ts";
import { governedJob, readDenials, type StoredDenials } from "./stored.ts";

/** A report asks for at most this many guards. The next one asks for more. */
const MAX_UNGUARDED = 100;
/** Jobs come and go. Past this many series, the one that has been still for longest is dropped. */
const MAX_SERIES = 10_000;
/** Of one report's new kinds. */
const MAX_LOGGED = 100;

type Label = "namespace" | "job" | "direction" | "mode";

/** Keeps what the agents have denied, and tells of it in the metric and the log of the replica that took the report. */
export class Denials {
  readonly #store: DenialStore;
  readonly #log: Logger;
  readonly #packets: Counter<Label>;
  readonly #series = new LRUCache<string, Record<Label, string>>({
    max: MAX_SERIES,
    noDisposeOnSet: true,
    dispose: (labels) => this.#packets.remove(labels),
  });

  constructor(store: DenialStore, registry: Registry, log: Logger) {
    this.#store = store;
    this.#log = log;
    this.#packets = new Counter({
      name: "allocwatch_policy_denied_packets_total",
      help: "Packets that policies have dropped, or would drop under audit, by the governed job",
      labelNames: ["namespace", "job", "direction", "mode"],
      registers: [registry],
    });
  }

  read(nodeId: string): Promise<StoredDenials> {
    return readDenials(this.#store, nodeId);
  }

  /** When each node last reported one. */
  changes(): Promise<Map<string, number>> {
    return this.#store.changes();
  }

  async keep(nodeId: string, { stored, added, newKinds }: Merged): Promise<void> {
    if (added.length === 0) return;
    await this.#store.put(nodeId, stored);
    for (const { denial } of added) {
      const labels = { ...governedJob(denial), direction: denial.direction, mode: denial.mode };
      this.#series.set(JSON.stringify(labels), labels);
      this.#packets.inc(labels, denial.packets);
    }
    for (const denial of newKinds.slice(0, MAX_LOGGED)) {
      const { id, direction, mode } = denial;
      const [from, to] = [denial.from, denial.to].map(describeParty);
      const [port, reason] = [describeDeniedPort(denial), describeCause(denial)];
      const fields = { denial: id, ...governedJob(denial), direction, mode, from, to, port, reason, node: nodeId };
      this.#log.info(fields, "a new kind of denial");
    }
    const more = newKinds.length - MAX_LOGGED;
    if (more > 0) this.#log.info({ node: nodeId, more }, "more new kinds of denial: see `allocwatch policy denials`");
  }
}

/** The nodes that have been denied by their own address, and could name the sender if they had a guard. */
export function unguarded(
  index: PolicyIndex,
  nodeId: string,
  added: Sighted[],
): NonNullable<SharedReport["unguarded"]> {
  const classIds = new MultiMap<string>();
  for (const { gain, subject } of added) {
    const kind = gain.direction === "ingress" ? subject.member?.identity.classes.ingress : null;
    for (const host of kind ? index.hosts.at(gain.peer) : [])
      if (host.id !== nodeId && kind) classIds.add(host.id, kind.id);
  }
  return [...classIds.keys()].slice(0, MAX_UNGUARDED).flatMap((nodeId) => {
    const host = index.hosts.get(nodeId) as Host;
    if (![...host.members].some(({ behindNode }) => behindNode)) return [];
    const guarded = new Set(Array.from(index.guardedBy(host), ({ id }) => id));
    return [...classIds.get(nodeId)].flatMap((classId) => (guarded.has(classId) ? [] : { nodeId, classId }));
  });
}
