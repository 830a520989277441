import type { Class, Host, Identity, PeerList } from "./member.ts";
import type { SharedSet } from "./shared-set.ts";

/** The nodes whose rules have changed at one index. Each set holds the next. */
export interface Concerned {
  /** Some set of theirs has changed. */
  all: Set<Host>;
  /** They may also need other sets than before. */
  replanned: Set<Host>;
  /** They may also have lost a guard. */
  guardsChanged: Set<Host>;
}

export type Degree = keyof Concerned;
const DEGREES: Degree[] = ["guardsChanged", "replanned", "all"];

/** Who holds a set. The hosts of an identity are read only once, however many sets lead to it. */
export interface Readers {
  hosts?: Iterable<Host>;
  /** The nodes that run these. */
  running?: Iterable<Identity>;
}

export function governedBy(list: PeerList): Readers {
  return { running: [...list.classes].flatMap(({ identities }) => [...identities]) };
}

export function peersOf({ lists }: Class): Iterable<Identity> {
  return lists.flatMap(({ identities, purpose }) => (purpose === "mapped" ? [] : [...identities]));
}

/** Collects what one index changes, and works out whom that concerns. The work follows the number of those nodes. */
export class Changes {
  readonly #touched = new Map<SharedSet, () => Readers>();
  readonly #readers = new Map(
    DEGREES.map((degree) => [degree, { hosts: new Set<Host>(), running: new Set<Identity>() }]),
  );

  /** To be called for a set that is about to be edited. Its readers are concerned unless the edits cancel out. */
  touch(set: SharedSet, readers: () => Readers): SharedSet {
    this.#touched.set(set, readers);
    return set;
  }

  concern(degree: Degree, { hosts = [], running = [] }: Readers): void {
    const known = this.#readers.get(degree);
    for (const host of hosts) known?.hosts.add(host);
    for (const identity of running) known?.running.add(identity);
  }

  *commit(cluster: Pick<ReadonlyMap<string, Host>, "get" | "size">): Generator<void, Concerned> {
    for (const [set, readers] of this.#touched) {
      if (set.commit()) this.concern("all", readers());
      yield;
    }
    const concerned: Concerned = { all: new Set(), replanned: new Set(), guardsChanged: new Set() };
    let inner = new Set<Host>();
    for (const [degree, { hosts, running }] of this.#readers) {
      inner = new Set([...inner, ...hosts]);
      // A few large jobs bring in every node of the cluster. The other allocations then need not be looked at.
      const gone = [...inner].filter((host) => cluster.get(host.id) !== host).length;
      for (const identity of running) {
        if (inner.size - gone === cluster.size) break;
        for (const { host } of identity.members) inner.add(host);
        yield;
      }
      concerned[degree] = inner;
    }
    return concerned;
  }
}
