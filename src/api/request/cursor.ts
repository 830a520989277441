import type { Feed, News } from "../../feed/feed.ts";
import { HttpError } from "../../http/errors.ts";
import { stopAll } from "../../http/parking.ts";
import type { Batch } from "../../model/message.ts";
import { compileSelector, type Matcher, selectEvents } from "../../model/selector.ts";
import { unwellSources } from "../../model/staleness.ts";
import { describeError } from "../../util/errors.ts";
import type { Grant } from "../access/grant.ts";
import { currentIndex } from "./not-ready.ts";
import { isStale, requirePublished, type Selection } from "./selection.ts";
import type { Waiter } from "./waiter.ts";
import type { Work } from "./work.ts";

/** How long a replica may take to reach an index that is in Redis. */
const CATCH_UP_MS = 2_500;
/** A reader that keeps up has missed about this many while it asked again. They cost less than the request itself. */
const FEW_EVENTS = 20;

/** A page of the log above `index`. If Redis has it and cannot be asked, that is a 503 and never a gap. */
export async function readLog(feed: Feed, index: number, keys: Matcher["keys"] = null): Promise<Batch[]> {
  return feed.above(index, keys).catch(unavailable);
}

function unavailable(error: unknown): never {
  throw new HttpError(503, "unavailable", `this replica cannot tell what follows that index. ${describeError(error)}`);
}

/** The request that reads. */
export interface Reader {
  grant: Grant;
  work: Work;
  waiter: Waiter;
}

/** One reader's place in the feed, as seen through its selection. Every blocking route waits by means of this. */
export class Cursor {
  /** In the feed's own terms. Every index that comes in or goes out is in the view's. */
  #index: number;
  readonly #indexOffset: number;
  readonly #feed: Feed;
  readonly #reader: Reader;
  readonly #selected: Selection;
  /** The `stale` that the caller says it last saw. It counts for the first wait. */
  #sawStale: boolean | undefined;

  constructor(feed: Feed, reader: Reader, selected: Selection, from: { index: number; stale: boolean | undefined }) {
    this.#feed = feed;
    this.#reader = reader;
    this.#selected = selected;
    this.#sawStale = from.stale;
    this.#indexOffset = reader.grant.rights.indexOffset;
    this.#index = Math.max(0, from.index - this.#indexOffset);
  }

  /** Everything up to here has been delivered or skipped. */
  get index(): number {
    return this.#index + this.#indexOffset;
  }

  /** Skips all that there is, for a reader that has been told to take a new snapshot. */
  moveToEnd(): void {
    this.#index = currentIndex(this.#feed);
  }

  /**
   * The next selected batches, chained to one another and to where the cursor was. Empty when the wait has ended or
   * `stale` has changed; null when the index is not resumable.
   */
  async next(waitMs: number): Promise<Batch[] | null> {
    const feed = this.#feed;
    const { grant, work, waiter } = this.#reader;
    const from = this.index;
    const deadline = performance.now() + waitMs;
    const stale = this.#sawStale ?? isStale(feed, this.#selected);
    this.#sawStale = undefined;
    await this.catchUp();
    // A caller may ask for old pages of the log many times at once.
    if (feed.eventsAbove(this.#index) > FEW_EVENTS) await work.turn({ first: true });

    for (;;) {
      // A reader that is always behind never parks.
      grant.requireValid();
      // A new writer that lacks a `--meta` takes the key out of every record. That must not pass for removals.
      requirePublished(this.#selected.query, feed);
      if (this.#index !== feed.index) {
        const batches = await this.#readPage(from);
        if (batches === null || batches.length > 0) return batches;
        // Skipping through a long log must not keep others waiting.
        if (this.#index !== feed.index) await work.turn();
        if (waiter.over) return [];
        continue;
      }
      if (isStale(feed, this.#selected) !== stale || !(await this.#park(deadline, stale))) return [];
    }
  }

  async #readPage(from: number): Promise<Batch[] | null> {
    const page = await readLog(this.#feed, this.#index, this.#selected.keys);
    if (page.length === 0) return null;
    const batches: Batch[] = [];
    for (const batch of page) {
      if (batch.prevIndex !== this.#index) return null;
      this.#index = batch.index;
      const events = selectEvents(batch.events, this.#selected);
      if (events.length > 0)
        batches.push({ ...batch, index: this.index, prevIndex: batches.at(-1)?.index ?? from, events });
    }
    return batches;
  }

  /** Waits for news, and moves past the batches that went by without any. False if none came. */
  async #park(deadline: number, stale: boolean): Promise<boolean> {
    const feed = this.#feed;
    const selected = this.#selected;
    const unwell = unwellSources(feed.freshness);
    let heard: News | undefined;
    await this.#reader.waiter.park<News>(deadline - performance.now(), (wake) => {
      const hear = (news: News): void => {
        if (heard !== undefined) return;
        const same = (): boolean =>
          isStale(feed, selected) === stale && `${unwellSources(feed.freshness)}` === `${unwell}`;
        if (news === "freshness" && same()) return;
        heard = news;
        wake(news);
      };
      const stops = [
        feed.listen(selected, hear),
        // A record outside the selection can make it stale by arriving on a failing node. It is counted by another
        // listener, so we look only after all of them have heard.
        ...unwell.map((source) =>
          feed.listen(selected.dependents(source), () => queueMicrotask(() => hear("freshness"))),
        ),
      ];
      // This runs at the very moment that we stop listening, so no batch can slip in between.
      return () => {
        for (const stop of stops) stop();
        if (heard !== "reset") this.#index = typeof heard === "object" ? heard.prevIndex : currentIndex(feed);
      };
    });
    return heard !== undefined;
  }

  /** Another replica, or pub/sub, may have given out an index that has yet to reach us. */
  async catchUp(): Promise<void> {
    const feed = this.#feed;
    if (this.#index <= currentIndex(feed)) return;
    const latest = (await feed.archive?.latest().catch(unavailable)) ?? 0;
    const deadline = performance.now() + CATCH_UP_MS;
    while (currentIndex(feed) < Math.min(latest, this.#index)) {
      if (performance.now() >= deadline || this.#reader.waiter.over) unavailable("It is behind Redis.");
      // A batch that only changes a table has no event to hear of.
      await this.#reader.waiter.park<unknown>(deadline - performance.now(), (wake) => {
        return stopAll(
          feed.listen(compileSelector({}), wake),
          feed.listenToTables(() => wake(null)),
        );
      });
    }
  }
}
