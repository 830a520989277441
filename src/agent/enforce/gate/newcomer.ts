import { join } from "node:path";
import { canonicalIp } from "../../../model/ip.ts";
import type { Direction } from "../../../protocol/chain.ts";
import { selects, type Workload } from "../../../protocol/policy-selector.ts";
import type { Governed } from "../../../protocol/set-schemas.ts";
import type { DeclaredPort } from "../../../protocol/sets.ts";
import { TornReadError, viewBolt, withFile } from "../../probes/bolt.ts";
import { unpack } from "../../probes/unpack.ts";

// An allocation that the service has not told us of yet. The Nomad client stores it before it makes its network.

export interface Newcomer extends Workload {
  ports: DeclaredPort[];
}

type Meta = Record<string, Buffer> | null;

interface StoredAllocation {
  Namespace: Buffer;
  JobID: Buffer;
  TaskGroup: Buffer;
  Job: { ParentID: Buffer; Meta: Meta; TaskGroups: { Name: Buffer; Meta: Meta }[] };
  AllocatedResources?: { Shared: { Ports: { HostIP: Buffer; Value: number; To: number }[] | null } } | null;
}

/** One allocation is read in well under a millisecond, so even a busy client leaves room within this many tries. */
const TRIES = 50;

/** Null if the client's state cannot be read, or does not have it. */
export function readNewcomer(stateDir: string, id: string): Newcomer | null {
  for (let tries = 0; tries < TRIES; tries++) {
    try {
      const stored = readStored(join(stateDir, "state.db"), id);
      return stored === undefined ? null : toNewcomer((unpack(stored) as { Alloc: StoredAllocation }).Alloc);
    } catch (error) {
      if (!(error instanceof TornReadError)) break;
    }
  }
  return null;
}

/** The directions in which a policy governs it. One that cannot be identified could be anyone. */
export function closedDirections(newcomer: Newcomer | null, governed: Governed[]): Direction[] {
  const governing = governed.filter((selector) => newcomer === null || selects(selector, newcomer));
  return (["ingress", "egress"] as const).filter((direction) => governing.some((selector) => selector[direction]));
}

function readStored(path: string, id: string): Buffer | undefined {
  return withFile(path, (readAt) =>
    viewBolt(readAt, (root) => root.get("allocations")?.bucket().get(id)?.bucket().get("alloc")?.value()),
  );
}

function toNewcomer({ Namespace, JobID, TaskGroup, Job, AllocatedResources }: StoredAllocation): Newcomer {
  const meta = { ...Job.Meta, ...Job.TaskGroups.find(({ Name }) => Name.equals(TaskGroup))?.Meta };
  return {
    namespace: Namespace.toString(),
    job: JobID.toString(),
    parentJob: Job.ParentID.toString() || null,
    group: TaskGroup.toString(),
    meta: Object.fromEntries(Object.entries(meta).map(([key, value]) => [key, value.toString()])),
    ports: (AllocatedResources?.Shared.Ports ?? []).flatMap(({ HostIP, Value, To }) => {
      const ip = canonicalIp(HostIP.toString());
      return ip === null
        ? []
        : { label: "", port: Number(To > 0 ? To : Value), hostPort: Number(Value), hostIps: [ip] };
    }),
  };
}
