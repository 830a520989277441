import type { Logger } from "pino";
import { Memory, type Shown } from "../client/memory.ts";
import type { Follower } from "../client/over-http.ts";
import type { Zone } from "../dns/zone.ts";
import type { ZoneRecords } from "../dns/zone-records.ts";
import type { Batch } from "../model/message.ts";
import type { Allocation } from "../model/record.ts";
import { unwellSources } from "../model/staleness.ts";
import { type Freshness, feedIsStale } from "../model/status.ts";
import { OutageLog } from "../sinks/outage-log.ts";

/** Keeps the zone level with the feed. The library's `watch` would hold every record a second time, as plain objects. */
export class ZoneMirror implements Follower {
  index: number | null = null;
  readonly #zone: Zone;
  readonly #log: Logger;
  readonly #outages: OutageLog;
  readonly #memory = new Memory();

  constructor(zone: Zone, log: Logger) {
    this.#zone = zone;
    this.#log = log;
    this.#outages = new OutageLog(log);
  }

  held(id: string): Allocation | undefined {
    return this.#zone.records?.get(id);
  }

  allHeld(): Iterable<Allocation> {
    return this.#zone.records?.values() ?? [];
  }

  get remembers(): boolean {
    return !this.#memory.isEmpty;
  }

  emptyRecords(): ZoneRecords {
    return this.#zone.emptyRecords();
  }

  replace(index: number, records: ZoneRecords): void {
    const remembered = this.#memory.replace(this.allHeld(), records);
    this.#zone.replace(index, records);
    this.#show(remembered);
    if (this.index === null) this.#log.info({ allocations: records.size }, "answering");
    this.index = index;
  }

  apply(batch: Batch): void {
    this.#zone.apply(batch);
    this.#show(this.#memory.apply(batch.events));
    this.index = batch.index;
  }

  setFreshness(freshness: Freshness): void {
    if (freshness.problem !== null) this.#outages.failed(freshness.problem);
    if (this.index === null) return;
    const stale = feedIsStale(freshness) || unwellSources(freshness).length > 0;
    this.#show(this.#memory.setStale(stale));
    this.#outages.setStale(stale || this.remembers);
  }

  #show(records: Shown): void {
    for (const [id, record] of records) this.#zone.records?.put(id, record);
  }
}
