import { z } from "zod";
import type { Registration } from "../../evidence/evidence.ts";
import { statusOf } from "../../http/upstream.ts";
import { together } from "../../loop/together.ts";
import { Wakeup } from "../../loop/wakeup.ts";
import type { Monitor } from "../monitor.ts";
import { byAllocation, registrationFields } from "../registration.ts";
import { type NomadApi, notBefore } from "./api.ts";
import { watchIndex } from "./index-watch.ts";
import { Schedule } from "./schedule.ts";
import type { EventStream } from "./stream.ts";
import type { Table } from "./table.ts";

const rowSchema = z
  .object({ ...registrationFields, ServiceName: z.string() })
  .transform((row) => ({ ...row, name: row.ServiceName }));
const namesSchema = z.object({
  Namespace: z.string(),
  Services: z.array(z.object({ ServiceName: z.string() })).nullish(),
});

export interface ServiceSink {
  registered(id: string, registrations: Registration[]): void;
  /** The allocations that have registrations now, as far as the sink knows. */
  withRegistrations(): Iterable<string>;
}

/**
 * Nomad's own service registrations. An event's type does not tell a new registration from a deleted one, so it only
 * makes us read its allocation's. The long poll on the index is the authority, and a sweep of every name the repair.
 */
export class NativeServices {
  readonly sweeps = new Schedule();
  readonly #api: NomadApi;
  readonly #table: Table;
  readonly #monitor: Monitor;
  readonly #sink: ServiceSink;
  /** The allocations to read, each with the index that the read must have reached. */
  readonly #due = new Map<string, number>();
  readonly #wakeup = new Wakeup();
  /** The allocations read on their own since the running sweep began, which may have older news of them. */
  #readSinceSweep: Set<string> | null = null;
  #explainedIndex = 0;

  constructor(api: NomadApi, table: Table, monitor: Monitor, sink: ServiceSink) {
    this.#api = api;
    this.#table = table;
    this.#monitor = monitor;
    this.#sink = sink;
  }

  /** Reads an allocation's registrations soon; `nomadIndex` is that of the event that calls for it. */
  look(id: string, nomadIndex = 0): void {
    this.#explainedIndex = Math.max(this.#explainedIndex, nomadIndex);
    this.#due.set(id, Math.max(nomadIndex, this.#due.get(id) ?? 0));
    this.#wakeup.notify();
  }

  async run(stream: EventStream, signal: AbortSignal): Promise<void> {
    const failed = (error: unknown): void => {
      this.#monitor.fail("services", error);
      this.sweeps.now("retry");
    };
    let costMs = 0;
    const sweep = async (signal: AbortSignal): Promise<number> => {
      const startedAt = performance.now();
      await this.#sweep(signal).finally(() => {
        this.#readSinceSweep = null;
      });
      this.#monitor.ok("services");
      costMs = performance.now() - startedAt;
      return costMs;
    };
    await together(signal, [
      (signal) => this.sweeps.run(signal, { read: () => sweep(signal), failed }),
      (signal) => this.#readDue(signal, failed),
      (signal) =>
        watchIndex(
          this.#api,
          {
            call: { route: "/v1/services", query: { namespace: "*" }, gzip: true },
            explained: (nomadIndex) => nomadIndex <= this.#explainedIndex,
            streaming: () => stream.open,
            // Nomad walks every registration for each answer, as it does for a sweep.
            floorMs: () => Math.max(100, costMs * (stream.open ? 5 : 1)),
            unexplained: (fell) => (stream.open && !fell ? this.sweeps.soon("index") : this.sweeps.now("index")),
            failed,
          },
          signal,
        ),
    ]);
  }

  /** One round at a time, so that two reads of one allocation never overtake each other. */
  async #readDue(signal: AbortSignal, failed: (error: unknown) => void): Promise<void> {
    while (await this.#wakeup.wait(signal)) {
      const due = [...this.#due];
      this.#due.clear();
      const results = await Promise.allSettled(due.map(([id, nomadIndex]) => this.#readOne(id, nomadIndex, signal)));
      const failure = results.find((result) => result.status === "rejected");
      if (failure !== undefined && !signal.aborted) failed(failure.reason);
    }
  }

  async #readOne(id: string, nomadIndex: number, signal: AbortSignal): Promise<void> {
    const placement = this.#table.get(id);
    if (placement === undefined) return;
    const query = { namespace: placement.namespace };
    const call = { route: "/v1/allocation/:id/services", params: { id }, query, block: notBefore(nomadIndex), signal };
    try {
      const { rows } = await this.#api.reads.add(() => this.#api.list(call, rowSchema));
      this.#readSinceSweep?.add(id);
      this.#sink.registered(id, byAllocation("nomad", rows).get(id) ?? []);
    } catch (error) {
      if (statusOf(error) !== 404) throw error;
    }
  }

  async #sweep(signal: AbortSignal): Promise<void> {
    const newer = new Set<string>();
    this.#readSinceSweep = newer;
    const names = await this.#api.list(
      { route: "/v1/services", query: { namespace: "*" }, gzip: true, signal },
      namesSchema,
    );
    const reads = names.rows.flatMap(({ Namespace, Services }) =>
      (Services ?? []).map(({ ServiceName }) => {
        const call = {
          route: "/v1/service/:name",
          params: { name: ServiceName },
          query: { namespace: Namespace },
          gzip: true,
        };
        return this.#api.reads.add(() => this.#api.list({ ...call, signal }, rowSchema), { priority: -1 });
      }),
    );
    const found = byAllocation(
      "nomad",
      (await Promise.all(reads)).flatMap(({ rows }) => rows),
    );
    for (const [id, registrations] of found) {
      // Which of the two reads is the newer is not known, so a third settles it.
      if (newer.has(id)) this.look(id);
      else this.#sink.registered(id, registrations);
    }
    // The list hides what the token may not read. A read by allocation fails instead.
    const missing = [...this.#sink.withRegistrations()].filter((id) => !found.has(id));
    await Promise.all(missing.map((id) => this.#readOne(id, 0, signal)));
    this.#explainedIndex = names.nomadIndex;
  }
}
