import type { Service } from "../../client/service.ts";
import { pause } from "../../loop/pause.ts";
import type { Plan, Planned } from "../../policy/plan.ts";
import { describeMistake, policyKey } from "../../policy/policy.ts";
import type { CurrentVersion } from "../../policy/versions.ts";
import { remarks } from "../consume/output.ts";
import { EXIT, Exit } from "../exit.ts";
import type { Proposal } from "./proposal.ts";
import type { PolicyVariables, Stored } from "./variables.ts";
import { counted } from "./wording.ts";

const POLL_MS = 50;

export interface Rollout {
  service: Service;
  variables: PolicyVariables;
  author: string;
  /** How long the service may take to read each round. */
  timeoutMs: number;
  signal: AbortSignal;
}

/** A plan's order is safe only if Nomad has the versions that it was made from. This plans again until that is so. */
export async function levelPlan(first: Plan, replan: () => Promise<Plan>, rollout: Rollout): Promise<Plan> {
  const { variables, timeoutMs, signal } = rollout;
  const deadline = performance.now() + timeoutMs;
  for (let plan = first; ; plan = await replan()) {
    let behind: Planned | undefined;
    for (const planned of plan.policies) {
      const stored = await variables.read(planned, planned.action === "deleted" ? "destroy" : "write");
      if ((stored?.modifyIndex ?? null) !== planned.modifyIndex) behind = planned;
    }
    if (behind === undefined) return plan;
    if (performance.now() >= deadline) throw notRead(policyKey(behind));
    await pause(10 * POLL_MS, signal);
  }
}

/** Writes a plan's rounds, and gives the last thing that was done to each policy. */
export async function writeRounds(
  { rounds }: Plan,
  proposal: Proposal,
  rollout: Rollout,
): Promise<Map<string, Stored>> {
  const done = new Map<string, Stored>();
  try {
    for (const round of rounds) {
      const written: Stored[] = [];
      for (const step of round) {
        const owner = (proposal.fileOf(step) ?? { owner: proposal.owners[0] }).owner ?? null;
        const stored = await rollout.variables.store(step, { author: rollout.author, owner });
        done.set(policyKey(step), stored);
        if (stored.action !== "unchanged") written.push(stored);
      }
      if (round !== rounds.at(-1)) await awaitRead(written, rollout);
    }
    return done;
  } catch (error) {
    const changed = [...done].flatMap(([key, { action }]) => (action === "unchanged" ? [] : `${key}: ${action}`));
    for (const line of changed) remarks.info(line);
    if (changed.length > 0) remarks.info(`stopped after ${counted(changed.length, "write")}: apply again to finish`);
    throw error;
  }
}

async function awaitRead(written: Stored[], { service, timeoutMs, signal }: Rollout): Promise<void> {
  const deadline = performance.now() + timeoutMs;
  for (const { namespace, name, modifyIndex } of written) {
    const key = policyKey({ namespace, name });
    for (;;) {
      const { policy } = await service.json<CurrentVersion>({
        route: "/v1/policies/text",
        query: { namespace, name },
        signal,
      });
      if (modifyIndex === null ? policy === null : (policy?.modifyIndex ?? 0) >= modifyIndex) {
        const [mistake] = policy?.mistakes ?? [];
        if (mistake === undefined) break;
        throw new Exit(EXIT.failure, `the service has not taken ${key}: ${describeMistake(mistake)}`);
      }
      if (performance.now() >= deadline) throw notRead(key);
      await pause(POLL_MS, signal);
    }
  }
}

function notRead(key: string): Exit {
  return new Exit(
    EXIT.failure,
    `the service has not read what Nomad has of ${key}; \`allocwatch policy list\` says why`,
  );
}
