import { z } from "zod";
import { readJson } from "../../http/json.ts";
import { readJsonArray } from "../../http/json-array.ts";
import { type Call, indexIn, type Read, type Upstream } from "../../http/upstream.ts";
import { inBackground } from "../../loop/background.ts";
import { blockOn } from "../../loop/follow.ts";
import { isBusy } from "../../loop/retries.ts";
import { WorkQueue } from "../../loop/work-queue.ts";
import { ConfigError } from "../../util/errors.ts";

/** With the five watches, two lists and four reads of checks, that makes 17 connections. Nomad allows one address 100. */
const CONCURRENT_READS = 6;
/** Nomad takes seconds to build the list of a large cluster. */
export const LIST_TIMEOUT_MS = 120_000;
/** A poll's wait, and how much longer its answer may take. Short, because a frozen server shows only by its silence. */
const POLL_MS = 5_000;

/** Nomad's HTTP API, for one region. No call here allows a stale read: a restarted server answers those with `[]`. */
export class NomadApi {
  readonly upstream: Upstream;
  readonly region: string;
  /** Every read that is not a watch goes through here. */
  readonly queue = new WorkQueue(CONCURRENT_READS);

  constructor(upstream: Upstream, region: string) {
    this.upstream = upstream;
    this.region = region;
  }

  async one(call: Call): Promise<unknown> {
    return this.get(call, (body) => readJson(body));
  }

  /** Hands over each element with the answer's index, which it also returns. */
  async each(call: Call, onElement: (element: unknown, nomadIndex: number) => void): Promise<number> {
    return this.get({ timeoutMs: LIST_TIMEOUT_MS, ...call }, async (body, headers) => {
      const nomadIndex = indexIn(headers, "x-nomad-index");
      await readJsonArray(inBackground(body), (element) => onElement(element, nomadIndex));
      return nomadIndex;
    });
  }

  async list<T>(call: Call, schema: z.ZodType<T>): Promise<{ nomadIndex: number; rows: T[] }> {
    const rows: T[] = [];
    const nomadIndex = await this.each(call, (element) => rows.push(schema.parse(element)));
    return { nomadIndex, rows };
  }

  /** Long-polls a list for its index alone. */
  index(call: Call, above: number | undefined): Promise<number> {
    return this.get({ ...call, block: blockOn(above, POLL_MS), timeoutMs: POLL_MS }, async (body, headers) => {
      for await (const _ of body);
      return indexIn(headers, "x-nomad-index");
    });
  }

  async get<T>(call: Call, read: Read<T>): Promise<T> {
    try {
      return await this.upstream.request({ ...call, query: { ...call.query, region: this.region } }, read);
    } catch (error) {
      // At Nomad's limit of connections, a watch gets one only if the reads give theirs up.
      if (isBusy(error)) this.queue.slowDown();
      throw error;
    }
  }
}

/** Nomad publishes an event just before it commits it. A read with this waits until the change is there. */
export function notBefore(nomadIndex: number, waitMs = 1_000): Call["block"] {
  return nomadIndex > 1 ? { index: nomadIndex - 1, waitMs } : undefined;
}

/** The region to watch: the one that is asked for, else the only one. */
export async function findRegion(upstream: Upstream, wanted: string | undefined, signal: AbortSignal): Promise<string> {
  const regions = await upstream.request({ route: "/v1/regions", timeoutMs: 5_000, signal }, async (body) =>
    z
      .array(z.string())
      .min(1)
      .parse(await readJson(body)),
  );
  const region = wanted ?? (regions.length === 1 ? regions[0] : undefined);
  if (region !== undefined && regions.includes(region)) return region;
  throw new ConfigError(`one feed covers one Nomad region: set NOMAD_REGION to one of ${regions.join(", ")}`);
}
