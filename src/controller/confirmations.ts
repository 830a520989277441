import type { Confirmations } from "../protocol/stream.ts";
import { type Agents, hasRulesOf, isOverdue } from "./agents.ts";
import { type Host, hasRules } from "./member.ts";
import type { PolicyIndex } from "./policy-index.ts";

/** An answer waits this long for a node that makes no progress. It then names the node, and no longer waits for it. */
export const GRACE_MS = 2_000;

/**
 * An agent's question: which nodes do not yet enforce the rules of my index? Until they do, it must not admit a node
 * for a new receiver, give up a guard, or let a released address be used again. docs/architecture.md has the argument.
 */
export class ConfirmationQuery {
  readonly #index: PolicyIndex;
  readonly #agents: Agents;
  readonly #askerId: string;
  readonly #at: number;
  /** The nodes that the answer may still have to wait for. */
  readonly #awaited: Host[];

  constructor(index: PolicyIndex, agents: Agents, askerId: string, held: number) {
    this.#index = index;
    this.#agents = agents;
    this.#askerId = askerId;
    // If nothing has concerned the asker since, its rules are also those of our own index.
    this.#at = agents.of(askerId).concernedAt <= held ? Math.max(held, index.index) : held;
    this.#awaited = [...index.hosts.all];
  }

  /** Whether waiting longer would be of no use. Over all calls, this looks at each node about once. */
  get isDue(): boolean {
    for (let host = this.#awaited.at(-1); host !== undefined; host = this.#awaited.at(-1)) {
      const agent = this.#agents.of(host.id);
      if (!this.#isInStep(host) && agent.guardsChangedAt <= this.#at && !isOverdue(agent, GRACE_MS)) return false;
      this.#awaited.pop();
    }
    return true;
  }

  get answer(): Confirmations {
    // A guard that the asker is about to give up may be wanted again by now.
    if (this.#at > this.#index.index || this.#agents.of(this.#askerId).guardsChangedAt > this.#at)
      return { behind: null };
    const behind: string[] = [];
    for (const host of this.#index.hosts.all) if (!this.#isInStep(host)) behind.push(host.tag);
    return { behind };
  }

  #isInStep(host: Host): boolean {
    const agent = this.#agents.of(host.id);
    // An agent can skip from before an index to after it, and so never have had a guard that has since been taken away.
    if (agent.guardsChangedAt > this.#at) return false;
    if (!hasRules(host) || host.members.size === 0) return true;
    const confirmed = agent.report?.index;
    // Of an index that we have not reached, we cannot tell whether its guards are the same.
    return hasRulesOf(agent, confirmed, this.#at) && (confirmed ?? 0) <= this.#index.index;
  }
}
