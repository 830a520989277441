import { isDeepStrictEqual } from "node:util";
import type { Logger } from "pino";
import type { Upstream } from "../../http/upstream.ts";
import { backoffMs, pause } from "../../loop/pause.ts";
import { Wakeup } from "../../loop/wakeup.ts";
import { compareText } from "../../model/record.ts";
import {
  type Denial,
  type EnforcementReport,
  MAX_DENIALS,
  REPORT_EVERY_MS,
  WHOLE_REPORT_EVERY_MS,
} from "../../protocol/enforcement-report.ts";
import { describeError } from "../../util/errors.ts";

/** On a node whose rules change all the time, one report tells of all that came during this rest. */
const REST_MS = 50;

export async function sendReport(
  service: Upstream,
  id: string,
  report: EnforcementReport,
  signal: AbortSignal,
): Promise<void> {
  const call = { method: "PUT", route: "/v1/node/:id/enforcement", params: { id }, body: report, signal } as const;
  await service.request(call, async (body) => {
    for await (const _ of body);
  });
}

/** Tells the service what is enforced: after each change, and regularly to show that the agent lives. */
export class Reporter {
  readonly #service: Upstream;
  readonly #policies: () => string[] | undefined;
  readonly #log: Logger;
  readonly #wakeup = new Wakeup();
  #report: EnforcementReport | null = null;
  /** What the service has, until `#wholeDueAt`. */
  #sent: EnforcementReport | null = null;
  #wholeDueAt = 0;

  constructor(service: Upstream, policies: () => string[] | undefined, log: Logger) {
    this.#service = service;
    this.#policies = policies;
    this.#log = log;
  }

  set(report: EnforcementReport & { denials: Denial[] }): void {
    const next = { ...report, denials: report.denials.toSorted(latestFirst).slice(0, MAX_DENIALS) };
    if (isDeepStrictEqual(next, this.#report)) return;
    this.#report = next;
    this.#wakeup.notify();
  }

  /** Sends the whole report again now. */
  repeat(): void {
    this.#wholeDueAt = 0;
    this.#wakeup.notify();
  }

  async run(nodeId: string, signal: AbortSignal): Promise<void> {
    let failures = 0;
    while (!signal.aborted) {
      try {
        await this.#send(nodeId, signal);
        failures = 0;
      } catch (error) {
        if (signal.aborted) return;
        if (++failures === 1) this.#log.warn({ reason: describeError(error) }, "cannot report to the service");
        this.#wholeDueAt = 0;
        await this.#service.moveOn();
      }
      await pause(REST_MS, signal);
      await this.#wakeup.wait(signal, failures > 0 ? backoffMs(failures) : REPORT_EVERY_MS - REST_MS);
    }
  }

  async #send(nodeId: string, signal: AbortSignal): Promise<void> {
    const report = this.#report;
    if (report === null) return;
    const sent = performance.now() < this.#wholeDueAt ? this.#sent : null;
    if (sent === null) this.#wholeDueAt = performance.now() + WHOLE_REPORT_EVERY_MS;
    this.#sent = report;
    const news = {
      ...report,
      observed: report.observed === sent?.observed ? undefined : report.observed,
      denials: isDeepStrictEqual(report.denials, sent?.denials) ? undefined : report.denials,
      policies: this.#policies(),
    };
    await sendReport(this.#service, nodeId, news, signal);
  }
}

function latestFirst(a: Denial, b: Denial): number {
  return compareText(b.lastSeen, a.lastSeen) || compareText(a.allocation, b.allocation);
}
