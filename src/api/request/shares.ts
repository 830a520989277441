import PQueue from "p-queue";
import { HttpError } from "../../http/errors.ts";
import { backgroundTurn } from "../../loop/background.ts";
import { Quota } from "./quota.ts";

// docs/access.md states these limits.

/** Of one kind. More would not end sooner, since they share the caller's turns, but each would hold its memory. */
const MAX_COSTLY_RUNNING = 4;
/** Of one kind. Far more than a page or a script asks at once. */
const MAX_COSTLY_QUEUED = 500;
/** An answer with more records than this is large. */
export const LARGE_RECORDS = 10_000;
/** Each holds a list of its records and a piece or two of text: a megabyte or two at 100,000 allocations. */
const MAX_LARGE_ANSWERS = 100;
/** Each holds the texts of a whole repository. */
const MAX_PLANS = 16;
/** A tenth of what the server can hold. */
const MAX_PARKED_BY_TENANT = 5_000;
/** The rest of the server's 50,000 places are kept for the agents and for callers with full access. */
const MAX_PARKED_BY_ALL_TENANTS = 40_000;

/** Divides a replica among its callers. A tenant is a caller without full access. */
export class Shares {
  readonly parkedByTenants = new Quota(
    MAX_PARKED_BY_ALL_TENANTS,
    "queries of callers without full access are blocked already; try another replica",
  );
  /** All callers together have one place in the queue of background work, so they cannot crowd out the service's own. */
  readonly #rounds = new PQueue({ concurrency: 1 });
  /** None is ever removed: only Nomad's administrator can make a new set of rights. */
  readonly #shares = new Map<string, Share>();

  /** Requests with the same `key` are one caller's. See `Rights.shareKey`. */
  of(key: string): Share {
    const share = this.#shares.get(key) ?? new Share(() => this.#rounds.add(backgroundTurn));
    this.#shares.set(key, share);
    return share;
  }
}

/** One caller's part of a replica, however many tokens and requests it has. */
export class Share {
  /** It counts only for a tenant. */
  readonly parked = new Quota(MAX_PARKED_BY_TENANT, "queries with this token's rights are blocked already");
  readonly largeAnswers = new Quota(
    MAX_LARGE_ANSWERS,
    `answers of over ${LARGE_RECORDS} records are under way with this token's rights; try again, or follow /v1/events`,
  );
  readonly plans = new Quota(MAX_PLANS, "plans are under way with this token's rights; try again");
  readonly #nextRound: () => Promise<void>;
  /** Only one of the caller's steps at a time waits for a round, so callers alternate, whatever each has queued. */
  readonly #steps = new PQueue({ concurrency: 1 });
  readonly #costly = new Map<string, PQueue>();

  constructor(nextRound: () => Promise<void>) {
    this.#nextRound = nextRound;
  }

  /** Resolves when the caller may do one slice of work. A `first` one goes ahead of its other requests' next ones. */
  turn(first: boolean): Promise<void> {
    return this.#steps.add(this.#nextRound, { priority: Number(first) });
  }

  /** Each kind has a queue of its own, so that searches that wait for Redis hold up no snapshot. */
  async enqueue<T>(kind: string, call: () => Promise<T>): Promise<T> {
    const queue = this.#costly.get(kind) ?? new PQueue({ concurrency: MAX_COSTLY_RUNNING });
    this.#costly.set(kind, queue);
    if (queue.size >= MAX_COSTLY_QUEUED) {
      const message = `${MAX_COSTLY_QUEUED} calls for ${kind} are waiting with this token's rights; ask fewer at once`;
      throw new HttpError(429, "too_many_queries", message);
    }
    return queue.add(call);
  }
}
