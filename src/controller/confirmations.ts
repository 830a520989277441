import { setMaxListeners } from "node:events";
import { pause } from "../loop/pause.ts";
import { Wakeup } from "../loop/wakeup.ts";
import { MAX_AWAITED } from "../protocol/enforcement-report.ts";
import type { Confirmations } from "../protocol/stream.ts";
import { type Agents, hasRulesOf, isOverdue } from "./agents.ts";
import { type Host, hasRules } from "./member.ts";
import type { PolicyIndex } from "./policy-index.ts";

/** An answer waits this long for a node that makes no progress. It then names the node, and no longer waits for it. */
export const GRACE_MS = 2_000;
/** A node can become overdue without any report, so a question looks again this often. */
const LOOK_AGAIN_MS = 250;
/** Under constant change some node is always about to confirm. The answer then names it, and the agent asks again. */
const MAX_WAIT_MS = 5_000;

/**
 * An agent's question: which nodes do not yet enforce the rules of my index? Until they do, it must not admit a node
 * for a new receiver, give up a guard, or let a released address be used again. docs/architecture.md has the argument.
 */
export class ConfirmationQuery {
  /** The index that it is about. */
  readonly at: number;
  readonly #index: PolicyIndex;
  readonly #agents: Agents;
  readonly #askerId: string;
  /** The nodes that the answer may still have to wait for. */
  #awaited: Host[] | undefined;

  constructor(index: PolicyIndex, agents: Agents, askerId: string, held: number) {
    this.#index = index;
    this.#agents = agents;
    this.#askerId = askerId;
    // If nothing has concerned the asker since, its rules are also those of our own index.
    this.at = agents.of(askerId).concernedAt <= held ? Math.max(held, index.index) : held;
  }

  /** Whether waiting longer would be of no use. Over all calls, this looks at each node about once. */
  get isDue(): boolean {
    this.#awaited ??= [...this.#index.hosts.all];
    for (let host = this.#awaited.at(-1); host !== undefined; host = this.#awaited.at(-1)) {
      const agent = this.#agents.of(host.id);
      if (!this.#isInStep(host) && agent.guardsChangedAt <= this.at && !isOverdue(agent, GRACE_MS)) return false;
      this.#awaited.pop();
    }
    return true;
  }

  get answer(): Confirmations {
    return this.answerWith(this.behind);
  }

  /** The same for all who ask about this index. Null if we have not reached it. */
  get behind(): Confirmations["behind"] {
    if (this.at > this.#index.index) return null;
    const behind: string[] = [];
    for (const host of this.#index.hosts.all) if (!this.#isInStep(host)) behind.push(host.tag);
    return behind;
  }

  answerWith(behind: Confirmations["behind"]): Confirmations {
    // A guard that the asker is about to give up may be wanted again by now.
    return { behind: this.#agents.of(this.#askerId).guardsChangedAt > this.at ? null : behind };
  }

  #isInStep(host: Host): boolean {
    const agent = this.#agents.of(host.id);
    // An agent can skip from before an index to after it, and so never have had a guard that has since been taken away.
    if (agent.guardsChangedAt > this.at) return false;
    if (!hasRules(host) || host.members.size === 0) return true;
    const confirmed = agent.report?.index;
    // Of an index that we have not reached, we cannot tell whether its guards are the same.
    return hasRulesOf(agent, confirmed, this.at) && (confirmed ?? 0) <= this.#index.index;
  }
}

/** What it takes of the controller to tell who has confirmed what. */
export interface ControllerState {
  readonly index: PolicyIndex;
  readonly agents: Agents;
  caughtUp(): Promise<void>;
}

/** After a policy's write every node asks about the same index. Those questions wait as one, and share their answer. */
export class OpenQuestions {
  readonly #source: ControllerState;
  readonly #signal: AbortSignal;
  readonly #byIndex = new Map<number, Promise<Confirmations["behind"]>>();
  /** The last answer that named many nodes. Their askers all come back, and are then answered together again. */
  #crowded = { at: 0, nextMs: 0 };

  /** All waiting ends when the signal aborts. */
  constructor(source: ControllerState, signal: AbortSignal) {
    this.#source = source;
    this.#signal = signal;
    setMaxListeners(0, signal);
  }

  /** The index must be readable: see `Controller.caughtUp`. */
  async ask(askerId: string, held: number): Promise<Confirmations> {
    const query = new ConfirmationQuery(this.#source.index, this.#source.agents, askerId, held);
    const behind = this.#byIndex.get(query.at) ?? this.#whenDue(query);
    this.#byIndex.set(query.at, behind);
    return query.answerWith(await behind);
  }

  async #whenDue(query: ConfirmationQuery): Promise<Confirmations["behind"]> {
    if (query.at === this.#crowded.at) await pause(this.#crowded.nextMs - performance.now(), this.#signal);
    const due = new Wakeup();
    const stop = this.#source.agents.listen(() => query.isDue && due.notify());
    const deadline = performance.now() + MAX_WAIT_MS;
    while (!query.isDue && !this.#signal.aborted && performance.now() < deadline) {
      await due.wait(this.#signal, LOOK_AGAIN_MS);
    }
    stop();
    await this.#source.caughtUp();
    this.#byIndex.delete(query.at);
    const { at, behind } = query;
    if ((behind?.length ?? 0) > MAX_AWAITED) this.#crowded = { at, nextMs: performance.now() + LOOK_AGAIN_MS };
    return behind;
  }
}
