import type { Logger } from "pino";
import { readJson, readJsonLines } from "../../../http/json.ts";
import { statusOf, type Upstream } from "../../../http/upstream.ts";
import { backoffMs, pause } from "../../../loop/pause.ts";
import { Retries } from "../../../loop/retries.ts";
import { together } from "../../../loop/together.ts";
import { Wakeup } from "../../../loop/wakeup.ts";
import {
  confirmationsSchema,
  HEARTBEAT_MS,
  type SetChange,
  type Subscription,
  streamLineSchema,
  type UpdateEnd,
} from "../../../protocol/stream.ts";
import { describeError } from "../../../util/errors.ts";
import { afterUpdate } from "./after-update.ts";
import { type Knowledge, loadRules, rulesPath } from "./saved-rules.ts";
import { afterAnswer, allWaiting, NOTHING_UNCONFIRMED } from "./unconfirmed.ts";
import { checkText, updated } from "./updates.ts";

/** Two heartbeats may be late before the service counts as gone. */
const SILENCE_MS = 2.5 * HEARTBEAT_MS;
/** While some node stays behind, this is how often we ask about it, and so how late we may learn that it is back. */
const ASK_AGAIN_MS = 3_000;

export interface FollowerEvents {
  /** There has been an update, an answer or a failure. */
  changed(): void;
  /** The service gives rules only once it has our report. */
  wantsReport(): void;
}

/** Follows this node's rules, and the confirmations of other nodes. Whatever goes wrong, the last rules stand. */
export class RulesFollower {
  /** Null until there are some, from the service or from disk. */
  knowledge: Knowledge | null;
  /** When the service last said that they are current, on the clock of `performance.now`. */
  currentAt = Number.NEGATIVE_INFINITY;
  readonly #service: Upstream;
  readonly #log: Logger;
  readonly #newlyUnconfirmed = new Wakeup();
  #state: "current" | "stale" | "away" = "away";
  /** An update could not be applied, so the next subscription asks for everything. */
  #startAfresh = false;

  constructor(service: Upstream, directory: string, log: Logger) {
    this.#service = service;
    this.#log = log;
    try {
      this.knowledge = loadRules(directory);
      for (const [key, { texts }] of this.knowledge?.rules.sets ?? []) for (const text of texts) checkText(key, text);
    } catch (error) {
      log.error({ reason: describeError(error) }, `cannot read ${rulesPath(directory)}: the kernel's rules stand`);
      this.knowledge = null;
    }
  }

  run(nodeId: string, events: FollowerEvents, signal: AbortSignal): Promise<void> {
    return together(signal, [
      (scope) => this.#follow(nodeId, events, scope),
      (scope) => this.#askForConfirmations(nodeId, events, scope),
    ]);
  }

  async #follow(id: string, events: FollowerEvents, signal: AbortSignal): Promise<void> {
    const retries = new Retries();
    let complaint: string | null = null;
    while (!signal.aborted) {
      let changes: SetChange[] = [];
      const onLine = (value: unknown): void => {
        const line = streamLineSchema.parse(value);
        if ("set" in line) return void changes.push(line);
        this.#apply(id, changes, line);
        changes = [];
        complaint = null;
        retries.succeeded();
        events.changed();
      };
      const call = {
        method: "POST",
        route: "/v1/node/:id/rules",
        params: { id },
        silenceMs: SILENCE_MS,
        signal,
      } as const;
      const error: unknown = await this.#service
        .request({ ...call, body: this.#subscription() }, (body) => readJsonLines(body, onLine))
        .then(
          () => new Error(`${this.#service.address} has ended the stream of rules`),
          (cause: unknown) => cause,
        );
      if (signal.aborted) return;
      const reason = describeError(error);
      if (reason !== complaint) this.#log.warn({ reason }, "cannot get this node's rules: the last ones stand");
      complaint = reason;
      this.#state = "away";
      if (statusOf(error) === 503) events.wantsReport();
      retries.failed(error);
      await this.#service.moveOn();
      await pause(retries.waitMs, signal);
    }
  }

  #subscription(): Subscription {
    const { index = null, sets = [] } = this.knowledge?.rules ?? {};
    return {
      index,
      versions: Array.from(sets, ([key, { version }]) => [key, this.#startAfresh ? "" : version]),
    };
  }

  #apply(nodeId: string, changes: SetChange[], { index, stale, reclassified }: UpdateEnd): void {
    const { rules: before = null, unconfirmed: waiting = NOTHING_UNCONFIRMED, admitted = {} } = this.knowledge ?? {};
    if (stale && index < (before?.index ?? 0)) throw new Error("it is stale, and behind the rules that are in force");
    this.#startAfresh = true;
    const after = updated(before, changes, index);
    this.#startAfresh = false;
    const ownTag = after.tagOf(nodeId);
    const unconfirmed = afterUpdate(waiting, { before, after, reclassified: reclassified ?? false, ownTag, admitted });
    this.knowledge = { rules: after, unconfirmed, admitted: {} };

    if (!stale && this.#state !== "current") this.#log.info({ index }, "this node's rules are current");
    if (stale && this.#state === "current") this.#log.warn("the feed is stale: the last rules stand");
    if (!stale) this.currentAt = performance.now();
    const isNew = allWaiting(unconfirmed).some(({ answered }) => !answered);
    if (isNew || this.#state === "away") this.#newlyUnconfirmed.notify();
    this.#state = stale ? "stale" : "current";
  }

  async #askForConfirmations(id: string, events: FollowerEvents, signal: AbortSignal): Promise<void> {
    let tries = 0;
    while (!signal.aborted) {
      const { rules, unconfirmed: asked = NOTHING_UNCONFIRMED } = this.knowledge ?? {};
      if (this.#state === "away" || allWaiting(asked).length === 0) {
        await this.#newlyUnconfirmed.wait(signal);
        tries = 0;
        continue;
      }
      const call = { route: "/v1/node/:id/confirmations", params: { id }, query: { index: rules?.index ?? 0 }, signal };
      // A failure here is one of the stream too, which reports it.
      const behind = await this.#service
        .request(call, async (body) => confirmationsSchema.parse(await readJson(body)).behind)
        .catch(() => null);
      if (behind !== null && this.knowledge !== null) {
        this.knowledge = {
          ...this.knowledge,
          unconfirmed: afterAnswer(this.knowledge.unconfirmed, asked, new Set(behind)),
        };
        events.changed();
      }
      if (await this.#newlyUnconfirmed.wait(signal, backoffMs(++tries, ASK_AGAIN_MS))) tries = 0;
    }
  }
}
