import { LRUCache } from "lru-cache";
import PQueue from "p-queue";
import { HttpError } from "../../http/errors.ts";
import { WorkloadIdentities } from "./identities.ts";
import type { NomadAcl } from "./nomad-acl.ts";
import type { Owned, Rights } from "./rights.ts";

/** Known callers are checked on connections of their own, so no number of newcomers can hold them up. */
const CONNECTIONS = 2;
/** Beyond this, a newcomer would wait for longer than its client does. */
const MAX_QUEUED = 2_000;
/** A newcomer that has waited this long for its turn is turned away. Nomad may be frozen. */
const TURN_MS = 5_000;

/** How many tokens may fail in a second before the next ones are turned away without asking Nomad. */
const FAILURES = { fromOneOrigin: 10, inAll: 50 };
const WINDOW_MS = 1_000;
const ALL_ORIGINS = "*";

const ACL_TOKEN = /^[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}$/i;

export interface Admission {
  rights: Rights;
  own: Owned | null;
}

/** Asks Nomad about the tokens that we have not seen before, and bounds what wrong ones can cost it. */
export class Newcomers {
  readonly #acl: NomadAcl;
  readonly #identities: WorkloadIdentities;
  readonly #signal: AbortSignal;
  readonly #queue = new PQueue({ concurrency: CONNECTIONS });
  readonly #failures = new LRUCache<string, number>({ max: 10_000, ttl: WINDOW_MS, noUpdateTTL: true });

  constructor(acl: NomadAcl, signal: AbortSignal) {
    this.#acl = acl;
    this.#identities = new WorkloadIdentities(acl, signal);
    this.#signal = signal;
  }

  /** Null if the token is refused. `address` is the caller's. Throws a 429, or whatever keeps Nomad from answering. */
  async verdict(token: string, address: string): Promise<Admission | null> {
    const own = ACL_TOKEN.test(token) ? null : await this.#identities.allocationOf(token);
    if (own === null && !ACL_TOKEN.test(token)) return null;
    // A genuine identity is charged to its namespace, so that guessed tokens cannot keep a task from starting.
    const budgets: [origin: string, limit: number][] =
      own === null
        ? [
            [address, FAILURES.fromOneOrigin],
            [ALL_ORIGINS, FAILURES.inAll],
          ]
        : [[`namespace ${own.namespace}`, FAILURES.fromOneOrigin]];
    const requireBudget = (): void => {
      if (budgets.every(([origin, limit]) => (this.#failures.get(origin) ?? 0) < limit)) return;
      throw new HttpError(429, "too_many_tokens", "too many tokens have just failed; try again in a second");
    };

    requireBudget();
    if (this.#queue.size >= MAX_QUEUED) {
      throw new HttpError(429, "too_many_tokens", `${MAX_QUEUED} new tokens are waiting to be checked; try again`);
    }
    const queuedAt = performance.now();
    return this.#queue.add(async () => {
      requireBudget();
      if (performance.now() - queuedAt > TURN_MS) throw new Error(`no turn to ask Nomad in ${TURN_MS / 1000} s`);
      let rights: Rights | null = null;
      try {
        rights = await this.#acl.rightsOf(token, own, this.#signal);
        return rights && { rights, own };
      } finally {
        if (rights === null) for (const [origin] of budgets) this.#charge(origin);
      }
    });
  }

  #charge(origin: string): void {
    this.#failures.set(origin, (this.#failures.get(origin) ?? 0) + 1);
  }
}
