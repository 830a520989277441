import { z } from "zod";
import type { Report, Reports } from "../../feed/reports.ts";
import { HttpError } from "../../http/errors.ts";
import { type NodeStatus, namedDenialSchema } from "../../policy/answers.ts";
import type { StoredDenial } from "../../policy/denials.ts";
import { progressSchema, REPORTS } from "../../policy/rows.ts";
import { REPORT_EVERY_MS } from "../../protocol/enforcement-report.ts";
import { describeError } from "../../util/errors.ts";
import type { View } from "../request/view.ts";
import type { Work } from "../request/work.ts";
import type { PolicyState } from "./state.ts";

// Reads what the agents have reported, to whichever replica.

const denialsSchema = z.array(namedDenialSchema.extend({ key: z.string() }));
/** Up to this many nodes' reports are asked for one by one. */
const FEW_NODES = 20;
/** After three missed reports, a node is no longer said to enforce. Its allocations keep their rights for longer. */
const OVERDUE_MS = 3 * REPORT_EVERY_MS;

/** Turns a failure of the store that replicas share into a 503. */
export async function shared<T>(call: Promise<T>): Promise<T> {
  return call.catch((error: unknown) => {
    throw new HttpError(503, "unavailable", `the agents' reports cannot be reached. ${describeError(error)}`);
  });
}

export async function readDenials(reports: Reports, nodeId: string): Promise<StoredDenial[]> {
  return denialsSchema.safeParse((await shared(reports.get(REPORTS.denials, nodeId)))?.value).data ?? [];
}

/** How far each of these nodes has come with its rules. */
export async function nodeStatuses(
  state: PolicyState,
  view: View,
  work: Work,
  ids: string[],
): Promise<Map<string, NodeStatus>> {
  const { reports } = state;
  const one = async (id: string): Promise<[string, Report | null]> => [id, await reports.get(REPORTS.progress, id)];
  const progress = new Map(
    await shared<Iterable<[string, Report | null]>>(
      ids.length > FEW_NODES ? reports.all(REPORTS.progress) : Promise.all(ids.map(one)),
    ),
  );
  const statuses = new Map<string, NodeStatus>();
  for (const id of ids) {
    const row = state.cluster.enforcers.get(id);
    const reason = whyBehind(state, view, id, progress.get(id) ?? null);
    const name = state.cluster.nodeName(id);
    statuses.set(id, {
      id,
      name,
      state: row?.state ?? "off",
      gate: row?.gate ?? false,
      current: reason === null,
      reason,
    });
    // Each may have had its rules worked out, and the feed must not wait for a thousand of those.
    await work.turn();
  }
  return statuses;
}

function whyBehind(state: PolicyState, view: View, nodeId: string, report: Report | null): string | null {
  const row = state.cluster.enforcers.get(nodeId);
  const progress = progressSchema.safeParse(report?.value).data;
  if (row === undefined && progress !== undefined && (report?.ageMs ?? 0) < OVERDUE_MS) {
    return "the service has just started, and waits for the other nodes to report";
  }
  if (row === undefined || row.state === "off")
    return "it has no agent that enforces: run `allocwatch agent --enforce`";
  if (row.state === "silent" || (report?.ageMs ?? 0) > OVERDUE_MS) return "its agent has stopped reporting";
  // These two can name another team's allocations and policies.
  const fault = state.blindness(nodeId) ?? progress?.error ?? null;
  if (fault !== null) return view.seesAll ? fault : "it cannot be given its rules, or cannot apply them";
  const settled = progress !== undefined && state.rulebook.isSettled(nodeId, progress.index, progress.version);
  return settled ? null : "it does not have its latest rules yet";
}
