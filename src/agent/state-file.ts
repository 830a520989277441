import { createHash } from "node:crypto";
import { decode } from "@msgpack/msgpack";
import { z } from "zod";
import type { TaskNet } from "../model/agent-report.ts";
import { workloadIp } from "../model/ip.ts";
import { type TaskRun, taskRun } from "../model/task-run.ts";
import { type Bucket, type ReadAt, viewBolt } from "./bolt.ts";

/** All that is kept of a task from the Nomad client's state. The rest of that file is full of secrets. */
export interface StoredTask {
  allocationId: string;
  name: string;
  run: TaskRun;
  startedAt: string;
  /** Of the latest run that the driver started, as is `containerId`: both outlive their run. */
  driverNetwork: TaskNet["driverNetwork"];
  containerId: string | null;
  /** Of the bytes that this was decoded from. */
  digest: string;
}

interface EncodedTask {
  allocationId: string;
  name: string;
  state: Buffer;
  local: Buffer | undefined;
}

/** Nomad raises this when it changes the file's layout. */
const LAYOUT = "3";
const TASK_PREFIX = "task-";
const YEAR_1_TO_1970_S = 62_135_596_800;

// Nomad writes text, bytes and times all as MessagePack strings.
const bytes = z.custom<Buffer>((value) => value instanceof Buffer, "must be a string");
const text = bytes.transform(String);
const time = bytes.refine((value) => value.length >= 15 && (value[0] === 1 || value[0] === 2), "must be a time");

const taskStateSchema = z.object({
  State: text,
  StartedAt: time.transform(rfc3339),
  FinishedAt: time.transform(rfc3339),
  LastRestart: time.transform(rfc3339),
  Events: z.array(z.object({ Type: text, Time: z.number() })).nullable(),
});

const localStateSchema = z.object({
  DriverNetwork: z.object({ IP: text, PortMap: z.record(z.string(), z.number()).nullable() }).nullable(),
  TaskHandle: z.object({ DriverState: bytes.nullable() }).nullable(),
});

const containerHandleSchema = z.object({ ContainerID: text });

/** Every task in a Nomad client's `state.db`, dead ones included. Those still as they were `before` are not decoded. */
export function readTasks(readAt: ReadAt, before: readonly StoredTask[] = []): StoredTask[] {
  const known = new Map(before.map((task) => [task.digest, task]));
  // Decoding waits until the view is over: the shorter that is, the less often a commit tears it.
  return viewBolt(readAt, encodedTasks).map((encoded) => {
    const { allocationId, name, state, local = "" } = encoded;
    const digest = createHash("sha256").update(`${allocationId} ${name}`).update(state).update(local).digest("base64");
    return known.get(digest) ?? decodeTask(encoded, digest);
  });
}

function decodeTask({ allocationId, name, state, local }: EncodedTask, digest: string): StoredTask {
  const taskState = taskStateSchema.parse(unpack(state));
  const { DriverNetwork: network, TaskHandle: handle } = local ? localStateSchema.parse(unpack(local)) : {};
  return {
    allocationId,
    name,
    run: taskRun(taskState),
    startedAt: taskState.StartedAt,
    driverNetwork: network ? { ip: workloadIp(network.IP), portMap: sorted(network.PortMap ?? {}) } : null,
    containerId: handle?.DriverState ? containerId(handle.DriverState) : null,
    digest,
  };
}

function encodedTasks(root: Bucket): EncodedTask[] {
  if (root.get("meta")?.bucket().get("version")?.value().toString() !== LAYOUT) {
    throw new Error(`it is not a Nomad client's state of layout ${LAYOUT}`);
  }
  const tasks: EncodedTask[] = [];
  for (const [allocationId, allocation] of root.get("allocations")?.bucket() ?? []) {
    for (const [key, entry] of allocation.bucket()) {
      if (!key.startsWith(TASK_PREFIX)) continue;
      const task = entry.bucket();
      const state = task.get("task_state")?.value();
      const local = task.get("local_state")?.value();
      if (state) tasks.push({ allocationId, name: key.slice(TASK_PREFIX.length), state, local });
    }
  }
  return tasks;
}

/** The decoder refuses the key `__proto__`, so one job with a variable of that name would blind the whole node. */
const keyDecoder = {
  canBeCached: (): boolean => true,
  decode: (source: Uint8Array, offset: number, length: number): string => {
    const key = (source as Buffer).toString("utf8", offset, offset + length);
    return key === "__proto__" ? "" : key;
  },
};

function unpack(encoded: Buffer): unknown {
  return decode(encoded, { rawStrings: true, keyDecoder, maxArrayLength: encoded.length });
}

/** A driver's state is its own affair, in any format. Docker's and Podman's name the container. */
function containerId(driverState: Buffer): string | null {
  try {
    return containerHandleSchema.parse(unpack(driverState)).ContainerID;
  } catch {
    return null;
  }
}

/** Go's binary time (version, seconds, nanoseconds, zone), spelled as Go spells it in UTC. */
function rfc3339(binary: Buffer): string {
  const seconds = Number(binary.readBigInt64BE(1)) - YEAR_1_TO_1970_S;
  const fraction = `.${String(binary.readUInt32BE(9)).padStart(9, "0")}`.replace(/\.?0*$/, "");
  return `${new Date(seconds * 1000).toISOString().slice(0, -5)}${fraction}Z`;
}

/** Go writes a map in a new order each time, which must not look like a change. */
function sorted(ports: Record<string, number>): Record<string, number> {
  return Object.fromEntries(Object.entries(ports).sort(([a], [b]) => (a < b ? -1 : 1)));
}
