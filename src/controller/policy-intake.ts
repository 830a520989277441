import type { Logger } from "pino";
import type { Reports } from "../feed/reports.ts";
import type { Upstream } from "../http/upstream.ts";
import { Slices } from "../loop/slices.ts";
import { together } from "../loop/together.ts";
import { publishesMeta } from "../model/meta.ts";
import type { Node } from "../model/record.ts";
import { parseJson } from "../model/stored.ts";
import { IN_FORCE } from "../policy/in-force.ts";
import { NamespaceUsage } from "../policy/limits.ts";
import { type Parsed, parsePolicy } from "../policy/parse.ts";
import {
  describeMistake,
  inForce,
  isNamespaceName,
  type PolicyName,
  policyKey,
  type StoredPolicy,
  VARIABLE_ITEM,
} from "../policy/policy.ts";
import type { ControllerState } from "./confirmations.ts";
import { Enforcers, type EnforcersContext } from "./enforcers.ts";
import { followReleases } from "./late-releases.ts";
import { NODES, POLICIES, PROBLEMS, type Remembered, readTable, rememberedSchema, type TableWriter } from "./tables.ts";
import { followNamespaces } from "./variables/namespaces.ts";
import { type Findings, PolicySource, type WrittenPolicy } from "./variables/source.ts";
import { Variables } from "./variables/variables.ts";

export interface PolicyOptions extends Pick<EnforcersContext, "timeoutMs" | "canHear"> {
  controller: ControllerState;
  /** They also hold what the agents observe, for a service without --agent-url. */
  reports: Reports;
  operatorNamespace: string;
}

/** Of one namespace, in characters. A policy past this is in force like any other, but its text is not kept. */
const MAX_TEXT = 8 * 2 ** 20;

/** A Variable, and what its text says. */
type Read = WrittenPolicy & Parsed;

interface Context extends Pick<EnforcersContext, "silenceChanged"> {
  nomad: Upstream;
  region: string;
  metaKeys: readonly string[];
  log: Logger;
}

/** Keeps the feed's tables of policies, enforcers and problems. A policy's last valid version stands until a valid one comes. */
export class PolicyIntake {
  readonly enforcers: Enforcers;
  readonly #writer: TableWriter;
  readonly #controller: ControllerState;
  readonly #context: Context;
  readonly #operatorNamespace: string;
  readonly #variables: Variables;
  readonly #source: PolicySource;
  readonly #rows = new Map<string, StoredPolicy>();
  readonly #usage = new Map<string, NamespaceUsage>();
  /** The characters of text that each namespace's rows hold. */
  readonly #textSizes = new Map<string, number>();
  /** The policies whose latest version is valid, and does not fit in their namespace's limits. */
  readonly #excess = new Map<string, PolicyName>();
  /** Whether `#rows` is all of them: inherited from the last writer, or read in full. */
  #known = false;
  /** What agents remember and we lack, until Nomad has been asked about it. */
  readonly #recalled = new Map<string, Remembered>();
  #problems = new Set<string>();

  constructor(options: PolicyOptions, writer: TableWriter, context: Context) {
    this.#writer = writer;
    this.#controller = options.controller;
    this.#context = context;
    this.#operatorNamespace = options.operatorNamespace;
    this.#variables = new Variables(context.nomad, context.region);
    this.#source = new PolicySource(this.#variables, {
      found: (findings) => this.#found(findings),
      statusChanged: () => this.#publish(),
    });
    this.enforcers = new Enforcers(writer, {
      ...options,
      agents: options.controller.agents,
      log: context.log,
      silenceChanged: context.silenceChanged,
      recall: (remembered) => this.#recall(remembered),
      mayAdmit: () => this.#known && this.#recalled.size === 0,
    });
  }

  async run(signal: AbortSignal): Promise<void> {
    const inherited = readTable(this.#writer, POLICIES);
    this.#known = inherited !== null;
    for (const row of inherited?.values() ?? []) {
      if (!isNamespaceName(row.namespace)) continue;
      this.#set(row, row);
      // All are parsed again, since this writer may publish other meta keys than the last.
      this.#source.inherit(row);
    }
    await together(signal, [
      (scope) => this.#source.run(scope),
      (scope) => this.enforcers.run(this.#known, scope),
      (scope) => followReleases(this.#controller, this.#writer, scope),
      (scope) => followNamespaces(this.#variables, this.#writer, scope),
    ]);
  }

  setNodes(nodes: { node: Node; down: boolean }[]): void {
    const rows = nodes.map(
      ({ node: { id, name, address }, down }) => [id, { name, address: down ? null : address }] as const,
    );
    this.#writer.setTable(NODES.name, new Map(rows));
    this.enforcers.setNodes(new Map(nodes.map(({ node, down }) => [node.id, down])));
  }

  async #found({ read, deleted, unread }: Findings): Promise<void> {
    const parsed: Read[] = [];
    await new Slices().each(read, (variable) => parsed.push(this.#parse(variable)));

    // From here on nothing waits, so that a policy and its successor are never both missing.
    for (const name of deleted) {
      if (this.#rows.has(policyKey(name))) this.#context.log.info({ policy: policyKey(name) }, "a policy was deleted");
      this.#set(name, null);
    }
    let madeRoom = deleted.length > 0;
    for (const variable of parsed) {
      const row = this.#rowOf(variable);
      madeRoom ||= row.mistakes.length === 0;
      this.#set(row, row);
    }
    for (const { namespace, name } of unread) {
      const recalled = this.#recalled.get(policyKey({ namespace, name }));
      if (recalled) this.#set({ namespace, name }, { namespace, name, modifyIndex: 0, mistakes: [], ...recalled });
    }
    for (const name of [...read, ...deleted, ...unread]) this.#recalled.delete(policyKey(name));
    const namespace = (read[0] ?? deleted[0])?.namespace;
    for (const name of madeRoom ? this.#excess.values() : [])
      if (name.namespace === namespace) this.#source.expect(name);
    this.#publish();
  }

  #parse(variable: WrittenPolicy): Read {
    const { text } = variable.written;
    const publishes = (metaKey: string): boolean => publishesMeta(this.#context.metaKeys, metaKey);
    if (text !== null)
      return {
        ...variable,
        ...parsePolicy(text, { ...variable, publishes, operatorNamespace: this.#operatorNamespace }),
      };
    const message = `the Variable has no item named \`${VARIABLE_ITEM}\``;
    return { ...variable, policy: null, incomplete: null, mistakes: [{ line: null, message }] };
  }

  #rowOf({ incomplete, ...parsed }: Read): StoredPolicy {
    const { namespace, name, createIndex, modifyIndex } = parsed;
    const { log } = this.#context;
    const key = policyKey(parsed);
    const old = this.#rows.get(key);
    const excess = parsed.policy && this.#usageIn(namespace).excess(parsed.policy);
    if (excess === null) this.#excess.delete(key);
    else this.#excess.set(key, { namespace, name });
    if (parsed.policy !== null && excess === null) {
      if (this.#known && old?.modifyIndex !== modifyIndex) log.info({ policy: key }, "a policy has changed");
      return parsed;
    }
    // A Variable that was deleted and written again unseen does not get to drop what we hold for an invalid text.
    const recalled = this.#recalled.get(key);
    const held = [old?.policy, recalled?.createIndex === createIndex ? recalled.policy : null].filter((each) => !!each);
    const readable = incomplete !== null && this.#usageIn(namespace).excess(incomplete) === null ? incomplete : null;
    const policy = held.find((each) => !each.incomplete) ?? readable ?? held[0] ?? null;
    const mistakes = excess === null ? parsed.mistakes : [excess];
    const outcome = IN_FORCE[inForce({ policy, mistakes })];
    log.error({ policy: key, mistakes: mistakes.map(describeMistake) }, `a policy is invalid: ${outcome}`);
    return { ...parsed, policy, mistakes };
  }

  #set(name: PolicyName, row: StoredPolicy | null): void {
    const key = policyKey(name);
    const sizeOf = (each?: StoredPolicy | null): number => each?.written?.text?.length ?? 0;
    const others = (this.#textSizes.get(name.namespace) ?? 0) - sizeOf(this.#rows.get(key));
    const fits = others + sizeOf(row) <= MAX_TEXT;
    this.#textSizes.set(name.namespace, others + (fits ? sizeOf(row) : 0));
    if (row === null) for (const kept of [this.#rows, this.#excess]) kept.delete(key);
    else this.#rows.set(key, row.written && !fits ? { ...row, written: { ...row.written, text: null } } : row);
    this.#usageIn(name.namespace).set(key, row?.policy ?? null);
  }

  #usageIn(namespace: string): NamespaceUsage {
    const usage = this.#usage.get(namespace) ?? new NamespaceUsage();
    this.#usage.set(namespace, usage);
    return usage;
  }

  /** A service that starts with no store has lost the last valid version of an invalid policy. Agents still have it. */
  #recall(texts: string[]): void {
    for (const text of texts) {
      const value = parseJson(text) as { policy?: PolicyName } | null | undefined;
      const key = value?.policy && policyKey(value.policy);
      // Most are policies that we have, from a thousand agents, so the whole text is checked only after this.
      const held = key ? this.#rows.get(key)?.policy : null;
      if (!key || (held && !held.incomplete) || this.#recalled.has(key)) continue;
      const remembered = rememberedSchema.safeParse(value).data;
      if (
        remembered === undefined ||
        (held && remembered.policy.incomplete) ||
        !isNamespaceName(remembered.policy.namespace)
      )
        continue;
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
    this.#writer.setTable(PROBLEMS.name, new Map(problems.map((problem) => [problem.namespace ?? "*", problem])));
    this.#known ||= listed;
    if (this.#known) this.#writer.setTable(POLICIES.name, this.#rows);
    this.enforcers.publish();
  }
}
