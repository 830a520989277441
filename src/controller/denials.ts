import { z } from "zod";
import type { Reports } from "../feed/reports.ts";
import { canonicalIp, isLoopback } from "../model/ip.ts";
import { compareText } from "../model/record.ts";
import { type NamedDenial, namedDenialSchema } from "../policy/answers.ts";
import { type Denial, MAX_DENIALS } from "../protocol/enforcement-report.ts";
import { fairShare } from "../util/fair-share.ts";
import { MultiMap } from "../util/multimap.ts";
import { DenyingRules } from "./denying-rules.ts";
import { type Host, ipsOf, isBehindNode, type Member } from "./member.ts";
import { partyOf, strangerAt } from "./parties.ts";
import type { PolicyIndex } from "./policy-index.ts";
import { REPORTS, type SharedReport } from "./reports.ts";

// Gives names to what agents have denied. That is done as a report arrives, since an address soon has another holder.

/** A denial outlives its allocation by this long, so that `suggest` still has it after a deployment. */
const KEPT_MS = 86_400_000;
/** Each node has an equal share of this, up to `MAX_DENIALS`. They take about 600 bytes each. */
const KEPT_IN_ALL = 100_000;
/** One peer that is denied on more ports than this is scanning, and gets one line. */
const SCAN_PORTS = 32;
/** A report asks for at most this many guards. The next one asks for more. */
const MAX_UNGUARDED = 100;

/** What is stored: the denial with its names, and what tells it from others in the agent's report. */
const storedSchema = z.array(namedDenialSchema.extend({ key: z.string() }));
export type StoredDenial = z.infer<typeof storedSchema>[number];

/** A denial whose subject has been found, with the port on which its receiver listens. */
interface Placed extends Omit<Denial, "subject"> {
  subject: Member;
  ports?: number;
}

export async function readDenials(reports: Reports, nodeId: string): Promise<StoredDenial[]> {
  return storedSchema.safeParse((await reports.get(REPORTS.denials, nodeId))?.value).data ?? [];
}

export function latestFirst(a: NamedDenial, b: NamedDenial): number {
  return compareText(b.lastSeen, a.lastSeen);
}

/** The denials in one node's report. */
export class NodeDenials {
  readonly #index: PolicyIndex;
  readonly #host: Host | undefined;
  /** The node's allocations by their node-scoped addresses, which mean something else on every other node. */
  readonly #local = new Map<string, Member>();
  readonly #denials: Placed[];
  readonly #denying: DenyingRules;

  constructor(index: PolicyIndex, nodeId: string, denials: Denial[]) {
    this.#index = index;
    this.#denying = new DenyingRules(index);
    this.#host = index.hosts.get(nodeId);
    for (const member of this.#host?.members ?? []) {
      for (const ip of ipsOf(member.record, "node")) this.#local.set(ip, member);
    }
    this.#denials = withScansFolded(denials.flatMap((denial) => this.#place(denial) ?? []));
  }

  /** The nodes that have been denied by their own address, and could name the sender if they had a guard. */
  get unguarded(): NonNullable<SharedReport["unguarded"]> {
    const classIds = new MultiMap<string>();
    for (const { direction, subject, peer } of this.#denials) {
      const kind = direction === "ingress" ? subject.identity.classes.ingress : null;
      for (const host of kind === null ? [] : this.#index.hosts.at(peer)) {
        if (host !== this.#host && kind !== null) classIds.add(host.id, kind.id);
      }
    }
    return [...classIds.keys()].slice(0, MAX_UNGUARDED).flatMap((nodeId) => {
      const host = this.#index.hosts.get(nodeId) as Host;
      if (![...host.members].some(isBehindNode)) return [];
      const guarded = new Set(Array.from(this.#index.guardedBy(host), ({ id }) => id));
      return [...classIds.get(nodeId)].flatMap((classId) => (guarded.has(classId) ? [] : { nodeId, classId }));
    });
  }

  /** Those that the node has now, and the recent ones that it has since forgotten. */
  mergedWith(earlier: StoredDenial[], nowMs: number): StoredDenial[] {
    const latest = new Map(earlier.toReversed().map((denial) => [denial.key, denial]));
    const identity = ({ key, from, to }: StoredDenial): string => `${key} ${from.allocation?.id} ${to.allocation?.id}`;
    const merged = new Map(earlier.map((denial) => [identity(denial), denial]));
    for (const denial of this.#denials) {
      const { packets, lastSeen, ports } = denial;
      const key = `${flowOf(denial)} ${denial.port}`;
      const old = latest.get(key);
      if (old?.packets === packets) continue;
      const fresh = this.#name(denial);
      // An allocation can end between its last packet and the report of it.
      const hasEnded = (end: "from" | "to"): boolean => !!old?.[end].allocation && !fresh[end].allocation;
      const names = old !== undefined && (hasEnded("from") || hasEnded("to")) ? old : fresh;
      const stored = { ...names, key, packets, lastSeen, ...(ports && { ports }) };
      merged.set(identity(stored), stored);
    }
    // Strangers can come from any number of addresses, so they are the first to go.
    const isNamed = ({ from, to }: NamedDenial): number => Number(from.allocation !== null && to.allocation !== null);
    const kept = [...merged.values()]
      .filter(({ lastSeen }) => nowMs - Date.parse(lastSeen) < KEPT_MS)
      .sort((a, b) => isNamed(b) - isNamed(a) || latestFirst(a, b));
    const most = Math.min(MAX_DENIALS, KEPT_IN_ALL / this.#index.hosts.size);
    return fairShare(kept, most, ({ key }) => key.slice(0, key.indexOf(" "))).sort(latestFirst);
  }

  /** Null if the feed does not have the allocation whose rules denied it. */
  #place({ subject: given, ...denial }: Denial): Placed | null {
    const peer = canonicalIp(denial.peer);
    const found = "ip" in given ? this.#receiverAt(given.ip, denial.port) : undefined;
    const subject = "ip" in given ? found?.member : this.#index.member(given.allocation);
    return peer === null || subject === undefined
      ? null
      : { ...denial, subject, peer, port: found?.port ?? denial.port };
  }

  #receiverAt(ip: string, port: number | null): { member: Member; port: number | null } | undefined {
    const member = this.#holderOf(ip);
    if (member !== undefined) return { member, port };
    return this.#index.hosts.mappedAt(ip, port, isLoopback(ip) ? this.#host : undefined);
  }

  #holderOf(ip: string): Member | undefined {
    return this.#local.get(ip) ?? this.#index.holderOf(ip);
  }

  #name({ subject, direction, mode, peer, protocol, packets, lastSeen, ...denial }: Placed): NamedDenial {
    const found = direction === "egress" ? this.#receiverAt(peer, denial.port) : undefined;
    const holder = (found?.member ?? this.#index.member(denial.sender ?? "") ?? this.#holderOf(peer))?.record;
    const own = partyOf(subject.record, null);
    const other = holder ? partyOf(holder, peer) : strangerAt(this.#index.hosts, peer);
    const [from, to, receiver] = direction === "ingress" ? [other, own, subject.record] : [own, other, holder];
    const port = found?.port ?? denial.port;
    const label = receiver?.ports.find((each) => each.port === port)?.label ?? null;
    const named = { direction, mode, from, to, protocol, port, label, packets, lastSeen };
    const rule = this.#denying.find(named, subject.identity, mode);
    if (rule === null) return named;
    const { policy, line, tier, action } = rule;
    return { ...named, tier, ...(line !== null && { rule: { policy, line, tier, action } }) };
  }
}

/** All that tells denials apart but their port. It starts with the subject's ID. */
function flowOf({ subject, direction, mode, peer, sender, protocol }: Placed): string {
  return [subject.record.id, direction, mode, sender ?? peer, protocol].join(" ");
}

function withScansFolded(denials: Placed[]): Placed[] {
  const flows = new MultiMap<Placed>();
  for (const denial of denials) flows.add(flowOf(denial), denial);
  return [...flows.keys()].flatMap((key) => {
    const all = [...flows.get(key)];
    if (all.length <= SCAN_PORTS) return all;
    const last = all.reduce((a, b) => (b.lastSeen > a.lastSeen ? b : a));
    return { ...last, port: null, ports: all.length, packets: all.reduce((sum, { packets }) => sum + packets, 0) };
  });
}
