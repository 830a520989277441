import type { Redis } from "ioredis";
import { until } from "./until.ts";

export type Recorder = Awaited<ReturnType<typeof record>>;

/** Keeps every message on a pub/sub channel from now on. It takes over `connection`. */
export async function record(connection: Redis, channel = "allocwatch:events") {
  const messages: ReturnType<typeof JSON.parse>[] = [];
  connection.on("message", (_channel, text) => messages.push(JSON.parse(text)));
  await connection.subscribe(channel);

  /** The events so far, in order: all of them, or one allocation's. */
  const events = (allocId?: string) =>
    messages.flatMap((message) => message.events).filter((event) => !allocId || event.id === allocId);

  return {
    messages,
    events,
    /** An allocation's record as the events leave it: null once removed, undefined if never mentioned. */
    latest: (allocId: string) => events(allocId).at(-1)?.after,
    /** Resolves once everything up to this index of the feed has arrived. */
    reach: (index: number) => until(() => messages.at(-1)?.index >= index, `pub/sub to reach index ${index}`),
  };
}
