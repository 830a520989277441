import type { Logger } from "pino";
import type { Reports } from "../feed/reports.ts";
import type { Upstream } from "../http/upstream.ts";
import { together } from "../loop/together.ts";
import { publishesMeta } from "../model/meta.ts";
import { parseJson } from "../model/stored.ts";
import { parsePolicy } from "../policy/parse.ts";
import {
  describeMistake,
  type Policy,
  policyKey,
  type StoredPolicy,
  storedPolicySchema,
  VARIABLE_ITEM,
} from "../policy/policy.ts";
import { type Remembered, readRows, rememberedSchema, TABLES } from "../policy/rows.ts";
import type { ClusterNode } from "../sources/contract.ts";
import type { Ledger } from "../watcher/ledger.ts";
import { EnforcerIntake } from "./enforcer-intake.ts";
import { type Findings, PolicySource } from "./variables/source.ts";
import { type Variable, Variables } from "./variables/variables.ts";

export interface PolicyOptions {
  /** Asked for when a term as the writer begins. */
  reports(): Reports;
  /** How long a node's agent may be silent before its allocations lose their rights as peers. */
  enforcerTimeoutMs: number;
}

interface Context {
  nomad: Upstream;
  region: string;
  metaKeys: readonly string[];
  log: Logger;
}

/** Keeps the feed's tables of policies, enforcers and problems. A policy's last valid version stands until a valid one comes. */
export class PolicyIntake {
  readonly #ledger: Ledger;
  readonly #context: Context;
  readonly #source: PolicySource;
  readonly #enforcers: EnforcerIntake;
  #rows = new Map<string, StoredPolicy>();
  /** Whether `#rows` is all of them: inherited from the last writer, or read in full. */
  #known = false;
  /** What agents remember and we lack, until Nomad has been asked about it. */
  readonly #recalled = new Map<string, Remembered>();
  #problems = new Set<string>();

  constructor(options: PolicyOptions, ledger: Ledger, context: Context) {
    this.#ledger = ledger;
    this.#context = context;
    this.#source = new PolicySource(new Variables(context.nomad, context.region), {
      found: (findings) => this.#found(findings),
      statusChanged: () => this.#publish(),
    });
    this.#enforcers = new EnforcerIntake(ledger, {
      reports: options.reports(),
      timeoutMs: options.enforcerTimeoutMs,
      log: context.log,
      recall: (remembered) => this.#recall(remembered),
      mayAdmit: () => this.#known && this.#recalled.size === 0,
    });
  }

  setNodes(nodes: ClusterNode[]): void {
    this.#enforcers.setNodes(nodes);
  }

  async run(signal: AbortSignal): Promise<void> {
    const inherited = readRows(this.#ledger.table(TABLES.policies), storedPolicySchema);
    this.#known = inherited !== null;
    this.#rows = inherited ?? new Map();
    // All are read again, since this writer may publish other meta keys than the last.
    for (const row of this.#rows.values()) this.#source.expect(row);
    await together(signal, [
      (signal) => this.#source.run(signal),
      (signal) => this.#enforcers.run(this.#known, signal),
    ]);
  }

  #found({ read, deleted, unread }: Findings): void {
    for (const variable of read) this.#rows.set(policyKey(variable), this.#judge(variable));
    for (const key of deleted.map(policyKey)) {
      if (this.#rows.delete(key)) this.#context.log.info({ policy: key }, "a policy was deleted");
    }
    for (const { namespace, name } of unread) {
      const key = policyKey({ namespace, name });
      const recalled = this.#recalled.get(key);
      if (recalled !== undefined) this.#rows.set(key, { namespace, name, modifyIndex: 0, mistakes: [], ...recalled });
    }
    for (const name of [...read, ...deleted, ...unread]) this.#recalled.delete(policyKey(name));
    this.#publish();
  }

  #judge({ namespace, name, createIndex, modifyIndex, items }: Variable): StoredPolicy {
    const { log, metaKeys } = this.#context;
    const key = policyKey({ namespace, name });
    const text = items[VARIABLE_ITEM];
    const { policy, mistakes } =
      text === undefined
        ? { policy: null, mistakes: [{ line: null, message: `the Variable has no item named \`${VARIABLE_ITEM}\`` }] }
        : parsePolicy(text, { namespace, name, publishes: (metaKey) => publishesMeta(metaKeys, metaKey) });
    const old = this.#rows.get(key);
    // A Variable that was deleted and written again unseen does not get to drop what we hold for an invalid text.
    const recalled = this.#recalled.get(key);
    const standing: Policy | null = old?.policy ?? (recalled?.createIndex === createIndex ? recalled.policy : null);
    if (policy === null) {
      const outcome = standing === null ? "it governs nothing" : "its last valid version stands";
      log.error({ policy: key, mistakes: mistakes.map(describeMistake) }, `a policy is invalid: ${outcome}`);
    } else if (this.#known && old?.modifyIndex !== modifyIndex) log.info({ policy: key }, "a policy has changed");
    return { namespace, name, createIndex, modifyIndex, policy: policy ?? standing, mistakes };
  }

  /** A service that starts with no store has lost the last valid version of an invalid policy. Agents still have it. */
  #recall(texts: string[]): void {
    for (const text of texts) {
      const remembered = rememberedSchema.safeParse(parseJson(text)).data;
      if (remembered === undefined) continue;
      const key = policyKey(remembered.policy);
      if (this.#rows.get(key)?.policy || this.#recalled.has(key)) continue;
      this.#recalled.set(key, remembered);
      this.#source.expect(remembered.policy);
    }
  }

  #publish(): void {
    const { problems, listed } = this.#source;
    for (const { namespace, message } of problems) {
      if (!this.#problems.has(namespace ?? "*")) this.#context.log.error(`policies stand as last read: ${message}`);
    }
    this.#problems = new Set(problems.map(({ namespace }) => namespace ?? "*"));
    this.#ledger.setTable(TABLES.problems, new Map(problems.map((problem) => [problem.namespace ?? "*", problem])));
    this.#known ||= listed;
    if (this.#known) this.#ledger.setTable(TABLES.policies, this.#rows);
    this.#enforcers.publish();
  }
}
