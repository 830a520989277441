import type { Node } from "../../model/record.ts";
import type { Freshness, SourceStatus } from "../../model/status.ts";
import type { Rights } from "./rights.ts";

/**
 * How the service is doing, for a caller that does not see everything. Messages name other teams' allocations and the
 * operator's servers, so they go. Fields are copied by name, so that one which is added later is hidden by default.
 */
export function redact({ stale, problem, sources }: Freshness, rights: Rights, nodes: () => Node[]): Freshness {
  const redactSource = (source: SourceStatus): SourceStatus => {
    const { name, answeredAt } = source;
    const unread = source.unread?.filter((each) => each.namespace === null || rights.sees(each));
    const onlyOthers = unread?.length === 0;
    return {
      name,
      state: onlyOthers ? "ok" : source.state,
      message: null,
      answeredAt,
      nodes: onlyOthers || source.state === "ok" ? [] : null,
      unread: onlyOthers ? undefined : unread?.filter((each) => rights.sees(each)),
      sharedNodeNames: source.sharedNodeNames && among(nodes(), source.sharedNodeNames),
    };
  };
  return { stale, problem: problem && "Redis or the writer is failing", sources: sources.map(redactSource) };
}

function among(nodes: Node[], names: string[]): string[] {
  const known = new Set(nodes.map(({ name }) => name));
  return names.filter((name) => known.has(name));
}
