import { INSTALL_ENFORCER } from "../model/reasons.ts";
import { named, type PolicyStatus } from "../policy/answers.ts";
import type { Policy } from "../policy/policy.ts";
import type { Agents } from "./agents.ts";
import { type Host, hasRules } from "./member.ts";
import type { Survey } from "./survey.ts";

const MAX_LISTED = 20;
const FIX = {
  network: 'make {"type": "allocwatch"} the last plugin of its CNI network',
  container: "make the gate Docker's default runtime, or Podman's hook",
};

/**
 * Finds the governed allocations that were open when they started, and will be again. They are read from the agents'
 * reports and not from the table of enforcers, so that a node is never current for a policy before they are known.
 */
export class Ungated {
  readonly #survey: Survey;
  readonly #agents: Agents;
  readonly #byHost = new Map<Host, Map<string, keyof typeof FIX>>();

  constructor(survey: Survey, agents: Agents) {
    this.#survey = survey;
    this.#agents = agents;
  }

  of(policy: Policy | null): Pick<PolicyStatus, "ungated" | "ungatedCount"> {
    const found: Pick<PolicyStatus, "ungated" | "ungatedCount"> = { ungatedCount: 0, ungated: [] };
    for (const { members } of policy?.mode === "enforce" ? this.#survey.find(policy.select) : []) {
      for (const { record, host, obstacle } of members) {
        const kind = obstacle === null ? this.#on(host).get(record.id) : undefined;
        if (kind === undefined || ++found.ungatedCount > MAX_LISTED) continue;
        const fix = `on ${record.node.name}, run \`${INSTALL_ENFORCER}\`, or by hand ${FIX[kind]}; then replace the allocation`;
        found.ungated.push({
          allocation: named(record),
          reason: `it passed no gate, and its node cannot hold its network back: ${fix}`,
        });
      }
    }
    return found;
  }

  #on(host: Host): Map<string, keyof typeof FIX> {
    let kinds = this.#byHost.get(host);
    if (kinds === undefined) {
      const reported = hasRules(host) ? this.#agents.of(host.id).report?.ungated : [];
      kinds = new Map(reported?.map(({ id, kind }) => [id, kind]));
      this.#byHost.set(host, kinds);
    }
    return kinds;
  }
}
