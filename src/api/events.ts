import type { ServerResponse } from "node:http";
import type { FastifyInstance, FastifyRequest } from "fastify";
import { z } from "zod";
import { errorSchema, HttpError } from "../http/errors.ts";
import { blockingParameters, indexParameter, staleParameter } from "../http/parking.ts";
import { type Batch, HEARTBEAT_MS, heartbeat, type Message, messageSchema, reset } from "../model/message.ts";
import { selectorWith } from "../model/selector.ts";
import type { Cursor } from "./request/cursor.ts";
import type { Selection } from "./request/selection.ts";
import { envelope } from "./request/sender.ts";

const querystring = selectorWith({ ...blockingParameters, stale: staleParameter });

const schema = {
  summary: "The batches after `index`, once there are any; with `Accept: text/event-stream`, as server-sent events",
  querystring,
  response: {
    200: z.object({ index: z.number(), stale: z.boolean(), batches: z.array(messageSchema) }),
    default: errorSchema,
  },
};

export function eventsRoute(app: FastifyInstance): void {
  app.get<{ Querystring: z.infer<typeof querystring> }>("/v1/events", { schema }, async (request, reply) => {
    const { query, headers, view, sender } = request;
    const { index, wait, stale: sawStale, ...selector } = query;
    const streamed = headers.accept?.includes("text/event-stream") ?? false;
    const lastEventId = streamed ? headers["last-event-id"] : undefined;
    const from = lastEventId ? indexParameter.safeParse(lastEventId).data : index;
    if (from === undefined) {
      throw new HttpError(400, "bad_parameter", "index (or Last-Event-ID) is required: take it from /v1/allocations");
    }

    const selected = view.select(selector);
    const cursor = view.follow(selected, from, sawStale);
    const batches = await cursor.next(streamed ? 0 : wait);
    if (batches === null) {
      throw new HttpError(
        410,
        "gone",
        `index ${from} is not in the retained log: take a new snapshot from /v1/allocations`,
      );
    }
    if (streamed) return stream(request, selected, cursor, { from, batches }, reply.hijack().raw);
    const around = envelope(cursor.index, view.isStale(selected), "batches");
    return sender.list({ key: `${from} ${selected.key}`, index: cursor.index, around, items: batches });
  });
}

/** Nothing is queued for a reader: it is a cursor on the log, and moves only as fast as it takes what we write. */
async function stream(
  { view, waiter, sender }: FastifyRequest,
  selected: Selection,
  cursor: Cursor,
  first: { from: number; batches: Batch[] },
  response: ServerResponse,
): Promise<void> {
  const frame = (message: Message): string => `id: ${message.index}\ndata: ${JSON.stringify(message)}\n\n`;
  // A reader that reconnected with an id from this frame would skip the new snapshot, so it has none.
  const sendReset = (): void =>
    void response.write(`data: ${JSON.stringify(reset(delivered, view.isStale(selected)))}\n\n`);
  response.writeHead(200, {
    "content-type": "text/event-stream",
    "cache-control": "no-store",
    "x-accel-buffering": "no",
  });
  let delivered = first.from;
  let batches: Batch[] | null = first.batches;
  let announced = { stale: false, at: Number.NEGATIVE_INFINITY };
  try {
    while (!waiter.over) {
      if (batches === null) {
        cursor.moveToEnd();
        delivered = cursor.index;
        sendReset();
      }
      for (const batch of batches ?? []) {
        const chained = { ...batch, prevIndex: delivered };
        response.write(sender.cached(`sse ${delivered} ${batch.index} ${selected.key}`, () => frame(chained)));
        delivered = batch.index;
      }
      const stale = view.isStale(selected);
      if (
        cursor.index === view.index &&
        (announced.stale !== stale || performance.now() - announced.at >= HEARTBEAT_MS)
      ) {
        // It moves the reader past what was skipped, so its prevIndex too is the last index delivered.
        response.write(frame({ ...heartbeat(cursor.index, stale), prevIndex: delivered }));
        delivered = cursor.index;
        announced = { stale, at: performance.now() };
      }
      if (response.writableNeedDrain && !(await waiter.drained())) break;
      batches = await cursor.next(announced.at + HEARTBEAT_MS - performance.now());
    }
  } catch (error) {
    // It is too late for a status. The reader reconnects, and is told then.
    if (!(error instanceof HttpError)) throw error;
    if (error.status === 410) sendReset();
  } finally {
    if (response.writableNeedDrain) response.destroy();
    else response.end();
  }
}
