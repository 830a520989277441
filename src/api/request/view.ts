import type { Feed } from "../../feed/feed.ts";
import { NODE_NAMES_TABLE } from "../../feed/node-names.ts";
import { HttpError } from "../../http/errors.ts";
import type { Period } from "../../input/logged-time.ts";
import { nearestName } from "../../input/spelling.ts";
import { idOf, nodeOf, type PackedRecord, unpackEach } from "../../model/packed-record.ts";
import type { Allocation, Node } from "../../model/record.ts";
import type { SelectorQuery } from "../../model/selector.ts";
import type { Freshness, SourceStatus, Unread } from "../../model/status.ts";
import { redact } from "../access/redact.ts";
import type { Owned, Rights } from "../access/rights.ts";
import { Cursor, type Reader } from "./cursor.ts";
import { currentIndex, notReady } from "./not-ready.ts";
import { recordsAt } from "./records-at.ts";
import { failingSources, isStale, requirePublished, type Selection, selection } from "./selection.ts";
import type { PackedSnapshot, Snapshots } from "./snapshots.ts";
import { ID_LENGTH } from "./sorted.ts";

/** The feed as one request's caller may see it. Routes have no other way to it, so none of them has to filter. */
export class View {
  readonly #feed: Feed;
  readonly #snapshots: Snapshots;
  readonly #reader: Reader;
  readonly #rights: Rights;

  constructor(feed: Feed, snapshots: Snapshots, reader: Reader) {
    this.#feed = feed;
    this.#snapshots = snapshots;
    this.#reader = reader;
    this.#rights = reader.grant.rights;
  }

  /** Whether the caller has the service's own token, or rights that are equal to its. */
  get seesAll(): boolean {
    return this.#rights.equalsService;
  }

  seesNamespace(namespace: string): boolean {
    return this.#rights.seesNamespace(namespace);
  }

  sees(allocation: Owned): boolean {
    return this.#rights.sees(allocation);
  }

  /** Refuses a namespace that the caller cannot read, whether or not it exists. */
  requireNamespace(namespace: string): void {
    if (this.seesNamespace(namespace)) return;
    const message = `this token has no read-job in a namespace called ${JSON.stringify(namespace)}`;
    const meant = nearestName(namespace, this.#rights.namespaces ?? []);
    throw new HttpError(403, "forbidden", meant === null ? message : `${message}. Did you mean ${meant}?`);
  }

  /** Refuses a caller that does not see everything, and gives any other the feed itself. */
  requireFullAccess(): Feed {
    if (this.seesAll) return this.#feed;
    throw new HttpError(403, "forbidden", "this needs a token that can read every namespace and the nodes");
  }

  /** Throws a 401, 410 or 503 once the caller's rights are no longer what they were when the request began. */
  requireSameRights(): void {
    this.#reader.grant.requireValid();
  }

  /** A team may not list the nodes, but is told this of a name or an ID that it knows. Null until they are listed. */
  hasNode(nameOrId: string): boolean | null {
    const table = this.#feed.table(NODE_NAMES_TABLE);
    return table && (table.has(nameOrId) || [...table.values()].includes(nameOrId));
  }

  get store(): "memory" | "redis" {
    return this.#feed.archive === null ? "memory" : "redis";
  }

  /** How many records the caller may see. */
  get size(): number {
    return this.#rights.namespaces === null ? this.#feed.records.size : [...this.visible()].length;
  }

  /** Whether there is a snapshot yet. */
  get ready(): boolean {
    return this.#feed.index !== null;
  }

  /** Resolves once there is one, or the time is up. */
  async untilReady(waitMs: number): Promise<void> {
    if (!this.ready) await this.#reader.waiter.park<unknown>(waitMs, (wake) => this.#feed.listenToTables(wake));
  }

  /** The feed's index, as this view counts it: see `Rights.indexOffset`. A 503 until there is a snapshot. */
  get index(): number {
    this.#requireSnapshot();
    return currentIndex(this.#feed) + this.#rights.indexOffset;
  }

  #requireSnapshot(): void {
    if (!this.ready) throw notReady(this.freshness);
  }

  get writerSettings(): Feed["writerSettings"] {
    return this.#feed.writerSettings;
  }

  get freshness(): Freshness {
    const { freshness } = this.#feed;
    return this.seesAll ? freshness : redact(freshness, this.#rights, () => this.nodes());
  }

  /** An empty list would empty a firewall's set, so a query that can never match is refused. */
  select(query: SelectorQuery): Selection {
    for (const namespace of query.namespace ?? []) {
      if (!namespace.includes("*")) this.requireNamespace(namespace);
    }
    requirePublished(query, this.#feed);
    return selection(query, this.#rights);
  }

  /** Selects by ID, or by the start of one. A whole ID may be that of an allocation that is still to come. */
  selectOne(prefix: string): Selection & { id: string } {
    this.#requireSnapshot();
    const ids = prefix.length === ID_LENGTH ? [prefix] : this.idsStartingWith(prefix);
    const [id] = ids;
    if (ids.length > 1) throw new HttpError(400, "ambiguous_prefix", `${ids.length} allocations start with ${prefix}`);
    if (id === undefined) throw this.absent(prefix);
    return { ...selection({}, this.#rights, id), id };
  }

  record(id: string): Allocation | undefined {
    const record = this.#feed.records.get(id);
    return record !== undefined && this.sees(record) ? record : undefined;
  }

  /** The answer for an ID, or the start of one, that no record has. It is no 404 if Nomad has such an allocation. */
  absent(prefix: string): HttpError {
    const unread = this.#unread().find((each) => each.id.startsWith(prefix) && this.sees(each));
    return unread === undefined
      ? new HttpError(404, "not_found", `no live allocation has the ID ${prefix}`)
      : new HttpError(503, "unread", `allocation ${unread.id} cannot be read from Nomad; /v1/status says why`);
  }

  /** The selected records, by ID, all at once. Where they may be many, use `snapshot`. */
  records(selected: Selection): readonly Allocation[] {
    this.#requireSnapshot();
    return this.#feed.select(selected);
  }

  /** The selected records, by ID, found without holding up anything else. Others may share the list. */
  async snapshot(selected: Selection): Promise<PackedSnapshot> {
    this.#requireSnapshot();
    const wasStale = this.isStale(selected);
    const { index, allocations } = await this.#snapshots.of(this.#feed, selected, this.#reader.work);
    this.requireSameRights();
    return { index: index + this.#rights.indexOffset, stale: wasStale || this.isStale(selected), allocations };
  }

  /** Every record that the caller may see, in no order. It is for work in slices. */
  scan(): Iterable<Allocation> {
    return unpackEach(this.visible());
  }

  idsStartingWith(prefix: string): string[] {
    const ids: string[] = [];
    for (const packed of this.visible()) if (idOf(packed).startsWith(prefix)) ids.push(idOf(packed));
    return ids;
  }

  /** The nodes that run an allocation which the caller may see. */
  nodes(): Node[] {
    const nodes = new Map<string, Node>();
    for (const packed of this.visible()) nodes.set(nodeOf(packed).id, nodeOf(packed));
    return [...nodes.values()];
  }

  /** The same records as `scan`, packed. */
  visible(): Iterable<PackedRecord> {
    // A caller's keys are its namespaces and its own ID, and it sees all that is filed under those.
    return this.#rights.namespaces === null ? this.#feed.records.allPacked() : this.#feed.candidates(this.select({}));
  }

  async recordsAt(selected: Selection, period: Period): Promise<PackedSnapshot> {
    this.#requireSnapshot();
    const { work } = this.#reader;
    const then = await work.costly("past records", () => recordsAt(this.#feed, selected, period, work));
    this.requireSameRights();
    return { ...then, index: then.index + this.#rights.indexOffset };
  }

  isStale(selected: Selection): boolean {
    return isStale(this.#feed, selected);
  }

  /** They are not redacted: their messages, and the nodes and allocations that they list, may be another team's. */
  failingSources(selected: Selection): SourceStatus[] {
    return failingSources(this.#feed, selected);
  }

  /** Whether we may have missed something that Nomad has said about the selection, whatever the other sources do. */
  mayBeOutdated(selected: Selection): boolean {
    return this.#feed.freshness.stale || this.#unread().some(selected.mayMatch);
  }

  #unread(): Unread[] {
    return this.#feed.freshness.sources.flatMap(({ unread }) => unread ?? []);
  }

  /** A place in the log to wait at. `stale` is what the caller last saw, if it has said. */
  follow(selected: Selection, index: number, stale?: boolean): Cursor {
    this.#requireSnapshot();
    return new Cursor(this.#feed, this.#reader, selected, { index, stale });
  }
}
