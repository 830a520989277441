import type { JobSpec } from "./job.ts";
import type { NomadAllocation } from "./placement.ts";

interface Entry {
  /** The JobModifyIndex of the newest version that the stream has shown. */
  newest: number;
  /** The version that new allocations of this deployment (or of none) are getting. */
  current: { deploymentId: string; job: JobSpec } | null;
  used: boolean;
}

/**
 * Tells the job of an allocation that the stream has just placed. Its event holds neither the job nor the job's
 * version, so one allocation of each version is read in full, and its job serves the rest until the stream shows a
 * newer one. The deployment must match too: during a canary, Nomad replaces failed allocations with the old version.
 */
export class JobCache {
  readonly #entries = new Map<string, Entry>();

  get(allocation: NomadAllocation): JobSpec | undefined {
    const { current } = this.#entry(allocation.Namespace, allocation.JobID);
    return justPlanned(allocation) && current?.deploymentId === (allocation.DeploymentID ?? "")
      ? current.job
      : undefined;
  }

  set(allocation: NomadAllocation, job: JobSpec): void {
    const entry = this.#entry(allocation.Namespace, allocation.JobID);
    if (justPlanned(allocation) && job.jobModifyIndex >= entry.newest) {
      entry.current = { deploymentId: allocation.DeploymentID ?? "", job };
    }
  }

  registered(namespace: string, jobId: string, jobModifyIndex: number): void {
    const entry = this.#entry(namespace, jobId);
    entry.newest = Math.max(entry.newest, jobModifyIndex);
    if (entry.current !== null && entry.current.job.jobModifyIndex < entry.newest) entry.current = null;
  }

  /** After a gap in the stream, any job may have a newer version. */
  clear(): void {
    this.#entries.clear();
  }

  /** Drops the jobs that nothing has touched since the last call. */
  prune(): void {
    for (const [key, entry] of this.#entries) {
      if (!entry.used) this.#entries.delete(key);
      entry.used = false;
    }
  }

  #entry(namespace: string, jobId: string): Entry {
    const key = `${namespace}/${jobId}`;
    const entry = this.#entries.get(key) ?? { newest: 0, current: null, used: true };
    entry.used = true;
    this.#entries.set(key, entry);
    return entry;
  }
}

/** The scheduler made this change, so the allocation has the version of the job that is being rolled out now. */
function justPlanned({ AllocModifyIndex, ModifyIndex, DesiredStatus }: NomadAllocation): boolean {
  return AllocModifyIndex === ModifyIndex && DesiredStatus === "run";
}
