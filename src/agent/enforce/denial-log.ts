import { randomUUID } from "node:crypto";
import { statSync } from "node:fs";
import { type Cidr, inAnyCidr } from "../../model/ip.ts";
import { compareText } from "../../model/record.ts";
import { type Denial, type EnforcementReport, MAX_DENIALS, PAST_MS } from "../../protocol/enforcement-report.ts";
import type { Workload } from "../../protocol/policy-selector.ts";
import { fairShare } from "../../util/fair-share.ts";
import { MultiMap } from "../../util/multimap.ts";
import { earliestLast, type Holders, holdersOf, type Tenure } from "../../util/tenure.ts";
import type { WorkloadNamespace } from "../namespaces.ts";
import type { HostGroup } from "./host/host-network.ts";
import type { NodeAddresses } from "./host/node-addresses.ts";
import { addressesOf } from "./plan/plan.ts";
import type { Counted } from "./tables/denials.ts";
import { NOBODY } from "./tables/marks.ts";

/** We see a new address about this long after its holder could first use it. */
const NOTICED_AFTER_MS = 250;
/** While the service is away, this many denials wait for it. */
const MAX_UNSENT = 5 * MAX_DENIALS;
/**
 * The service rewrites all of a node's denials for each batch, and under a cluster's audit every node has one at each
 * reading. So after a few, batches that only add to known counters are spaced. A new counter always goes at once.
 */
const REPEATS = { atOnce: 6, everyMs: 60_000 };

type DenialsToSend = Required<Pick<EnforcementReport, "denials" | "batch">>;

/**
 * The denials that the service does not have yet. A counter is read seconds or minutes after its packets came, so this
 * remembers who had each of the node's addresses, and which rules were in force.
 */
export class DenialLog {
  readonly #identify: (allocationId: string) => Workload | null;
  /** By address, or by the number of a sender on the node's own network. */
  readonly #tenures = new MultiMap<Tenure<string>>();
  #hasLooked = false;
  #bridgeRanges: Cidr[] = [];
  #indexes: { index: number; fromMs: number }[] = [];
  /** By counter and holders, so that a client that keeps trying during an outage stays one entry. */
  #unsent = new Map<string, Denial>();
  /** Of the allocations in those. Nomad may have forgotten one by the time that the service is back. */
  readonly #workloads = new Map<string, Workload | null>();
  /** The batch that is being sent. A retry repeats it, so that the service can tell that it has it. */
  #sending: { id: string; denials: Denial[] } | null = null;
  /** When the batches of repeats that have been sent are paid for, on the monotonic clock. */
  #repeatsPaidMs = 0;

  constructor(identify: (allocationId: string) => Workload | null) {
    this.#identify = identify;
  }

  get hasNews(): boolean {
    return this.#sending !== null || this.#unsent.size > 0;
  }

  /** To be called with what is on the node, before its tables are read. */
  look(namespaces: WorkloadNamespace[], groups: HostGroup[], node: Pick<NodeAddresses, "all" | "bridgeRanges">): void {
    this.#bridgeRanges = node.bridgeRanges;
    const nowMs = Date.now();
    const held = new MultiMap<string>();
    const hold = (key: string, holder: string, startedMs: () => number): void => {
      held.add(key, holder);
      if ([...this.#tenures.get(key)].some((each) => each.holder === holder && each.toMs > nowMs)) return;
      const fromMs = this.#hasLooked ? nowMs - NOTICED_AFTER_MS : startedMs();
      this.#tenures.add(key, { holder, fromMs, toMs: Number.POSITIVE_INFINITY });
    };
    for (const namespace of namespaces) {
      const madeMs = (): number => statSync(namespace.path, { throwIfNoEntry: false })?.ctimeMs ?? nowMs;
      for (const ip of addressesOf(namespace)) if (!node.all.includes(ip)) hold(ip, namespace.allocationId, madeMs);
    }
    // A number follows from the allocation's ID, so it was the same under an earlier agent.
    for (const { number, allocationId } of groups) if (number !== NOBODY) hold(`${number}`, allocationId, () => 0);
    this.#hasLooked = true;
    for (const key of this.#tenures.keys()) {
      for (const tenure of this.#tenures.get(key)) {
        if (![...held.get(key)].includes(tenure.holder)) tenure.toMs = Math.min(tenure.toMs, nowMs);
        if (nowMs - tenure.toMs > PAST_MS) this.#tenures.delete(key, tenure);
      }
    }
  }

  /** The kernel is being given the rules of this index. */
  enforcing(index: number): void {
    if (this.#indexes.at(-1)?.index === index) return;
    const fromMs = Date.now();
    this.#indexes.push({ index, fromMs });
    while (fromMs - (this.#indexes[1]?.fromMs ?? fromMs) > PAST_MS) this.#indexes.shift();
  }

  /** `owner` is the allocation in whose namespace they were counted; null for the node's own table. */
  add(moved: Counted[], owner: string | null): void {
    for (const { counter, source, destination, senderNumber, sinceMs, lastMs, ...counted } of moved) {
      const holders = (key: string): Holders<string> => holdersOf(this.#tenures.get(key), sinceMs, lastMs);
      const isIngress = counted.direction === "ingress";
      const allocation = owner ?? holders(isIngress ? destination : `${senderNumber}`).last.at(-1);
      if (allocation === undefined && !isIngress) continue;
      const peer = isIngress ? source : destination;
      const peers = holders(isIngress && senderNumber !== NOBODY ? `${senderNumber}` : peer);
      const key = [owner, counter, allocation, peers.all, peers.last].join(" ");
      const denial: Denial = {
        ...counted,
        counter: `${owner?.slice(0, 8) ?? ""}${counter}`,
        subject: allocation === undefined ? { ip: destination } : { allocation },
        peer,
        ...(peers.all.length > 0 && { holders: peers }),
        ...(inAnyCidr(peer, this.#bridgeRanges) && { nodeScoped: true }),
        since: sinceMs === undefined ? undefined : new Date(sinceMs).toISOString(),
        lastSeen: new Date(lastMs).toISOString(),
        indexes: [this.#indexAt(earliestLast(sinceMs, lastMs)), this.#indexAt(lastMs)],
      };
      this.#unsent.set(key, joined(this.#unsent.get(key), denial));
      for (const id of allocationsIn(denial)) if (!this.#workloads.has(id)) this.#workloads.set(id, this.#identify(id));
    }
    if (this.#unsent.size > MAX_UNSENT) this.#cut();
  }

  /** What to put in the next report, until it is `delivered`. */
  next(): DenialsToSend | null {
    if (!this.hasNews) return null;
    if (this.#sending === null) {
      if ([...this.#unsent.values()].every(({ before }) => before) && !this.#mayRepeat()) return null;
      const entries = [...this.#unsent].slice(0, MAX_DENIALS);
      for (const [key] of entries) this.#unsent.delete(key);
      this.#sending = { id: randomUUID(), denials: entries.map(([, denial]) => denial) };
    }
    const { id, denials } = this.#sending;
    const allocations = [...new Set(denials.flatMap(allocationsIn))].flatMap((id) => {
      const known = this.#workloads.get(id);
      return known
        ? { id, namespace: known.namespace, job: known.job, parentJob: known.parentJob, group: known.group }
        : [];
    });
    return { denials, batch: { id, sentAt: new Date().toISOString(), allocations } };
  }

  delivered(): void {
    this.#sending = null;
    if (this.#unsent.size === 0) this.#workloads.clear();
  }

  #mayRepeat(): boolean {
    const nowMs = performance.now();
    if (this.#repeatsPaidMs - nowMs > (REPEATS.atOnce - 1) * REPEATS.everyMs) return false;
    this.#repeatsPaidMs = Math.max(this.#repeatsPaidMs, nowMs) + REPEATS.everyMs;
    return true;
  }

  /** 0 for a time before our first rules. */
  #indexAt(timeMs: number): number {
    return this.#indexes.findLast(({ fromMs }) => fromMs <= timeMs)?.index ?? 0;
  }

  /** Each pair of ends keeps its earliest, and what is left of a subject that has lost some says so. */
  #cut(): void {
    const subjectOf = ({ subject }: Denial): string => JSON.stringify(subject);
    const byPeer = fairShare([...this.#unsent], this.#unsent.size, ([, each]) => subjectOf(each) + each.peer);
    const kept = new Map(fairShare(byPeer, MAX_UNSENT, ([, each]) => subjectOf(each)));
    const cut = new Set(byPeer.flatMap(([key, each]) => (kept.has(key) ? [] : subjectOf(each))));
    for (const denial of kept.values()) if (cut.has(subjectOf(denial))) denial.cut = true;
    this.#unsent = new Map([...kept].sort(([, a], [, b]) => compareText(a.lastSeen, b.lastSeen)));
  }
}

/** Two readings of one counter as one. The counter may have started again between them. */
function joined(earlier: Denial | undefined, later: Denial): Denial {
  if (earlier === undefined) return later;
  const lost = earlier.packets - (later.before ?? 0);
  return { ...earlier, ...later, before: earlier.before, since: earlier.since, packets: later.packets + lost };
}

function allocationsIn({ subject, holders }: Denial): string[] {
  return [...("allocation" in subject ? [subject.allocation] : []), ...(holders?.all ?? [])];
}
