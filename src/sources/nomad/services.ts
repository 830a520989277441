import { z } from "zod";
import type { Registration } from "../../evidence/evidence.ts";
import { TooLargeError } from "../../http/json.ts";
import { readJsonArray } from "../../http/json-array.ts";
import { indexIn } from "../../http/upstream.ts";
import { backgroundTurn } from "../../loop/background.ts";
import { ListWatch } from "../../loop/list-watch.ts";
import { Slices } from "../../loop/slices.ts";
import { NONE } from "../../model/intern.ts";
import { isCut } from "../../model/limits.ts";
import type { Registrations } from "../contract.ts";
import type { Monitor } from "../monitor.ts";
import { byAllocation, registrationFields } from "../registration.ts";
import { nameSchema } from "./allocation.ts";
import { LIST_TIMEOUT_MS, type NomadApi, notBefore } from "./api.ts";
import { Backlog } from "./backlog.ts";
import { unlessPurged } from "./purge.ts";
import type { EventStream } from "./stream.ts";
import type { HeldVersion, VersionTable } from "./table.ts";

const rowSchema = z.compile(
  z.object({ ...registrationFields, ServiceName: nameSchema }).transform((row) => ({ name: row.ServiceName, ...row })),
);
const namesSchema = z.object({
  Namespace: z.string(),
  Services: z.array(z.object({ ServiceName: nameSchema })).nullish(),
});

const NAMES = { route: "/v1/services", query: { namespace: "*" }, gzip: true };
/** Of one namespace in that list: room for thousands of services with all their tags. */
const MAX_NAMESPACE_BYTES = 8 * 2 ** 20;

export interface ServiceSink {
  /** All of one allocation's registrations. */
  registered(id: string, registrations: readonly Registration[]): void;
}

interface ServicesParts {
  api: NomadApi;
  stream: EventStream;
  table: VersionTable;
  monitor: Monitor;
}

/**
 * Follows Nomad's own service registrations. An event's type does not tell a new registration from a deleted one, so it
 * only makes us read its allocation's. No route lists them all: our list reads each name.
 */
export class NativeServices {
  readonly watch: ListWatch;
  readonly #parts: ServicesParts;
  readonly #sink: ServiceSink;
  readonly #backlog: Backlog;
  /** The allocations read on their own since the running list began, which may have older news of them. */
  #readSinceList: Set<string> | null = null;
  #lastEventIndex = 0;

  constructor(parts: ServicesParts, sink: ServiceSink) {
    const { api, stream, monitor } = parts;
    this.#parts = parts;
    this.#sink = sink;
    this.#backlog = new Backlog(monitor, "services");
    this.watch = new ListWatch({
      poll: (index, signal) => api.index({ ...NAMES, signal }, index),
      // Nomad walks every registration for each answer, as it does for a list.
      pollFloorMs: (listMs) => Math.max(100, listMs * (stream.open ? 5 : 1)),
      list: (_, signal) =>
        this.#list(signal).finally(() => {
          this.#readSinceList = null;
        }),
      streamedIndex: () => (stream.open ? this.#streamedIndex : null),
      caughtUp: () => this.#backlog.listCaughtUp(),
      failed: (error) => this.#backlog.listFailed(error),
    });
  }

  /** An event has told of a change to this allocation's registrations. */
  streamed(id: string, nomadIndex: number): void {
    this.#lastEventIndex = nomadIndex;
    this.look(id);
  }

  /** Reads an allocation's registrations soon. One that we do not hold yet is looked at once it is placed. */
  look(id: string): void {
    const { api, table, monitor } = this.#parts;
    const held = table.held(id);
    if (held === undefined) return;
    api.queue.add(`services/${id}`, {
      run: (signal) => this.#read(held, signal),
      failed: (error) => {
        monitor.failAllocation(`services/${id}`, error, { ...held, group: null, nodeName: null });
        this.#backlog.tried(id);
      },
    });
  }

  ended(id: string): void {
    this.#parts.api.queue.drop(`services/${id}`);
    this.#done(id);
  }

  /** After a restore, the last event's index may be from another history, and ahead of the stream's. */
  get #streamedIndex(): number {
    return Math.min(this.#lastEventIndex, this.#parts.stream.nomadIndex);
  }

  async #read(held: HeldVersion, signal: AbortSignal): Promise<void> {
    const { api, table } = this.#parts;
    const { id, namespace } = held;
    const call = { route: "/v1/allocation/:id/services", params: { id }, query: { namespace }, signal };
    const nomadIndex = this.#streamedIndex;
    const read = api.list({ ...call, block: notBefore(nomadIndex) }, rowSchema);
    const answer = await unlessPurged(api, table, held, signal, read);
    if (answer === undefined) return;
    // We read from the leader, which can lag the server that streams. No later index would tell what this read missed.
    if (answer.nomadIndex < nomadIndex) this.watch.relist("unconfirmed");
    this.#readSinceList?.add(id);
    this.#sink.registered(id, byAllocation("nomad", answer.rows).get(id) ?? NONE);
    this.#done(id);
  }

  #done(id: string): void {
    this.#parts.monitor.forget(`services/${id}`);
    this.#backlog.tried(id);
  }

  async #list(signal: AbortSignal): Promise<number> {
    const { table } = this.#parts;
    const newer = new Set<string>();
    this.#readSinceList = newer;
    const { nomadIndex, rows: namespaces } = await this.#readNames(signal);
    // The list leaves out a namespace that the token may not read, just as it does one with no services.
    const readInFull = new Set(namespaces.map(({ Namespace }) => Namespace));
    const found: Registrations = new Map();
    const reads = namespaces.flatMap(({ Namespace, Services }) =>
      (Services ?? []).map(async ({ ServiceName }) => {
        const rows = await this.#readName(Namespace, ServiceName);
        if (rows === null) readInFull.delete(Namespace);
        else byAllocation("nomad", rows, found);
      }),
    );
    await Promise.all(reads);
    signal.throwIfAborted();

    const unsure: string[] = [];
    const slices = new Slices(() => backgroundTurn().then(() => signal.throwIfAborted()));
    for (const id of table.heldIds()) {
      const { namespace = "", spec } = table.held(id) ?? {};
      const registrations = found.get(id) ?? NONE;
      const declared = spec?.services.filter(({ provider }) => provider === "nomad").length ?? Number.POSITIVE_INFINITY;
      // Where it was also read on its own, which of the two reads is the newer is not known. A third settles it.
      if (newer.has(id) || (registrations.length < declared && !readInFull.has(namespace))) unsure.push(id);
      else this.#sink.registered(id, registrations);
      if (slices.due) await slices.rest();
    }
    for (const id of unsure) this.look(id);
    this.#backlog.add(unsure.filter((id) => table.holds(id)));
    return nomadIndex;
  }

  /** The answer has every tag of every service. Where a job has made it too large, the allocations are read one by one. */
  async #readNames(signal: AbortSignal): Promise<{ nomadIndex: number; rows: z.infer<typeof namesSchema>[] }> {
    return this.#parts.api.get({ ...NAMES, timeoutMs: LIST_TIMEOUT_MS, signal }, async (body, headers) => {
      const rows: z.infer<typeof namesSchema>[] = [];
      try {
        await readJsonArray(body, (row) => rows.push(namesSchema.parse(row)), MAX_NAMESPACE_BYTES);
      } catch (error) {
        if (!(error instanceof TooLargeError)) throw error;
      }
      return { nomadIndex: indexIn(headers, "x-nomad-index"), rows };
    });
  }

  /** Null if the name cannot be read. The allocations that may have registered it are then read one by one. */
  async #readName(namespace: string, name: string): Promise<z.infer<typeof rowSchema>[] | null> {
    // Nomad takes a slash for the end of the name. A dispatched job's name has one, and a service may be named after it.
    if (name.includes("/") || isCut(name)) return null;
    const { api } = this.#parts;
    const call = { route: "/v1/service/:name", params: { name }, query: { namespace }, gzip: true };
    return api.queue.once(async (signal) => (await api.list({ ...call, signal }, rowSchema)).rows).catch(() => null);
  }
}
