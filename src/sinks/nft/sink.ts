import type { Update } from "../../client/types.ts";
import type { Snapshot } from "../../model/message.ts";
import type { Allocation } from "../../model/record.ts";
import { type HeldSet, readSets, type SetChange, writeSets } from "../../nftables/address-sets.ts";
import { diffLists } from "../../util/list-diff.ts";
import { MultiMap } from "../../util/multimap.ts";
import type { Sink } from "../keep.ts";
import type { SinkLog } from "../outage-log.ts";
import { type SetMembers, WantedMembers } from "./members.ts";
import { type Omission, type SetSpec, type Standpoint, wantedSets } from "./sets.ts";

export interface NftOptions {
  table: string;
  specs: SetSpec[];
  node: string | undefined;
  shared: boolean | undefined;
  /** Whether several nodes have the name in `node`. */
  isNameShared: () => Promise<boolean>;
  /** The selection as the service has it now. Null while a failing source may be hiding an address. */
  wholeSelection: () => Promise<Pick<Snapshot, "allocations" | "stale"> | null>;
  recheckMs: number;
}

/** Reading 50,000 addresses back takes half a second, for which changes wait. This bounds its share of the time. */
const REST_FACTOR = 100;

/** Keeps nftables sets equal to selectors. It writes each change alone, and now and then compares with the kernel. */
export class NftSink implements Sink {
  readonly maxRetryMs: number;
  readonly #options: NftOptions;
  readonly #log: SinkLog;
  /** Null while the kernel may hold something else. */
  #members: WantedMembers | null = null;
  #intervalSets = new Set<string>();
  /** The IDs of the nodes that we have seen answer to `--node`. */
  #nodeIds = new Set<string>();
  /** By set, what the kernel held at our start and no record has accounted for. Null before we have looked. */
  #inherited: Map<string, Set<string>> | null = null;
  #compareAt = 0;
  #warned = new Set<string>();

  constructor(options: NftOptions, log: SinkLog) {
    this.maxRetryMs = options.recheckMs;
    this.#options = options;
    this.#log = log;
  }

  get recheckMs(): number {
    return this.#compareAt - performance.now();
  }

  async apply({ allocations }: Pick<Update, "allocations">, changed: boolean, ids: readonly string[]): Promise<void> {
    const members = this.#members;
    this.#members = null;
    const newNode = this.#nodesIn(ids.flatMap((id) => allocations.get(id) ?? [])).some((id) => !this.#nodeIds.has(id));
    const written = members !== null && !newNode && (await this.#writeChange(members, allocations, ids));
    this.#members = written && this.recheckMs > 0 ? members : await this.#compare(allocations, written || !changed);
  }

  /** False if the kernel did not take it, as after a flush. */
  async #writeChange(
    members: WantedMembers,
    records: ReadonlyMap<string, Allocation>,
    ids: readonly string[],
  ): Promise<boolean> {
    this.#warn(members.update(records, ids));
    this.#handOverInherited(members);
    const sets = members.sets.filter(({ added, removed }) => added.length + removed.length > 0);
    const changes = sets.map((set) =>
      this.#intervalSets.has(set.name) ? rewrite(set) : { ...set, add: set.added, remove: set.removed },
    );
    try {
      if (changes.length > 0) await writeSets(this.#options.table, changes);
    } catch {
      return false;
    }
    for (const { name, added, removed } of sets) this.#log.info(describeChange(name, false, removed, added));
    return true;
  }

  /** Works out every set anew, and rewrites those of which the kernel holds something else. */
  async #compare(records: ReadonlyMap<string, Allocation>, isRepair: boolean): Promise<WantedMembers> {
    const { table, specs, node, shared, isNameShared, recheckMs } = this.#options;
    const isShared = await isNameShared();
    this.#nodeIds = new Set(this.#nodesIn([...records.values()]));
    const standpoint = { node, shared, nameIsShared: isShared || this.#nodeIds.size > 1 };
    const members = new WantedMembers(specs, standpoint);
    const omissions = members.update(records, [...records.keys()]);
    this.#warn(omissions);
    this.#warned = new Set(omissions.map(keyOf));

    const startedAt = performance.now();
    const held = await readSets(
      table,
      members.sets.map(({ name }) => name),
    );
    this.#compareAt = performance.now() + Math.max(recheckMs, restMs(held, performance.now() - startedAt));
    this.#intervalSets = new Set([...held].flatMap(([name, { interval }]) => (interval ? name : [])));

    await this.#keepInherited(members, held, standpoint);

    const differences = members.sets.flatMap((set) => {
      const ips = held.get(set.name)?.ips;
      const { removed, added } = diffLists([...(ips ?? [])], [...set.counts.keys()]);
      if (ips !== undefined && removed.length + added.length === 0) return [];
      return {
        change: rewrite(set, ips === undefined),
        line: describeChange(set.name, ips === undefined, removed, added),
      };
    });
    if (differences.length > 0)
      await writeSets(
        table,
        differences.map(({ change }) => change),
      );
    for (const { line } of differences) this.#log.info(isRepair ? `repaired ${line}` : line);
    return members;
  }

  /** While a list may be short, an address that it lacks need not have been released. */
  async #keepInherited({ sets }: WantedMembers, held: Map<string, HeldSet>, standpoint: Standpoint): Promise<void> {
    const isFirst = this.#inherited === null;
    const inherited = this.#inherited ?? new Map([...held].map(([name, { ips }]) => [name, new Set(ips)]));
    this.#inherited = inherited;
    const keepOnly = (name: string, isKept: (ip: string) => boolean): void => {
      const ips = [...(inherited.get(name) ?? [])].filter(isKept);
      if (ips.length === 0) inherited.delete(name);
      else inherited.set(name, new Set(ips));
    };
    for (const { name, counts } of sets) keepOnly(name, (ip) => !counts.has(ip));
    if (inherited.size === 0) return;

    // The service may be ahead of our records, so it is its own records that must account for an address.
    const selection = await this.#options.wholeSelection();
    const isWhole = selection !== null && !this.#awaitsOwnBridge(selection);
    if (isWhole) {
      for (const { name, ips } of wantedSets(this.#options.specs, selection.allocations, standpoint).sets) {
        const wanted = new Set(ips);
        keepOnly(name, (ip) => wanted.has(ip));
      }
    }
    for (const { name, counts } of sets) {
      const ips = [...(inherited.get(name) ?? [])];
      for (const ip of ips) counts.set(ip, 1);
      if (isFirst && !isWhole && ips.length > 0)
        this.#log.warn(`${name} keeps ${abridged(ips, " ")} for now, since a failing source may know whose that is`);
    }
  }

  /** An inherited address that a record has come to account for is that record's, and goes when it does. */
  #handOverInherited({ sets }: WantedMembers): void {
    for (const { name, counts } of sets) {
      const ips = this.#inherited?.get(name) ?? new Set();
      for (const ip of ips) {
        const count = counts.get(ip) ?? 0;
        if (count > 1 && ips.delete(ip)) counts.set(ip, count - 1);
      }
    }
  }

  /** `wholeSelection` is whole for a machine outside, which has no use for an address of a node's own bridges. */
  #awaitsOwnBridge({ allocations, stale }: Pick<Snapshot, "allocations" | "stale">): boolean {
    const isAwaited = ({ node, addressStatus }: Allocation): boolean =>
      [node.id, node.name].includes(this.#options.node ?? "") && ["pending", "unobserved"].includes(addressStatus);
    return stale && allocations.some(isAwaited);
  }

  #nodesIn(records: Allocation[]): string[] {
    return records.flatMap(({ node: { id, name } }) => (name === this.#options.node ? id : []));
  }

  #warn(omissions: Omission[]): void {
    const news = omissions.filter((omission) => !this.#warned.has(keyOf(omission)));
    for (const line of describeOmissions(news)) this.#log.warn(line);
    for (const omission of news) this.#warned.add(keyOf(omission));
  }
}

/** Small sets are read as often as `--recheck` says, however slow the machine is. */
function restMs(held: Map<string, HeldSet>, tookMs: number): number {
  return [...held.values()].some(({ ips }) => ips.size > 1_000) ? REST_FACTOR * tookMs : 0;
}

function rewrite({ name, family, counts }: SetMembers, isNew = false): SetChange {
  return { name, family, first: isNew ? "create" : "flush", remove: [], add: [...counts.keys()] };
}

function describeChange(set: string, created: boolean, removed: string[], added: string[]): string {
  const words = [...(created ? ["created"] : []), ...removed.map((ip) => `-${ip}`), ...added.map((ip) => `+${ip}`)];
  return `${set}: ${abridged(words, " ")}`;
}

function keyOf({ set, record, reason }: Omission): string {
  return `${set} ${record.id} ${reason}`;
}

/** One line for each set and reason. */
export function describeOmissions(omissions: Omission[]): string[] {
  const names = new MultiMap<string>();
  const kinds = new Map<string, Omission>();
  for (const omission of omissions) {
    const kind = `${omission.set} ${omission.reason}`;
    kinds.set(kind, omission);
    names.add(kind, `${omission.record.name} (${omission.record.id.slice(0, 8)})`);
  }
  return [...kinds].map(
    ([kind, { set, reason }]) => `${set} leaves out ${abridged([...names.get(kind)], ", ")}: ${reason}`,
  );
}

function abridged(items: string[], separator: string, most = 10): string {
  return items.slice(0, most).join(separator) + (items.length > most ? ` and ${items.length - most} more` : "");
}
