import type { Logger } from "pino";
import { Upstream, type UpstreamOptions } from "../../http/upstream.ts";
import { Retries } from "../../loop/retries.ts";
import { together } from "../../loop/together.ts";
import { Wakeup } from "../../loop/wakeup.ts";
import { watchDeletions } from "../../nftables/monitor.ts";
import { type AgentReport, KERNEL_PROBE } from "../../protocol/agent-report.ts";
import { MAX_AWAITED } from "../../protocol/enforcement-report.ts";
import { describeError } from "../../util/errors.ts";
import type { WorkloadNamespace } from "../namespaces.ts";
import type { Observer } from "../observer.ts";
import { DenialLog } from "./denial-log.ts";
import { GateCheck } from "./gate/check.ts";
import { Gatekeeper } from "./gate/gatekeeper.ts";
import { type Newcomer, readNewcomer } from "./gate/newcomer.ts";
import { HostTasks } from "./host/host-network.ts";
import { nodeAddresses } from "./host/node-addresses.ts";
import { HOLD_TABLE, Hold } from "./kernel/hold.ts";
import { KernelTables } from "./kernel/kernel-tables.ts";
import { LastPlan } from "./plan/last-plan.ts";
import { Ungovernable } from "./plan/ungovernable.ts";
import { Reporter } from "./reporter.ts";
import { isBehindNode } from "./rules/rules.ts";
import { RulesFollower } from "./rules/rules-follower.ts";
import { type Directories, type Knowledge, RulesFile } from "./rules/saved-rules.ts";
import { awaitedNodes, NOTHING_UNCONFIRMED, settledIndex } from "./rules/unconfirmed.ts";
import { GUARD_TABLE } from "./tables/guards.ts";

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
  /** One for the rules and one for reports, so that a failure of either does not cut off the other. */
  readonly #services: [Upstream, Upstream];
  readonly #follower: RulesFollower;
  readonly #reporter: Reporter;
  readonly #tables: KernelTables;
  readonly #denials: DenialLog;
  readonly #gate: GateCheck;
  readonly #gatekeeper: Gatekeeper;
  readonly #hostTasks: HostTasks;
  readonly #hold = new Hold();
  readonly #plan: LastPlan;
  readonly #file: RulesFile;
  readonly #ungovernable = new Ungovernable();
  readonly #wakeup = new Wakeup();
  /** The latest rules whose guards reached the kernel. */
  #enforced: Knowledge | null = null;
  #saveError: string | null = null;
  #holdError: string | null = null;

  constructor(observer: Observer, options: EnforcerOptions) {
    const { service, directories, log } = options;
    this.#observer = observer;
    this.#options = options;
    this.#services = [new Upstream("allocwatch", service), new Upstream("allocwatch", service)];
    this.#follower = new RulesFollower(this.#services[0], directories.own, log);
    this.#file = new RulesFile(directories.own);
    const identify = (id: string): Newcomer | null => readNewcomer(directories.nomadState, id);
    this.#plan = new LastPlan(identify);
    this.#denials = new DenialLog(identify);
    this.#reporter = new Reporter(this.#services[1], () => this.#follower.knowledge?.rules, this.#denials, log);
    this.#tables = new KernelTables(log, (moved, owner) => {
      this.#denials.add(moved, owner);
      this.#reporter.repeat();
    });
    this.#hostTasks = new HostTasks(log);
    this.#gate = new GateCheck(directories.own);
    const wake = (): void => this.#wakeup.notify();
    this.#gatekeeper = new Gatekeeper({ directory: directories.own, observer, service: this.#services[0], wake, log });
  }

  async run(signal: AbortSignal): Promise<void> {
    await this.#hostTasks.prepare();
    if (this.#follower.knowledge === null) await this.#hostTasks.letOurselvesOut();
    await together(signal, [
      (scope) => this.#enforce(scope),
      (scope) => this.#talk(scope),
      (scope) => this.#hostTasks.watch(() => this.#wakeup.notify(), scope),
      (scope) => watchDeletions((table) => this.#ruleDeleted(table), scope),
      (scope) => this.#gatekeeper.run(scope),
    ]);
    await Promise.all(this.#services.map((service) => service.close()));
  }

  #ruleDeleted(table: string): void {
    if (table === GUARD_TABLE) this.#tables.distrustGuards();
    else if (table === HOLD_TABLE) this.#hold.ruleDeleted();
    else return;
    this.#wakeup.notify();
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
    const retries = new Retries();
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
        await this.#hostTasks.recheck(this.#follower.knowledge?.rules.allocations ?? []);
      }
      if (namespaces.value !== null && report.value !== null) await this.#pass(namespaces.value, report.value);
      if (this.#tables.error !== null || this.#tables.failures.length > 0) retries.failed();
      else retries.succeeded();
      const now = performance.now();
      const waits = [recheckAt - now, this.#tables.dueAt(this.#follower.currentAt) - now];
      if (now < settledAt || this.#hold.isWaiting) waits.push(SETTLE_STEP_MS);
      if (retries.failing) waits.push(retries.waitMs);
      await this.#wakeup.wait(signal, Math.min(...waits));
    }
    for (const unsubscribe of subscriptions) unsubscribe();
  }

  async #pass(namespaces: WorkloadNamespace[], observed: AgentReport): Promise<void> {
    const { knowledge, currentAt } = this.#follower;
    const node = nodeAddresses();
    // With no rules at all, whatever an earlier run left in the kernel is the best that there is.
    if (knowledge !== null && knowledge.rules.index !== null) {
      const ownTag = knowledge.rules.tagOf(observed.nodeId);
      const host = this.#hostTasks.look(this.#observer.containers, namespaces);
      const onNode = { namespaces, host, node: node.all, bridges: node.bridgeRanges };
      const wanted = this.#plan.for({ ...knowledge, ...onNode, ownTag });
      this.#tables.distrust(this.#gatekeeper.beginPass());
      this.#denials.look(namespaces, host.groups, node);
      this.#denials.enforcing(knowledge.rules.index);
      await this.#tables.write(wanted, node.all, currentAt);
      await this.#writeHold(knowledge, namespaces);
      // An index is confirmed only once it is on disk too, so that a restart never goes back behind it.
      this.#save(knowledge);
      if (this.#tables.error === null) this.#enforced = knowledge;
      this.#gatekeeper.endPass(knowledge.rules, this.#tables.error === null ? namespaces : null, host.groups);
    }

    const { rules, unconfirmed = NOTHING_UNCONFIRMED } = this.#enforced ?? {};
    const allocations = knowledge?.rules.allocations ?? [];
    const { error } = this.#tables;
    // Without its guards, a node that other nodes admit would let all of its allocations in.
    const unguarded = allocations.flatMap((each) =>
      error && isBehindNode(each) ? { id: each.id, reason: error } : [],
    );
    const { hostNetwork, unenforced: onHost } = this.#hostTasks.report(allocations, observed, node);
    const kernel = observed.probes.find(({ name, state }) => name === KERNEL_PROBE && state !== "ok");
    const report = {
      enforcing: true,
      index: rules?.index ?? null,
      settled: settledIndex(unconfirmed, rules?.index ?? null),
      awaited: awaitedNodes(unconfirmed).slice(0, MAX_AWAITED),
      ...this.#gate.check(namespaces, this.#hostTasks.groups, observed),
      addresses: node.outward,
      unenforced: [
        ...this.#ungovernable.find(allocations, namespaces, observed),
        ...this.#tables.failures,
        ...unguarded,
        ...onHost,
      ],
      hostNetwork,
      error: error ?? kernel?.message ?? this.#holdError ?? this.#saveError,
    };
    this.#reporter.set({ report, currentAt, observed });
  }

  async #writeHold({ rules }: Knowledge, namespaces: WorkloadNamespace[]): Promise<void> {
    const failed = new Set(this.#tables.failures.map(({ id }) => id));
    const judged =
      this.#tables.error === null ? namespaces.filter(({ allocationId }) => !failed.has(allocationId)) : [];
    this.#holdError = await this.#hold
      .write(rules.governed.length > 0, { namespaces, judged }, () => this.#observer.isAheadOf(namespaces))
      .then(
        () => null,
        (error: unknown) => `cannot hold new allocations back: ${describeError(error)}`,
      );
  }

  #save(knowledge: Knowledge): void {
    try {
      this.#file.save(knowledge);
      this.#saveError = null;
    } catch (error) {
      const reason = `cannot save the rules for a restart: ${describeError(error)}`;
      if (reason !== this.#saveError) this.#options.log.error(reason);
      this.#saveError = reason;
    }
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
