import type { NodeStatus } from "../policy/answers.ts";
import { RENEW_AT, UPDATE_EVERY } from "../protocol/max-stale.ts";
import { type Agent, hasRulesOf, isOverdue } from "./agents.ts";
import type { Controller } from "./controller.ts";
import { type Host, hasRules, nameOf } from "./member.ts";

/** Allocations come and go all the time, so a node is not behind merely for lacking the last moments of that. */
const BEHIND_AFTER_MS = 10_000;
const LACKS_RULES = "it does not have its latest rules yet";

/** How far the nodes' kernels have come, in words for one caller. Errors can name other teams' allocations and policies. */
export class Progress {
  readonly #controller: Controller;
  readonly #seesAll: boolean;

  constructor(controller: Controller, { seesAll }: { seesAll: boolean }) {
    this.#controller = controller;
    this.#seesAll = seesAll;
  }

  status(host: Host): NodeStatus {
    const agent = this.#controller.agents.of(host.id);
    const reason =
      this.whyLacks(host, agent.policyAt) ??
      (isOverdue(agent, BEHIND_AFTER_MS) || this.#isAboutToAdmit(agent) ? this.#lateness(host) : null);
    const { state = "off", gate = false } = host.enforcer ?? {};
    return { id: host.id, name: nameOf(host), state, gate, current: reason === null, reason };
  }

  /** Why a node's kernel may lack the rules of this index; null if it has them. */
  whyLacks(host: Host, index: number): string | null {
    const agent = this.#controller.agents.of(host.id);
    if (host.enforcer === null && agent.report?.enforcing) {
      return "the service has just started, and waits for the other nodes to report";
    }
    if (!hasRules(host)) return "it has no agent that enforces: run `allocwatch agent --enforce`";
    const fault = this.#controller.missingMetaKeyReason(host) ?? agent.report?.error ?? null;
    if (fault !== null) return this.#seesAll ? fault : "it cannot be given its rules, or cannot apply them";
    return hasRulesOf(agent, agent.report?.settled, index) ? null : this.#lateness(host);
  }

  /** Whether the kernel of a node still matches peers in a rule with this `maxStale`. */
  maxStale(host: Host, maxStaleMs: number | null): "open" | "closed" | "unknown" {
    const { report, heardMs } = this.#controller.agents.of(host.id);
    if (maxStaleMs === null) return "open";
    if (report === null || report.staleMs === null) return "unknown";
    const staleMs = report.staleMs + performance.now() - heardMs;
    // It reports after each update, but may have had one more than it lived to report.
    if (staleMs > maxStaleMs * (1 + UPDATE_EVERY)) return "closed";
    return staleMs < maxStaleMs * RENEW_AT ? "open" : "unknown";
  }

  #lateness({ enforcer }: Host): string {
    return enforcer?.state === "silent"
      ? "its agent has stopped reporting, and has not confirmed its latest rules"
      : LACKS_RULES;
  }

  /** A node that it waits for has confirmed, and it has yet to act on that. A node that is late is blamed itself. */
  #isAboutToAdmit({ report }: Agent): boolean {
    const { index, agents } = this.#controller;
    return (report?.awaited ?? []).some((tag) => {
      const host = index.hosts.tagged(tag);
      return host === undefined || !isOverdue(agents.of(host.id), 0);
    });
  }
}
