import type { Allocation } from "../model/record.ts";
import { PAST_MS } from "../protocol/enforcement-report.ts";
import type { ReleaseRow } from "../protocol/set-schemas.ts";
import { SET_KEYS } from "../protocol/sets.ts";
import type { Step } from "./classifier.ts";
import type { Hosts } from "./hosts.ts";
import { ipsOf, isPeerIn, type Member, type PeerList } from "./member.ts";
import { SharedSet } from "./shared-set.ts";

/** Minutes of the busiest cluster. */
const MAX_RECENT = 10_000;

/** A peer has let go of cluster-scoped addresses, which any node may give out next. */
export interface Release {
  holder: string;
  ips: string[];
  /** The lists that allowed it. */
  lists: PeerList[];
  /** The feed's index, and the time on the monotonic clock. */
  at: number;
  ms: number;
}

/** The releases of the last minutes, and the set that tells all nodes of those which some node has not confirmed. */
export class Releases {
  readonly set = new SharedSet(SET_KEYS.releases, () => this.#texts.values());
  readonly #hosts: Hosts;
  /** The oldest first. */
  readonly #recent = new Set<Release>();
  readonly #texts = new Map<string, string>();

  constructor(hosts: Hosts) {
    this.#hosts = hosts;
  }

  get recent(): ReadonlySet<Release> {
    return this.#recent;
  }

  /** To be called before an allocation changes to this record, or with null ends. */
  note(old: Member, record: Allocation | null, at: number): void {
    const allows = (list: PeerList): boolean => list.purpose !== "deny" && isPeerIn(old, list);
    const lists = [...old.identity.peerOf].filter(allows);
    if (lists.length === 0) return;
    const [before, kept] = [old.record, record === null ? [] : ipsOf(record, "cluster")];
    const ips = ipsOf(before, "cluster").filter((ip) => !kept.includes(ip));
    if (ips.length === 0) return;
    const ms = performance.now();
    this.#recent.add({ holder: before.id, ips, lists, at, ms });
    for (const each of this.#recent) {
      if (this.#recent.size <= MAX_RECENT && ms - each.ms <= PAST_MS) break;
      this.#recent.delete(each);
    }
  }

  /** Takes in a row of the writer's table. */
  setRow(key: string, row: ReleaseRow | null, { changes }: Step): void {
    const set = changes.touch(this.set, () => ({ hosts: this.#hosts.all }));
    const [old, text] = [this.#texts.get(key), row && JSON.stringify(row)];
    if (old !== undefined) set.edit(old, -1);
    if (text === null) return void this.#texts.delete(key);
    this.#texts.set(key, text);
    set.edit(text, 1);
  }
}
