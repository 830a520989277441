import { setTimeout as sleep } from "node:timers/promises";
import type { Message } from "../../src/model/message.ts";
import type { Allocwatch } from "../lab/allocwatch.ts";
import type { Cluster } from "./cluster.ts";
import { type Observation, type Recording, SELECTOR } from "./history.ts";

// Consumers written from the documented protocol alone. They believe what they are told: judging it is for the checkers.

const WAIT = "wait=1s";
/** A frozen replica accepts a connection and never answers. */
const TIMEOUT_MS = 4_000;
const RETRY_MS = 100;

type Unphased<T> = T extends unknown ? Omit<T, "phase"> : never;
type Note = (observation: Unphased<Observation>) => void;

/** Starts the three consumers, and beside them one reader of each replica's snapshots. */
export function startConsumers(cluster: Cluster, phase: () => number) {
  const recordings: Recording[] = [];
  const loops: Promise<void>[] = [];
  let stopped = false;

  function start(name: string, selective: boolean, consumer: (note: Note) => () => Promise<void>) {
    const recording: Recording = { name, selective, observations: [] };
    const step = consumer((observation) => stopped || recording.observations.push({ ...observation, phase: phase() }));
    recordings.push(recording);
    loops.push(
      (async () => {
        while (!stopped) await step().catch(() => sleep(RETRY_MS));
      })(),
    );
    return recording;
  }
  start("subscriber", false, (note) => subscriber(cluster, note));
  start("long-poller", false, (note) => poller(cluster.replicas, "", note));
  start("selector long-poller", true, (note) => poller(cluster.replicas, SELECTOR, note));
  const samples = new Map(
    cluster.replicas.map((replica, n) => [replica, start(`replica ${n + 1}`, false, (note) => sampler(replica, note))]),
  );
  return {
    recordings,
    /** What a replica's snapshots have been. */
    samples,
    async stop() {
      stopped = true;
      await Promise.all(loops);
    },
  };
}

async function ask({ api }: Allocwatch, path: string) {
  const response = await api.fetch(path, { signal: AbortSignal.timeout(TIMEOUT_MS) });
  const body = JSON.parse(await response.text());
  if (!response.ok && response.status !== 410) throw new Error(body.error.message);
  return response.ok ? body : null;
}

/** Takes each answer from the next replica, as it would behind a load balancer. */
function poller(replicas: Allocwatch[], selector: string, note: Note) {
  let index: number | null = null;
  let turn = 0;
  return async () => {
    const replica = replicas[turn++ % replicas.length] as Allocwatch;
    const path = index === null ? `/v1/allocations?${selector}` : `/v1/events?index=${index}&${WAIT}&${selector}`;
    const answer = await ask(replica, path);
    if (answer === null) note({ kind: "reset", index: index ?? 0, stale: false });
    else if (index === null)
      note({ kind: "snapshot", index: answer.index, stale: answer.stale, records: answer.allocations });
    else {
      for (const message of answer.batches)
        note({ kind: "batch", index: message.index, stale: message.stale, message });
      note({ kind: "progress", index: answer.index, stale: answer.stale });
    }
    index = answer?.index ?? null;
  };
}

function sampler(replica: Allocwatch, note: Note) {
  let blocking = "";
  return async () => {
    const { index, stale, allocations } = await ask(replica, `/v1/allocations?${blocking}`);
    note({ kind: "snapshot", index, stale, records: allocations });
    blocking = `index=${index}&${WAIT}`;
  };
}

function subscriber({ store }: Cluster, note: Note) {
  const commands = store.connect({ commandTimeout: TIMEOUT_MS });
  const channel = store.connect({ maxRetriesPerRequest: null });
  const inbox: Message[] = [];
  channel.on("message", (_, text) => inbox.push(JSON.parse(text)));
  const subscribed = channel.subscribe("allocwatch:events");
  let index: number | null = null;

  async function snapshot() {
    await subscribed;
    const replies = await commands.multi().hgetall("{allocwatch}:meta").hvals("{allocwatch}:allocations").exec();
    const [meta, rows] = (replies ?? []).map(([, reply]) => reply) as [Record<string, string>, string[]];
    if (rows.length !== Number(meta.count)) throw new Error("the snapshot is not whole");
    index = Number(meta.index);
    note({ kind: "snapshot", index, stale: meta.stale === "true", records: rows.map((row) => JSON.parse(row)) });
    while (inbox[0] && inbox[0].index <= index) inbox.shift();
  }

  return async () => {
    if (index === null) return snapshot();
    const message = inbox.shift();
    if (message === undefined) return sleep(10);
    const { type, stale } = message;
    if (message.prevIndex === index) {
      index = message.index;
      if (type !== "batch") return note({ kind: "progress", index, stale });
      // A Redis that does not answer cannot show that the batch was for nothing.
      const logged =
        message.events.length === 0 && commands.hexists("{allocwatch}:tables:log", `${index}`).catch(() => 1);
      note({ kind: "batch", index, stale, message, forPolicy: (await logged) === 1 });
    } else {
      if (type === "reset") note({ kind: "reset", index: message.index, stale });
      index = null;
    }
  };
}
