import { createHash } from "node:crypto";
import { z } from "zod";
import { workloadIp } from "../../model/ip.ts";
import { LIMITS } from "../../model/limits.ts";
import { type TaskRun, taskRun } from "../../model/task-run.ts";
import { type Check, checkResult, type TaskNet } from "../../protocol/agent-report.ts";
import { type BoltEntry, type Bucket, type ReadAt, scanBolt } from "./bolt.ts";
import { unpack } from "./unpack.ts";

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

export interface ClientState {
  /** Dead ones too. */
  tasks: StoredTask[];
  /** The tasks that could not be decoded. */
  unreadable: { allocationId: string; task: string }[];
  checks: Check[];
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

const checkSchema = z.object({ Task: text, Service: text, Check: text, Status: text });

/** What a Nomad client's `state.db` says. Tasks that are still as they were `before` are not decoded again. */
export function readState(readAt: ReadAt, before: readonly StoredTask[] = []): ClientState {
  const known = new Map(before.map((task) => [task.digest, task]));
  const state: ClientState = { tasks: [], unreadable: [], checks: [] };
  // Decoding waits until the scans are over: the shorter a read is, the less often a commit tears it.
  const encodedChecks = scanBolt(readAt, topLevel("check_results"), ({ key, value }) => ({ key, result: value() }));
  for (const encoded of scanBolt(readAt, topLevel("allocations"), encodedTasks).flat()) {
    const { allocationId, name, local = "" } = encoded;
    const hash = createHash("sha256").update(`${allocationId} ${name}`).update(encoded.state).update(local);
    const digest = hash.digest("base64");
    try {
      state.tasks.push(known.get(digest) ?? decodeTask(encoded, digest));
    } catch {
      // The error is not kept: it could quote a secret.
      state.unreadable.push({ allocationId, task: name });
    }
  }
  // One job must not make the node's whole report too large. The keys are in order, so an allocation's are together.
  state.checks = encodedChecks
    .map(({ key, result }) => decodeCheck(key, result))
    .filter(({ allocationId }, position, all) => all[position - LIMITS.checks]?.allocationId !== allocationId);
  return state;
}

/** The key is `<allocation ID>_<check ID>`. The check's output can hold secrets, and is dropped. */
function decodeCheck(key: Buffer, result: Buffer): Check {
  const [allocationId = ""] = key.toString().split("_");
  try {
    return { allocationId, ...checkResult(checkSchema.parse(unpack(result))) };
  } catch {
    return { allocationId, task: null, service: null, status: "unobserved" };
  }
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

function topLevel(name: string): (root: Bucket) => BoltEntry | undefined {
  return (root) => {
    if (root.get("meta")?.bucket().get("version")?.value().toString() !== LAYOUT) {
      throw new Error(`it is not a Nomad client's state of layout ${LAYOUT}`);
    }
    return root.get(name);
  };
}

function encodedTasks(allocation: BoltEntry): EncodedTask[] {
  const allocationId = allocation.key.toString();
  return [...allocation.bucket()].flatMap(([key, entry]) => {
    if (!key.startsWith(TASK_PREFIX)) return [];
    const task = entry.bucket();
    const state = task.get("task_state")?.value();
    const local = task.get("local_state")?.value();
    return state ? { allocationId, name: key.slice(TASK_PREFIX.length), state, local } : [];
  });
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
