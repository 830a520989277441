import { type Service, ServiceError } from "../../client/service.ts";
import { pause } from "../../loop/pause.ts";
import type { NodeStatus, PolicyList, PolicyStatus } from "../../policy/answers.ts";
import { describeMistake, type PolicyName, policyKey } from "../../policy/policy.ts";
import { counted, ungatedLines, ungovernedLines } from "./wording.ts";

const POLL_MS = 200;

export interface Written extends PolicyName {
  /** Of the Variable as it was written; null if it was deleted. */
  modifyIndex: number | null;
  /** The nodes of the old version and the new. */
  nodes: string[];
}

export interface Outcome {
  enforced: boolean;
  /** The names of the nodes that have the change. */
  enforcedOn: string[];
  /** What keeps it from being in force everywhere. */
  obstacles: string[];
}

/** Waits until the change is in every kernel that it concerns, or until more time cannot help. */
export async function awaitEnforcement(
  service: Service,
  written: Written[],
  timeoutMs: number,
  signal: AbortSignal,
): Promise<Outcome> {
  const deadline = performance.now() + timeoutMs;
  const shared = (key: keyof PolicyName): string | undefined =>
    written.every((each) => each[key] === written[0]?.[key]) ? written[0]?.[key] : undefined;
  const query = { namespace: shared("namespace"), name: shared("name") };
  for (;;) {
    const { final, ...outcome } = await service.json<PolicyList>({ route: "/v1/policies", query, signal }).then(
      (list) => judgeAll(list, written),
      (error: unknown) => {
        if (!(error instanceof ServiceError) || error.refused) throw error;
        return { final: false, enforcedOn: [], obstacles: [error.message] };
      },
    );
    if (final || performance.now() >= deadline) return { enforced: outcome.obstacles.length === 0, ...outcome };
    await pause(POLL_MS, signal);
  }
}

type Judgement = Omit<Outcome, "enforced"> & { final: boolean };

function judgeAll(list: PolicyList, written: Written[]): Judgement {
  const statuses = new Map(list.policies.map((policy) => [policyKey(policy), policy]));
  const all = written.map((each) => judge(list, statuses.get(policyKey(each)), each));
  return {
    final: all.every(({ final }) => final),
    enforcedOn: [...new Set(all.flatMap(({ enforcedOn }) => enforcedOn))],
    obstacles: [...new Set(all.flatMap(({ obstacles }) => obstacles))],
  };
}

function judge({ nodes, problems }: PolicyList, policy: PolicyStatus | undefined, written: Written): Judgement {
  const arrived =
    written.modifyIndex === null ? policy === undefined : (policy?.modifyIndex ?? 0) >= written.modifyIndex;
  if (!arrived) {
    const why = problems.map(({ message }) => `: ${message}`).join("");
    return { final: false, enforcedOn: [], obstacles: [`the service has not read the change${why}`] };
  }
  // A node of the old version that enforces nothing has no rules to take away.
  const isConcerned = ({ id, state }: NodeStatus): boolean =>
    policy?.nodes.includes(id) || (written.nodes.includes(id) && state !== "off");
  const concerned = nodes.filter(isConcerned);
  const late = concerned.filter(({ current }) => !current);
  return {
    final: late.length === 0,
    enforcedOn: concerned.flatMap(({ current, name }) => (current ? name : [])),
    obstacles: [
      ...(policy?.mistakes.map(describeMistake) ?? []),
      ...late.map(({ name, reason }) => `node ${name}: ${reason}`),
      ...(policy === undefined || late.length > 0 ? [] : [...ungovernedLines(policy), ...ungatedLines(policy)]),
    ],
  };
}

export function describeSuccess({ enforcedOn }: Outcome): string {
  if (enforcedOn.length === 0) return "No node has rules to change.";
  return `In force on ${enforcedOn.length > 5 ? counted(enforcedOn.length, "node") : enforcedOn.join(", ")}.`;
}
