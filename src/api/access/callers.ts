import { createHash } from "node:crypto";
import type { IncomingHttpHeaders } from "node:http";
import { LRUCache } from "lru-cache";
import type { Logger } from "pino";
import { HttpError } from "../../http/errors.ts";
import { bearerToken, isToken } from "../../http/guard.ts";
import type { Token } from "../../http/token.ts";
import { pause } from "../../loop/pause.ts";
import { together } from "../../loop/together.ts";
import { WorkQueue } from "../../loop/work-queue.ts";
import { describeError } from "../../util/errors.ts";
import { Grant } from "./grant.ts";
import { Newcomers } from "./newcomers.ts";
import { AclsOffError, type NomadAcl } from "./nomad-acl.ts";
import { type Owned, Rights } from "./rights.ts";

const TICK_MS = 1_000;
/** While Nomad answers, no verdict is used for longer. */
const TRUST_MS = 30_000;
/** Half of that, which leaves the other half for the queue and a retry. */
const RECHECK_MS = TRUST_MS / 2;
/** While Nomad does not answer, no verdict is used for longer. */
const OUTAGE_MS = 15 * 60_000;
/** Twice Prometheus's default refresh. A caller that has been idle for longer is no longer worth checking. */
const IDLE_MS = 120_000;
/** Short, because Nomad refuses good tokens for a second or two after it restarts. */
const REFUSAL_MS = 2_000;

const CONNECTIONS = 4;
const MAX_CALLERS = 50_000;

interface Caller {
  token: string;
  own: Owned | null;
  grant: Grant;
  /** When we began to ask for the verdict. Both times are on the monotonic clock. */
  judgedAt: number;
  usedAt: number;
  rechecking: boolean;
}

export interface CallersOptions {
  acl: NomadAcl;
  /** The service's own token, which sees everything. */
  serviceToken: Token | undefined;
  log: Logger;
}

/** Knows who is asking, and keeps what each caller may see in step with Nomad. Tokens stay in this process's memory. */
export class Callers {
  readonly #options: CallersOptions;
  readonly #stop = new AbortController();
  readonly #newcomers: Newcomers;
  readonly #rechecks = new WorkQueue(CONNECTIONS);
  readonly #serviceGrant = new Grant(Rights.ALL);
  // These three are by the token's digest, so that the time a lookup takes tells nothing about a token.
  readonly #known = new Map<string, Caller>();
  readonly #arriving = new Map<string, Promise<Grant>>();
  readonly #refused = new LRUCache<string, true>({ max: MAX_CALLERS, ttl: REFUSAL_MS });
  #nomadFailedAt = Number.NEGATIVE_INFINITY;

  constructor(options: CallersOptions) {
    this.#options = options;
    this.#newcomers = new Newcomers(options.acl, this.#stop.signal);
  }

  /** The grant of a request's token, or the error to answer with. */
  async admit(headers: IncomingHttpHeaders, address: string): Promise<Grant> {
    const token = headers["x-nomad-token"]?.toString() || bearerToken(headers);
    if (token === undefined) throw unauthorized("send a Nomad token, as `Authorization: Bearer` or `X-Nomad-Token`");
    const { serviceToken } = this.#options;
    if (serviceToken !== undefined && isToken(token, serviceToken)) return this.#serviceGrant;

    const key = createHash("sha256").update(token).digest("base64");
    const known = this.#known.get(key);
    if (known !== undefined && this.#isTrusted(known)) {
      known.usedAt = performance.now();
      return known.grant;
    }
    if (known !== undefined) this.#forget(key, unconfirmed());
    if (this.#refused.has(key)) throw refused();
    const arriving =
      this.#arriving.get(key) ?? this.#arrive(key, token, address).finally(() => this.#arriving.delete(key));
    this.#arriving.set(key, arriving);
    return arriving;
  }

  async run(signal: AbortSignal): Promise<void> {
    const tend = async (signal: AbortSignal): Promise<void> => {
      while (!signal.aborted) {
        for (const [key, caller] of this.#known) this.#tend(key, caller);
        await pause(TICK_MS, signal);
      }
    };
    await together(signal, [tend, (signal) => this.#rechecks.run(signal)]).finally(() => this.#stop.abort());
  }

  async #arrive(key: string, token: string, address: string): Promise<Grant> {
    if (this.#known.size >= MAX_CALLERS) {
      throw new HttpError(429, "too_many_tokens", `${MAX_CALLERS} tokens are in use already; try another replica`);
    }
    const judgedAt = performance.now();
    const verdict = await this.#newcomers.verdict(token, address).catch((error: unknown) => {
      if (error instanceof HttpError) throw error;
      this.#nomadFailed(error);
      throw error instanceof AclsOffError ? new HttpError(503, "acls_off", error.message) : unconfirmed();
    });
    if (verdict === null) {
      this.#refused.set(key, true);
      throw refused();
    }
    const grant = new Grant(verdict.rights);
    this.#known.set(key, { token, own: verdict.own, grant, judgedAt, usedAt: judgedAt, rechecking: false });
    return grant;
  }

  #tend(key: string, caller: Caller): void {
    const now = performance.now();
    if (caller.grant.waiting > 0) caller.usedAt = now;
    // While Nomad is away, a caller that we forgot could not come back.
    const idle = now - caller.usedAt > IDLE_MS && !this.#nomadIsAway;
    if (idle || !this.#isTrusted(caller)) this.#forget(key, unconfirmed());
    else if (now - caller.judgedAt >= RECHECK_MS && !caller.rechecking) {
      caller.rechecking = true;
      this.#rechecks.add(key, {
        run: (signal) => this.#recheck(key, caller, signal),
        failed: (error) => this.#nomadFailed(error),
      });
    }
  }

  async #recheck(key: string, caller: Caller, signal: AbortSignal): Promise<void> {
    const ask = (): Promise<Rights | null> => this.#options.acl.rightsOf(caller.token, caller.own, signal);
    const isChange = (rights: Rights | null): boolean => rights !== null && rights.key !== caller.grant.rights.key;
    const judgedAt = performance.now();
    let rights = await ask();
    // A server that restarts between our calls refuses the later ones, which would look like a narrower view.
    if (isChange(rights)) rights = await ask();
    if (this.#known.get(key) !== caller) return;
    if (rights === null) return this.#forget(key, refused());
    if (isChange(rights)) {
      caller.grant.end(new HttpError(410, "gone", "what this token may see has changed: take a new snapshot"));
      caller.grant = new Grant(rights);
    }
    caller.judgedAt = judgedAt;
    caller.rechecking = false;
  }

  #isTrusted({ judgedAt }: Caller): boolean {
    return performance.now() - judgedAt < (this.#nomadIsAway ? OUTAGE_MS : TRUST_MS);
  }

  /** It stays true for a while after Nomad is back, which gives every caller's check the time to be made. */
  get #nomadIsAway(): boolean {
    return performance.now() - this.#nomadFailedAt < RECHECK_MS;
  }

  #nomadFailed(error: unknown): void {
    if (!this.#nomadIsAway) {
      const message = "Nomad cannot be asked about tokens: known callers keep their views, and new ones get 503";
      this.#options.log.warn({ error: describeError(error) }, message);
    }
    this.#nomadFailedAt = performance.now();
  }

  #forget(key: string, lapse: HttpError): void {
    this.#known.get(key)?.grant.end(lapse);
    this.#known.delete(key);
    this.#rechecks.drop(key);
  }
}

/** The field tells a client that has a Nomad token that it may send it here. */
function unauthorized(message: string): HttpError {
  return new HttpError(401, "unauthorized", message, { acceptsNomadTokens: true });
}

function refused(): HttpError {
  return unauthorized("the token was refused: Nomad does not know it, it has expired, or its allocation has ended");
}

function unconfirmed(): HttpError {
  return new HttpError(503, "unavailable", "Nomad cannot be asked about this token at the moment; try again");
}
