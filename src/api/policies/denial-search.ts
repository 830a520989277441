import type { Controller } from "../../controller/controller.ts";
import { latestFirst } from "../../controller/denials/stored.ts";
import type { Cut, DenialList, Named, NamedDenial, Party } from "../../policy/answers.ts";
import { subjectOf } from "../../policy/denials.ts";
import type { View } from "../request/view.ts";
import type { Work } from "../request/work.ts";
import { or503 } from "./context.ts";

export const MAX_LIMIT = 10_000;

export interface DenialSearch {
  wanted(denial: NamedDenial): boolean;
  limit: number;
  /** Only those to which a report has added since then. */
  sinceMs?: number | undefined;
}

/** One node at a time, since all of their denials together may not fit in memory. */
export async function findDenials(
  controller: Controller,
  { view, work }: { view: View; work: Work },
  { wanted, limit, sinceMs = 0 }: DenialSearch,
): Promise<DenialList> {
  const now = new Date().toISOString();
  const changes = await or503(controller.denials.changes(), view.seesAll);
  await controller.caughtUp();
  // Release 0.2 did not list the nodes that have denials.
  for (const { id, enforcer } of controller.index.hosts.all) if (enforcer && !changes.has(id)) changes.set(id, 0);
  let denials: NamedDenial[] = [];
  let found = 0;
  const cut = new Map<string, Cut>();
  for (const [nodeId, changedMs] of changes) {
    if (changedMs < sinceMs) continue;
    const stored = await or503(controller.denials.read(nodeId), view.seesAll);
    const own = stored.lines
      .flatMap(({ firstMs: _, notedMs, ...denial }) => (notedMs >= sinceMs && asSeenIn(view, denial)) || [])
      .filter(wanted);
    found += own.length;
    if (own.length > 0) denials = denials.concat(own).sort(latestFirst).slice(0, limit);
    for (const each of stored.cut) {
      const key = `${each.namespace}/${each.job}`;
      const isNews = Date.parse(each.at) >= sinceMs && each.at > (cut.get(key)?.at ?? "");
      if (isNews && view.seesNamespace(each.namespace)) cut.set(key, each);
    }
    await work.turn();
  }
  return { denials, more: found - denials.length, cut: [...cut.values()], now };
}

/** A team sees what its own policies denied. Of a peer in a namespace that it cannot read, it sees only the address. */
function asSeenIn(view: View, denial: NamedDenial): NamedDenial | null {
  const isVisible = (party: Party): boolean =>
    allocationsOf(party).every(({ namespace }) => view.seesNamespace(namespace));
  if (!isVisible(subjectOf(denial))) return null;
  const shown = (party: Party): Party =>
    isVisible(party)
      ? party
      : { ip: party.ip, allocation: null, node: null, ...(party.scope && { scope: party.scope }) };
  return {
    ...denial,
    from: shown(denial.from),
    to: shown(denial.to),
    label: isVisible(denial.to) ? denial.label : null,
  };
}

/** Those that the end was, or may have been. */
export function allocationsOf({ allocation, among = [] }: Party): Named[] {
  return allocation === null ? among : [allocation];
}

export function isIn(
  party: Party,
  { namespace, job, allocation: prefix = "" }: Partial<Record<"namespace" | "job" | "allocation", string | undefined>>,
): boolean {
  return allocationsOf(party).some((each) => {
    const inJob = job === undefined || each.job === job || each.parentJob === job;
    return inJob && each.namespace === (namespace ?? each.namespace) && each.id.startsWith(prefix);
  });
}
