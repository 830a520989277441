import type { Logger } from "pino";
import { Upstream, type UpstreamOptions } from "../../http/upstream.ts";
import { backoffMs } from "../../loop/pause.ts";
import { together } from "../../loop/together.ts";
import { Wakeup } from "../../loop/wakeup.ts";
import { type AgentReport, KERNEL_PROBE } from "../../protocol/agent-report.ts";
import type { WorkloadNamespace } from "../namespaces.ts";
import type { Observer } from "../observer.ts";
import { GateCheck } from "./gate-check.ts";
import { KernelTables } from "./kernel-tables.ts";
import { type Newcomer, readNewcomer } from "./newcomer.ts";
import { nodeAddresses } from "./node-addresses.ts";
import { plan } from "./plan.ts";
import { Reporter } from "./reporter.ts";
import { Reservations } from "./reuse.ts";
import { RulesFollower } from "./rules-follower.ts";
import type { Directories, Rules } from "./saved-rules.ts";
import { Ungovernable } from "./ungovernable.ts";

export interface EnforcerOptions {
  service: UpstreamOptions;
  directories: Directories;
  /** How often to read some tables back from the kernel. */
  recheckMs: number;
  log: Logger;
}

/** A bridge gets its own address, and comes up, a moment after its first allocation does. So we look a few more times. */
const SETTLE_MS = 2_000;
const SETTLE_STEP_MS = 200;

/** Keeps the kernel's rules equal to the service's, and reports what is in force. When it ends, the rules stay. */
export class Enforcer {
  readonly #observer: Observer;
  readonly #options: EnforcerOptions;
  /** One for the long poll and one for reports, so that a failure of either does not cut off the other. */
  readonly #services: [Upstream, Upstream];
  readonly #follower: RulesFollower;
  readonly #reporter: Reporter;
  readonly #tables: KernelTables;
  readonly #gate: GateCheck;
  readonly #reservations = new Reservations();
  readonly #ungovernable = new Ungovernable();
  readonly #wakeup = new Wakeup();
  #newcomers = new Map<string, Newcomer | null>();
  /** The latest rules whose guards reached the kernel. */
  #enforced: Rules | null = null;

  constructor(observer: Observer, options: EnforcerOptions) {
    const { service, directories, log } = options;
    this.#observer = observer;
    this.#options = options;
    this.#services = [new Upstream("allocwatch", service), new Upstream("allocwatch", service)];
    this.#follower = new RulesFollower(this.#services[0], directories.own, log);
    this.#reporter = new Reporter(this.#services[1], () => this.#follower.policiesToHandBack, log);
    this.#tables = new KernelTables(log);
    this.#gate = new GateCheck(directories.own);
  }

  async run(signal: AbortSignal): Promise<void> {
    await together(signal, [(scope) => this.#enforce(scope), (scope) => this.#talk(scope)]);
    await Promise.all(this.#services.map((service) => service.close()));
  }

  async #talk(signal: AbortSignal): Promise<void> {
    const { log, directories } = this.#options;
    const nodeId = await nodeIdOf(this.#observer, signal, () =>
      log.warn(`cannot get rules until ${directories.nomadState} names this node: check --nomad-data-dir`),
    );
    if (nodeId === null) return;
    const events = { changed: () => this.#wakeup.notify(), wantsReport: () => this.#reporter.repeat() };
    await together(signal, [
      (scope) => this.#follower.run(nodeId, events, scope),
      (scope) => this.#reporter.run(nodeId, scope),
    ]);
  }

  async #enforce(signal: AbortSignal): Promise<void> {
    const { namespaces, report } = this.#observer;
    let settledAt = 0;
    let recheckAt = 0;
    let failures = 0;
    const subscriptions = [
      report.subscribe(() => this.#wakeup.notify()),
      namespaces.subscribe(() => {
        settledAt = performance.now() + SETTLE_MS;
        this.#wakeup.notify();
      }),
    ];
    while (!signal.aborted) {
      if (performance.now() >= recheckAt) {
        recheckAt = performance.now() + this.#options.recheckMs;
        this.#tables.recheck();
      }
      if (namespaces.value !== null && report.value !== null) await this.#pass(namespaces.value, report.value);
      failures = this.#tables.error !== null || this.#tables.failures.length > 0 ? failures + 1 : 0;
      const now = performance.now();
      const waits = [
        recheckAt - now,
        this.#reservations.dueAt - now,
        this.#tables.dueAt(this.#follower.currentAt) - now,
      ];
      if (now < settledAt) waits.push(SETTLE_STEP_MS);
      if (failures > 0) waits.push(backoffMs(failures));
      await this.#wakeup.wait(signal, Math.min(...waits));
    }
    for (const unsubscribe of subscriptions) unsubscribe();
  }

  async #pass(namespaces: WorkloadNamespace[], report: AgentReport): Promise<void> {
    const { rules, currentAt, isCurrent } = this.#follower;
    const node = nodeAddresses();
    // With no rules at all, whatever an earlier run left in the kernel is the best that there is.
    if (rules !== null) {
      const known = this.#newcomers;
      this.#newcomers = new Map();
      const identify = (id: string): Newcomer | null => {
        const newcomer = known.get(id) ?? readNewcomer(this.#options.directories.nomadState, id);
        this.#newcomers.set(id, newcomer);
        return newcomer;
      };
      const reservations = this.#reservations.update(rules.allocations, isCurrent);
      await this.#tables.write(
        plan({ rules, namespaces, reservations, node: node.all, identify }),
        node.all,
        currentAt,
      );
      if (this.#tables.error === null) this.#enforced = rules;
    }

    const kernel = report.probes.find(({ name, state }) => name === KERNEL_PROBE && state !== "ok");
    this.#reporter.set({
      enforcing: true,
      index: this.#enforced?.index ?? null,
      version: this.#enforced?.version ?? null,
      gate: this.#gate.works(namespaces),
      addresses: node.outward,
      guards: this.#tables.error === null ? (this.#enforced?.guards.map(({ key }) => key) ?? []) : [],
      unenforced: [...this.#ungovernable.find(rules?.allocations ?? [], namespaces, report), ...this.#tables.failures],
      error: this.#tables.error ?? kernel?.message ?? this.#follower.saveError,
      observed: report,
      denials: this.#tables.denials,
    });
  }
}

/** Waits until the Nomad client's state names the node. Null if the signal aborts first. */
async function nodeIdOf({ report }: Observer, signal: AbortSignal, complain: () => void): Promise<string | null> {
  const wakeup = new Wakeup();
  const unsubscribe = report.subscribe(() => wakeup.notify());
  if (report.value === null) await wakeup.wait(signal);
  if (!signal.aborted && !report.value?.nodeId) complain();
  while (!signal.aborted && !report.value?.nodeId) await wakeup.wait(signal);
  unsubscribe();
  return signal.aborted ? null : (report.value?.nodeId ?? null);
}
