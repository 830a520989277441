import type { ServerResponse } from "node:http";
import { setImmediate } from "node:timers/promises";
import type { Feed, News } from "../feed/feed.ts";
import { HttpError } from "../http/errors.ts";
import type { Parking } from "../http/parking.ts";
import { describeError } from "../model/errors.ts";
import type { Batch } from "../model/message.ts";
import { compileSelector, type Matcher, namesServices, type SelectorQuery, selectEvents } from "../model/selector.ts";
import { selectionIsStale } from "../model/status.ts";

/** How long a replica may take to reach an index that is in Redis. */
const CATCH_UP_MS = 2_500;

/** What a query selects. Equal selections have equal keys. */
export interface Selection extends Matcher {
  key: string;
  /** Any registration could change what it selects. */
  byService: boolean;
}

export function selection(query: SelectorQuery): Selection {
  return { ...compileSelector(query), key: JSON.stringify(query), byService: namesServices(query) };
}

export function currentIndex(feed: Feed): number {
  if (feed.index !== null) return feed.index;
  const { problem, sources } = feed.freshness;
  const reason = problem ?? sources.find(({ state }) => state === "failing")?.message ?? "it is being read";
  throw new HttpError(503, "not_ready", `there is no whole snapshot yet: ${reason}`);
}

export function isStale(feed: Feed, selected: Selection): boolean {
  return selectionIsStale(feed.freshness, selected.byService, () => feed.select(selected));
}

/** A page of the log above `index`. If Redis has it and cannot be asked, that is a 503 and never a gap. */
export async function readLog(feed: Feed, index: number): Promise<Batch[]> {
  return feed.above(index).catch(unavailable);
}

function unavailable(error: unknown): never {
  throw new HttpError(503, "unavailable", `this replica cannot tell what follows that index. ${describeError(error)}`);
}

/** One reader's place in the feed, as seen through its selection. Every blocking route waits by means of this. */
export class Cursor {
  /** Everything up to here has been delivered or skipped. */
  index: number;
  readonly #feed: Feed;
  readonly #parking: Parking;
  readonly #selected: Selection;
  readonly #response: ServerResponse;

  constructor(context: { feed: Feed; parking: Parking }, selected: Selection, index: number, response: ServerResponse) {
    this.#feed = context.feed;
    this.#parking = context.parking;
    this.#selected = selected;
    this.#response = response;
    this.index = index;
  }

  /**
   * The next selected batches, chained to one another and to where the cursor was. Empty when the wait has ended or
   * `stale` has changed; null when the index is not resumable.
   */
  async next(waitMs: number): Promise<Batch[] | null> {
    const feed = this.#feed;
    const from = this.index;
    const deadline = performance.now() + waitMs;
    const stale = isStale(feed, this.#selected);
    await this.catchUp();

    for (;;) {
      if (this.index !== feed.index) {
        const batches = await this.#readPage(from);
        if (batches === null || batches.length > 0) return batches;
        // Skipping through a long log must not keep others waiting.
        if (this.index !== feed.index) await setImmediate();
        if (this.#parking.over(this.#response)) return [];
        continue;
      }
      if (isStale(feed, this.#selected) !== stale || !(await this.#park(deadline, stale))) return [];
    }
  }

  async #readPage(from: number): Promise<Batch[] | null> {
    const page = await readLog(this.#feed, this.index);
    if (page.length === 0) return null;
    const batches: Batch[] = [];
    for (const batch of page) {
      if (batch.prevIndex !== this.index) return null;
      this.index = batch.index;
      const events = selectEvents(batch.events, this.#selected);
      if (events.length > 0) batches.push({ ...batch, prevIndex: batches.at(-1)?.index ?? from, events });
    }
    return batches;
  }

  /** Waits for news, and moves past the batches that went by without any. False if none came. */
  async #park(deadline: number, stale: boolean): Promise<boolean> {
    const feed = this.#feed;
    let heard: News | undefined;
    await this.#parking.park<News>(this.#response, deadline - performance.now(), (wake) => {
      const unlisten = feed.listen(this.#selected, (news) => {
        if (news === "freshness" && isStale(feed, this.#selected) === stale) return;
        heard = news;
        wake(news);
      });
      // This runs at the very moment that we stop listening, so no batch can slip in between.
      return () => {
        unlisten();
        if (heard !== "reset") this.index = typeof heard === "object" ? heard.prevIndex : currentIndex(feed);
      };
    });
    return heard !== undefined && heard !== "freshness";
  }

  /** Another replica, or pub/sub, may have given out an index that has yet to reach us. */
  async catchUp(): Promise<void> {
    const feed = this.#feed;
    if (this.index <= currentIndex(feed)) return;
    const latest = (await feed.archive?.latest().catch(unavailable)) ?? 0;
    const deadline = performance.now() + CATCH_UP_MS;
    while (currentIndex(feed) < Math.min(latest, this.index)) {
      const news = await this.#parking.park<News>(this.#response, deadline - performance.now(), (wake) =>
        feed.listen(compileSelector({}), wake),
      );
      if (news === undefined) unavailable("It is behind Redis.");
    }
  }
}
