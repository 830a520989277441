import { type Call, statusOf } from "../../http/upstream.ts";
import { isCut } from "../../model/limits.ts";
import type { Unread } from "../../model/status.ts";
import { stubSchema } from "./allocation.ts";
import { type NomadApi, notBefore } from "./api.ts";
import type { VersionTable } from "./table.ts";

/**
 * A purge deletes a job's allocations without an event for them. This finds them without listing the cluster. False
 * if some remain and the answer may be from before `nomadIndex`.
 */
export async function checkJob(
  api: NomadApi,
  table: VersionTable,
  { namespace, job, nomadIndex }: { namespace: string; job: string; nomadIndex: number },
  signal: AbortSignal,
): Promise<boolean> {
  if (table.ofJob(namespace, job).length === 0) return true;
  // Nomad does not know the job by that name.
  if (isCut(job)) return false;
  const call = { route: "/v1/job/:job/allocations", params: { job }, query: { namespace, all: "true" }, gzip: true };
  const list = (block?: Call["block"]) => api.list({ ...call, block, signal }, stubSchema);
  const waited = await list(notBefore(nomadIndex));
  // A query that was blocked while the job lost its last allocation gives the rows from before, under the new index.
  const { rows, nomadIndex: listIndex } = waited.rows.length === 0 ? waited : await list();
  const listed = new Set(rows.map(({ ID }) => ID));
  for (const id of table.ofJob(namespace, job)) if (!listed.has(id)) table.end(id, listIndex);
  return listIndex >= nomadIndex || table.ofJob(namespace, job).length === 0;
}

/**
 * The answer to a read about one allocation; undefined if the allocation is gone. A 404 does not prove that: it may
 * be a proxy's, or a lagging leader's. Only its job's list does. Otherwise the 404 is thrown like any other failure.
 */
export async function unlessPurged<T>(
  api: NomadApi,
  table: VersionTable,
  { id, namespace, job, modifyIndex }: Pick<Unread, "id" | "namespace" | "job"> & { modifyIndex: number },
  signal: AbortSignal,
  read: Promise<T>,
): Promise<T | undefined> {
  try {
    return await read;
  } catch (error) {
    if (statusOf(error) !== 404 || namespace === null || job === null) throw error;
    await checkJob(api, table, { namespace, job, nomadIndex: modifyIndex }, signal);
    if (table.holds(id) || table.wanted.has(id)) throw error;
    return undefined;
  }
}
