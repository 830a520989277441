import type { Mirror } from "../feed/redis/reader.ts";
import { pause } from "../loop/pause.ts";
import { Retries } from "../loop/retries.ts";
import { scoped } from "../loop/together.ts";
import { type Batch, HEARTBEAT_MS, type Message } from "../model/message.ts";
import type { Allocation } from "../model/record.ts";
import type { SelectorQuery } from "../model/selector.ts";
import { nomadKeysOf } from "../model/staleness.ts";
import { ConfigError, describeError } from "../util/errors.ts";
import { type Service, ServiceError } from "./service.ts";

export interface Follower extends Mirror {
  /** Over HTTP, a heartbeat also moves it. */
  index: number | null;
  /** Whether some record has a part that only the follower still knows: see memory.ts. */
  readonly remembers: boolean;
  allHeld(): Iterable<Allocation>;
}

/** Keeps the copy level with the service. It gives up only when the very first snapshot is refused. */
export async function followService(
  service: Service,
  query: SelectorQuery,
  copy: Follower,
  signal: AbortSignal,
): Promise<void> {
  let resumable = false;
  const retries = new Retries();
  let heartbeatAt = Number.NEGATIVE_INFINITY;

  // A record that has lost its address or its services no longer matches a key for those. Only a wider query shows that
  // it is still there, and when it ends.
  const wider = nomadKeysOf(query);
  const canWiden = Object.keys(wider).length < Object.keys(query).length;
  let isWidened = false;

  const takeSnapshot = async (): Promise<void> => {
    const collect = (selected: SelectorQuery) => service.collect(selected, () => copy.emptyRecords(), signal);
    const narrow = await collect(query);
    const lacksSome = canWiden && [...copy.allHeld()].some(({ id }) => !narrow.records.has(id));
    const { index, stale, records } = lacksSome ? await collect(wider) : narrow;
    copy.replace(index, records, new Map());
    copy.setFreshness({ stale, problem: null, sources: [] });
  };

  const hear = (message: Message, connection: AbortController): void => {
    if (!["batch", "heartbeat", "reset"].includes(message.type)) return;
    if (message.prevIndex !== copy.index) {
      resumable = false;
      connection.abort();
    } else if (message.type === "batch") {
      // A batch's `stale` is the writer's at the time. Only heartbeats speak for now, and for this selection.
      copy.apply(message as Batch, []);
    } else {
      retries.succeeded();
      heartbeatAt = performance.now();
      copy.index = message.index;
      copy.setFreshness({ stale: message.stale, problem: null, sources: [] });
      if (isWidened && !copy.remembers) connection.abort();
    }
  };

  try {
    while (!signal.aborted) {
      try {
        if (!resumable) await takeSnapshot();
        resumable = true;
        isWidened = canWiden && copy.remembers;
        await scoped(signal, (connection) =>
          service
            .stream(
              isWidened ? wider : query,
              copy.index ?? 0,
              (message) => hear(message, connection),
              connection.signal,
            )
            .catch((error: ServiceError) => {
              if (error.status === 410) resumable = false;
              // A proxy may cut a stream that is working. Nothing is stale unless the next one fails too.
              const wasWorking = performance.now() - heartbeatAt < 1.5 * HEARTBEAT_MS;
              heartbeatAt = Number.NEGATIVE_INFINITY;
              if (resumable && !wasWorking) throw error;
            }),
        );
      } catch (error) {
        if (signal.aborted) return;
        // Later on, a refusal may be a token in mid-rotation, and the last records are still worth having.
        const hopeless = error instanceof ConfigError || (error instanceof ServiceError && error.refused);
        if (copy.index === null && hopeless) throw error;
        copy.setFreshness({ stale: true, problem: describeError(error), sources: [] });
      }
      retries.failed();
      await pause(retries.waitMs, signal);
    }
  } finally {
    await service.close();
  }
}
