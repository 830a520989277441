import type { Logger } from "pino";
import { readJson } from "../../http/json.ts";
import { statusOf, type Upstream } from "../../http/upstream.ts";
import { follow, MAX_WAIT_MS } from "../../loop/follow.ts";
import { type NodeRules, nodeRulesSchema } from "../../protocol/node-rules.ts";
import { describeError } from "../../util/errors.ts";
import { loadRules, type Rules, rulesPath, saveRules } from "./saved-rules.ts";

/** An answer is what shows that we are current, so several must come within each `maxStale`. */
const ANSWERS_PER_MAX_STALE = 6;
const FLOOR_MS = 10;

export interface FollowerEvents {
  /** There has been an answer, or a failure. */
  changed(): void;
  /** The service answers only once it has our report. */
  wantsReport(): void;
}

/** Follows this node's rules. Whatever goes wrong, the last ones stand. */
export class RulesFollower {
  /** Null until there are some, from the service or from disk. */
  rules: Rules | null;
  /** When the service last said that they are current, on the clock of `performance.now`. */
  currentAt = Number.NEGATIVE_INFINITY;
  /** Why the latest rules are not on disk. */
  saveError: string | null = null;
  readonly #service: Upstream;
  readonly #directory: string;
  readonly #log: Logger;
  /** Whether the latest call was answered. */
  #connected = false;
  #complaint: string | null = null;

  constructor(service: Upstream, directory: string, log: Logger) {
    this.#service = service;
    this.#directory = directory;
    this.#log = log;
    try {
      const saved = loadRules(directory);
      this.rules = saved && complete(nodeRulesSchema.parse(saved), null);
    } catch (error) {
      log.error({ reason: describeError(error) }, `cannot read ${rulesPath(directory)}: the kernel's rules stand`);
      this.rules = null;
    }
  }

  get isCurrent(): boolean {
    return this.#connected && this.rules?.stale === false;
  }

  /** A service that cannot answer may have started afresh, and lost the last valid version of a policy. */
  get policiesToHandBack(): string[] | undefined {
    return this.#connected ? undefined : this.rules?.policies;
  }

  async run(nodeId: string, events: FollowerEvents, signal: AbortSignal): Promise<void> {
    await follow(signal, {
      floorMs: () => FLOOR_MS,
      ask: async (previous) => {
        const index = await this.#ask(nodeId, previous === undefined ? null : this.rules, signal);
        events.changed();
        return index;
      },
      failed: async (error) => {
        const reason = describeError(error);
        if (reason !== this.#complaint) this.#log.warn({ reason }, "cannot get this node's rules: the last ones stand");
        this.#complaint = reason;
        this.#connected = false;
        events.changed();
        if (statusOf(error) === 503) events.wantsReport();
        await this.#service.moveOn();
      },
    });
  }

  /** Waits for a change to `known`, or asks for everything at once. */
  async #ask(id: string, known: Rules | null, signal: AbortSignal): Promise<number> {
    const waitMs = known === null ? 0 : waitFor(known);
    const query = known && {
      index: known.index,
      version: known.version,
      selectorsVersion: known.selectorsVersion,
      stale: String(known.stale),
      wait: `${waitMs}ms`,
    };
    const call = {
      route: "/v1/node/:id/rules",
      params: { id },
      query: query ?? {},
      timeoutMs: waitMs + 10_000,
      signal,
    };
    const answer = await this.#service.request(call, async (body) =>
      complete(nodeRulesSchema.parse(await readJson(body)), known),
    );
    if (answer.stale && this.rules !== null && answer.index < this.rules.index) {
      throw new Error(`${this.#service.address} is stale, and behind the rules that are in force`);
    }
    if (answer.version !== this.rules?.version || this.saveError !== null) this.#save(answer);
    if (!answer.stale && !this.isCurrent) this.#log.info({ index: answer.index }, "this node's rules are current");
    if (answer.stale && this.isCurrent) this.#log.warn("the feed is stale: the last rules stand");
    if (!answer.stale) this.currentAt = performance.now();
    this.rules = answer;
    this.#connected = true;
    this.#complaint = null;
    return answer.index;
  }

  #save(rules: Rules): void {
    try {
      saveRules(this.#directory, rules);
      this.saveError = null;
    } catch (error) {
      const reason = `cannot save the rules for a restart: ${describeError(error)}`;
      if (reason !== this.saveError) this.#log.error(reason);
      this.saveError = reason;
    }
  }
}

function waitFor({ allocations, guards }: Rules): number {
  const filters = [
    ...allocations.flatMap(({ ingress, egress }) => [ingress, egress]),
    ...guards.map(({ ingress }) => ingress),
  ];
  let waitMs = MAX_WAIT_MS;
  for (const rule of filters.flatMap((filter) => filter?.rules ?? [])) {
    if ("maxStaleMs" in rule && rule.maxStaleMs !== null)
      waitMs = Math.min(waitMs, rule.maxStaleMs / ANSWERS_PER_MAX_STALE);
  }
  return Math.ceil(waitMs);
}

/** Fills in what an answer leaves out because it is as in `known`. */
function complete(answer: NodeRules, known: Rules | null): Rules {
  const missing = (what: string): never => {
    throw new Error(`the rules leave out ${what}, which we do not have`);
  };
  const fill = <T>(given: Record<string, T | null>, before: Record<string, T> = {}): Record<string, T> =>
    Object.fromEntries(Object.entries(given).map(([key, list]) => [key, list ?? before[key] ?? missing("a set")]));
  return {
    ...answer,
    sets: fill(answer.sets, known?.sets),
    endpointSets: fill(answer.endpointSets, known?.endpointSets),
    selectors: answer.selectors ?? known?.selectors ?? missing("the selectors"),
    policies: answer.policies ?? known?.policies ?? [],
  };
}
