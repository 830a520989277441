// Follows the service's status and its events, by blocking queries: EventSource could not send a token.

import type { AllocationEvent, Message } from "../model/message.ts";
import type { Status } from "../model/status.ts";
import { failedWith, get, type ServiceError, sleep } from "./service.ts";

const WAIT = "10s";
const RETRY_MS = 1_000;
const STATUS_MS = 2_000;
/** A busy cluster's changes are fetched a few at a time, rather than one by one. */
const GATHER_MS = 100;
const LATEST_CHANGES = 30;
/** After an answer this large the page skips to the present, so that a mass change is not downloaded whole. */
const FLOOD_EVENTS = 500;

/** An event, or a stretch of time whose events the page does not have. */
export type ChangeRow = { key: string; time: string } & ({ event: AllocationEvent } | { missed: string });

interface Live {
  /** The last that the service gave. */
  status: Status | null;
  /** It stays true when the service restarts and has none yet, since what is on screen is still worth seeing. */
  hasHadSnapshot: boolean;
  /** Why the events cannot be had. */
  failure: ServiceError | null;
  /** When the page last knew that it was current; null if it never has been. */
  currentAt: number | null;
  /** The newest first. */
  changes: ChangeRow[];
}

export const live: Live = { status: null, hasHadSnapshot: false, failure: null, currentAt: null, changes: [] };

/** Has `update` whenever `live` has changed, and `records` when any record may have. */
export const news = new EventTarget();

function announce(type: "update" | "records"): void {
  news.dispatchEvent(new Event(type));
}

/** Resolves once `live.status` is known. */
export const firstStatus: Promise<void> = new Promise((resolve) => {
  news.addEventListener("update", () => live.status !== null && resolve());
});

export async function followEvents(): Promise<never> {
  let index: number | null = null;
  let wait = "0s";
  let stale = false;
  for (;;) {
    try {
      // Without a snapshot there is no index. The query for 0 then fails, and says why.
      index ??= (await readStatus()).index;
      const answer: { index: number; stale: boolean; batches: Message[] } = await get("v1/events", {
        index: String(index ?? 0),
        wait,
        stale: String(stale),
      });
      if (wait === "0s" || answer.batches.length > 0) announce("records");
      if (!answer.stale || (wait === WAIT && !stale)) live.currentAt = Date.now();
      // Only the status says what is failing, or that it no longer is.
      if (answer.stale !== stale || live.failure !== null) await readStatus();
      stale = answer.stale;
      live.failure = null;
      index = answer.index;
      wait = WAIT;
      if (remember(answer.batches) >= FLOOD_EVENTS) {
        noteMissed("Many allocations changed at once. Not all of those changes are listed.");
        [index, wait] = [null, "0s"];
      }
    } catch (error) {
      if (failedWith(error, 410)) {
        if (index !== null) noteMissed("Some changes may have been missed: the service no longer has them.");
        index = null;
      } else live.failure = error as ServiceError;
      wait = "0s";
    }
    announce("update");
    await sleep(live.failure === null ? GATHER_MS : RETRY_MS);
  }
}

/** Returns how many events there were. */
function remember(batches: Message[]): number {
  const changes = batches.flatMap(({ index, time, events }) =>
    events.map((event) => ({ key: `${index} ${event.id}`, time, event })),
  );
  live.changes = [...changes.toReversed(), ...live.changes].slice(0, LATEST_CHANGES);
  return changes.length;
}

function noteMissed(missed: string): void {
  const time = new Date().toISOString();
  live.changes = [{ key: time, time, missed }, ...live.changes].slice(0, LATEST_CHANGES);
}

async function readStatus(): Promise<Status> {
  live.status = await get<Status>("v1/status");
  live.hasHadSnapshot ||= live.status.index !== null;
  if (live.status.index !== null && !live.status.stale) live.currentAt = Date.now();
  announce("update");
  return live.status;
}

export async function followStatus(): Promise<never> {
  for (;;) {
    await sleep(STATUS_MS);
    await readStatus().catch((error: ServiceError) => {
      // `followEvents` reports any other failure. Its query may stay blocked for a while after a token is replaced.
      if (error.status !== 401) return;
      live.failure = error;
      announce("update");
    });
  }
}
