import { isDeepStrictEqual } from "node:util";
import type { Logger } from "pino";
import { readJson } from "../../http/json.ts";
import type { Upstream } from "../../http/upstream.ts";
import { pause } from "../../loop/pause.ts";
import { Retries } from "../../loop/retries.ts";
import { Wakeup } from "../../loop/wakeup.ts";
import type { AgentReport } from "../../protocol/agent-report.ts";
import {
  type EnforcementReport,
  REPORT_EVERY_MS,
  type Receipt,
  receiptSchema,
} from "../../protocol/enforcement-report.ts";
import { describeError } from "../../util/errors.ts";
import type { DenialLog } from "./denial-log.ts";
import type { Rules } from "./rules/rules.ts";

/** On a node whose rules change all the time, one report tells of all that came during this rest. */
const REST_MS = 20;
/** What is left out as unchanged is still sent about this often, for a store that has lost it: not by all at once. */
const REPEAT_EVERY_MS = 60_000;

/** What the agent has to tell. */
export interface News {
  report: Omit<EnforcementReport, "staleMs" | "policies" | "nodes" | "denials" | "batch">;
  /** When the service last said that the rules are current, on the clock of `performance.now`. */
  currentAt: number;
  /** What the probes see, for a service without --agent-url. */
  observed: AgentReport;
}

export function sendReport(
  service: Upstream,
  id: string,
  body: EnforcementReport,
  signal: AbortSignal,
): Promise<Receipt> {
  const call = { method: "PUT", route: "/v1/node/:id/enforcement", params: { id }, body, signal } as const;
  return service.request(call, async (answer) => receiptSchema.parse(await readJson(answer)));
}

/** Tells the service what is enforced: after each change, and regularly to show that the agent lives. */
export class Reporter {
  readonly #service: Upstream;
  readonly #rules: () => Rules | undefined;
  readonly #denials: DenialLog;
  readonly #log: Logger;
  readonly #wakeup = new Wakeup();
  #news: News | null = null;
  /** What the service has, until `#repeatAt`. */
  #sent: News | null = null;
  #repeatAt = 0;
  #wanted: Receipt["wanted"] = [];

  constructor(service: Upstream, rules: () => Rules | undefined, denials: DenialLog, log: Logger) {
    this.#denials = denials;
    this.#service = service;
    this.#rules = rules;
    this.#log = log;
  }

  set(news: News): void {
    if (isDeepStrictEqual(news, this.#news)) return;
    this.#news = news;
    this.#wakeup.notify();
  }

  /** Sends the report again now. */
  repeat(): void {
    this.#wakeup.notify();
  }

  async run(nodeId: string, signal: AbortSignal): Promise<void> {
    const retries = new Retries();
    while (!signal.aborted) {
      try {
        await this.#send(nodeId, signal);
        retries.succeeded();
      } catch (error) {
        if (signal.aborted) return;
        if (!retries.failing) this.#log.warn({ reason: describeError(error) }, "cannot report to the service");
        retries.failed(error);
        // Any other service that lacks what we have sent will want something of us, and say so.
        if (this.#wanted.length > 0) this.#repeatAt = 0;
        await this.#service.moveOn();
      }
      await pause(REST_MS, signal);
      await this.#wakeup.wait(signal, retries.failing ? retries.waitMs : REPORT_EVERY_MS - REST_MS);
    }
  }

  async #send(id: string, signal: AbortSignal): Promise<void> {
    const news = this.#news;
    if (news === null) return;
    const sent = performance.now() < this.#repeatAt ? this.#sent : null;
    if (sent === null) this.#repeatAt = performance.now() + REPEAT_EVERY_MS * (0.5 + Math.random());
    this.#sent = null;
    // This goes first, so that a service that has just started has the node's addresses before it gives out rules.
    if (news.observed !== sent?.observed) {
      const call = {
        method: "PUT",
        route: "/v1/node/:id/observed",
        params: { id },
        body: news.observed,
        signal,
      } as const;
      await this.#service.request(call, (answer) => readJson(answer));
    }
    this.#sent = news;
    const [asked, rules] = [this.#wanted, this.#rules()];
    const report: EnforcementReport = {
      ...news.report,
      staleMs: Number.isFinite(news.currentAt) ? Math.round(performance.now() - news.currentAt) : null,
      ...this.#denials.next(),
      policies: asked.includes("policies") ? (rules?.policies ?? []) : undefined,
      nodes: asked.includes("nodes") ? rules?.nodes.filter(({ off }) => !off) : undefined,
    };
    const { wanted, kept } = await sendReport(this.#service, id, report, signal);
    this.#wanted = wanted;
    if (kept) this.#denials.delivered();
    if (kept && this.#denials.hasNews) this.#wakeup.notify();
    if (this.#wanted.every((each) => asked.includes(each))) return;
    // The service has started afresh, perhaps between two of our reports.
    if (sent !== null && asked.length === 0) this.#repeatAt = 0;
    this.#wakeup.notify();
  }
}
