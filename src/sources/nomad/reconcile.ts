import { z } from "zod";
import { type Call, statusOf } from "../../http/upstream.ts";
import { scoped } from "../../loop/together.ts";
import { hasEnded, type Stub, stubSchema } from "./allocation.ts";
import { type NomadApi, notBefore } from "./api.ts";
import type { Intake } from "./intake.ts";
import type { Table } from "./table.ts";

export interface Reconciled {
  listIndex: number;
  listMs: number;
  /** The highest ModifyIndex among what had to be fetched; 0 if nothing had. */
  newest: number;
  /** Nomad's index has fallen. */
  restored: boolean;
  /** Namespaces that the token has lost. Their allocations stand. */
  unreadable: string[];
}

/** If Nomad's index stays below one that it has shown us for this long, it is not lagging: it was restored. */
const RESTORE_WAIT_MS = 5_000;

const idSchema = z.object({ ID: z.string() });

/** Brings the table in line with Nomad's list. Start-up, gaps in the stream and repair are all this. */
export async function reconcile(api: NomadApi, table: Table, intake: Intake, signal: AbortSignal): Promise<Reconciled> {
  const { highest } = table;
  const startedAt = performance.now();
  const listed = new Set<string>();
  const namespaces = new Set<string>();
  const wanted: Stub[] = [];
  let restored = false;
  const checkHistory = (listIndex: number): void => {
    if (restored || listIndex >= highest) return;
    restored = true;
    table.forgetVersions(highest);
  };

  const query = { namespace: "*", task_states: "false" };
  const call = { route: "/v1/allocations", query, block: notBefore(highest, RESTORE_WAIT_MS), gzip: true, signal };
  const listIndex = await api.each(call, (json, listIndex) => {
    checkHistory(listIndex);
    const { data: stub, error } = stubSchema.safeParse(json);
    if (stub === undefined) {
      // A row without even an ID fails the list: it could be any of the allocations that would seem to be gone.
      listed.add(idSchema.parse(json).ID);
      return intake.malformed(json, error);
    }
    namespaces.add(stub.Namespace);
    // The table's copy of the ID is used where there is one, so that a list leaves nothing for the old generation.
    if (!hasEnded(stub)) listed.add(table.get(stub.ID)?.id ?? stub.ID);
    if (table.compare(stub, listIndex)) wanted.push(stub);
  });
  const listMs = performance.now() - startedAt;
  checkHistory(listIndex);

  const absent = table.where(({ id, modifyIndex }) => modifyIndex <= listIndex && !listed.has(id));
  const unreadable: string[] = [];
  for (const namespace of new Set(absent.map((known) => known.namespace))) {
    if (!namespaces.has(namespace) && !(await isEmpty(api, namespace, listIndex, signal))) unreadable.push(namespace);
  }
  for (const { id, namespace } of absent) if (!unreadable.includes(namespace)) table.end(id, listIndex);
  table.listed(listIndex);

  // The scope drops the reads that are still queued once one has failed.
  await scoped(signal, (scope) => intake.fetch(wanted, scope.signal).finally(() => scope.abort()));
  const newest = wanted.reduce((highest, { ModifyIndex }) => Math.max(highest, ModifyIndex), 0);
  return { listIndex, listMs, newest, restored, unreadable };
}

/** A list leaves out what the token may not read, without a word. Asking for the namespace by name tells which it was. */
async function isEmpty(api: NomadApi, namespace: string, listIndex: number, signal: AbortSignal): Promise<boolean> {
  try {
    const call = { route: "/v1/allocations", query: { namespace, task_states: "false" }, gzip: true, signal };
    const { rows } = await api.list(call, z.object({ CreateIndex: z.number() }));
    // A row that the list should have had means that the token has got the namespace back since.
    return rows.every(({ CreateIndex }) => CreateIndex > listIndex);
  } catch (error) {
    if (statusOf(error) === 403) return false;
    throw error;
  }
}

/**
 * A purge deletes a job's allocations without an event for them. This finds them without listing the cluster. False
 * if some remain and the answer may be from before the purge.
 */
export async function checkJob(
  api: NomadApi,
  table: Table,
  { namespace, job, nomadIndex }: { namespace: string; job: string; nomadIndex: number },
  signal: AbortSignal,
): Promise<boolean> {
  const call = { route: "/v1/job/:job/allocations", params: { job }, query: { namespace, all: "true" }, gzip: true };
  const list = (block?: Call["block"]) =>
    api.reads.add(() => api.list({ ...call, block, signal }, idSchema), { priority: 1 });
  const waited = await list(notBefore(nomadIndex));
  // A query that was blocked while the job lost its last allocation gives the rows from before, under the new index.
  const { rows, nomadIndex: listIndex } = waited.rows.length === 0 ? waited : await list();
  const listed = new Set(rows.map(({ ID }) => ID));
  const held = table.where((known) => known.job === job && known.namespace === namespace);
  for (const { id, modifyIndex } of held) if (modifyIndex <= listIndex && !listed.has(id)) table.end(id, listIndex);
  return listIndex >= nomadIndex || held.length === 0;
}
