import { z } from "zod";
import { readJsonLines } from "../../http/json.ts";
import { Retries } from "../../loop/retries.ts";
import { scoped } from "../../loop/together.ts";
import { Wakeup } from "../../loop/wakeup.ts";
import { describeError } from "../../util/errors.ts";
import type { NomadApi } from "./api.ts";

/** One line holds all of one Raft transaction, which can be the placement of tens of thousands of allocations. */
const MAX_LINE_BYTES = 128 * 2 ** 20;
/** An allowed stream says `{}` at once. A denied one is a 200 that says nothing, ever. */
const GREETING_MS = 3_000;
/** Nomad's heartbeat comes every 30 s. */
const SILENCE_MS = 45_000;
/** A stream that is disabled stays so, and the long poll covers for it meanwhile. */
const MAX_RETRY_MS = 15_000;

const eventSchema = z.object({
  Topic: z.string(),
  Type: z.string().nullish(),
  Payload: z.record(z.string(), z.unknown()).nullish(),
});
const frameSchema = z.compile(z.object({ Index: z.number().default(0), Events: z.array(eventSchema).nullish() }));

export type StreamEvent = z.infer<typeof eventSchema>;

export interface StreamSink {
  opened(): void;
  closed(reason: string): void;
  event(event: StreamEvent, nomadIndex: number): void;
}

/** Nomad's event stream. It only makes us quick: it can miss anything, and says nothing when it does. */
export class EventStream {
  /** The index of the last frame. */
  nomadIndex = 0;
  open = false;
  readonly #api: NomadApi;
  readonly #sink: StreamSink;
  readonly #retry = new Wakeup();
  #connection: AbortController | null = null;
  /** The index of the last list since this subscription opened. */
  #listIndex: number | null = null;

  constructor(api: NomadApi, sink: StreamSink) {
    this.#api = api;
    this.#sink = sink;
  }

  /** Subscribes anew, at once. The sink hears only of the outcome. */
  reopen(reason: string): void {
    this.#connection?.abort(new Error(reason));
    this.#connection = null;
    this.#retry.notify();
  }

  /** A list has found changes up to `newest`. If the stream should have told of one, it may have gone deaf. */
  compareWithList(listIndex: number, newest: number): void {
    const missed = this.open && this.#listIndex !== null && newest > Math.max(this.#listIndex, this.nomadIndex);
    this.#listIndex = listIndex;
    if (missed) this.reopen("it has missed a change");
  }

  async run(signal: AbortSignal): Promise<void> {
    const retries = new Retries(MAX_RETRY_MS);
    while (!signal.aborted) {
      const startedAt = performance.now();
      const reason = await scoped(signal, (connection) => this.#read(connection)).then(() => "it ended", describeError);
      if (signal.aborted) return;
      // A stream that opens only to break must not make us list the cluster over and over.
      if (this.open && performance.now() - startedAt > GREETING_MS) retries.succeeded();
      retries.failed();
      this.open = false;
      if (this.#connection !== null) this.#sink.closed(reason);
      await this.#retry.wait(signal, retries.waitMs);
    }
  }

  async #read(connection: AbortController): Promise<void> {
    this.#connection = connection;
    const greeting = setTimeout(
      () => connection.abort(new Error("it is silent: the token may not read it")),
      GREETING_MS,
    );
    const onLine = (json: unknown): void => {
      const { Index, Events } = frameSchema.parse(json);
      if (!this.open) {
        clearTimeout(greeting);
        this.open = true;
        this.nomadIndex = 0;
        this.#listIndex = null;
        this.#sink.opened();
      }
      this.nomadIndex = Math.max(this.nomadIndex, Index);
      for (const event of Events ?? []) this.#sink.event(event, Index);
    };
    // An index ahead of Nomad's starts at the newest frame. Older ones could show an allocation that was purged since,
    // and the list that follows every opening covers the gap anyway.
    const query = { namespace: "*", topic: ["Allocation", "Job", "Service"], index: Number.MAX_SAFE_INTEGER };
    const call = { route: "/v1/event/stream", query, silenceMs: SILENCE_MS, signal: connection.signal };
    try {
      await this.#api.get(call, (body) => readJsonLines(body, onLine, MAX_LINE_BYTES));
    } finally {
      clearTimeout(greeting);
    }
  }
}
