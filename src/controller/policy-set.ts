import { isDeepStrictEqual } from "node:util";
import { isNamespaceName, type Policy, type StoredPolicy } from "../policy/policy.ts";
import { hasRelativePeers, type Namespaces, resolved, usesNamespaceMeta } from "../policy/resolve.ts";
import { selects, type Workload } from "../protocol/policy-selector.ts";
import { SET_KEYS } from "../protocol/sets.ts";
import type { Classifier, Step } from "./classifier.ts";
import type { Hosts } from "./hosts.ts";
import { governedTexts } from "./set-texts.ts";
import { SharedSet, type Steps } from "./shared-set.ts";
import type { Remembered } from "./tables.ts";

interface KnownPolicy extends Remembered {
  /** What agents keep of it. */
  set: SharedSet;
  /** What the classifier has of it, by the namespace that each part governs. Most policies are one part, under "". */
  parts: Map<string, Policy>;
  governed: string[];
}

/** The policies in force. It gives them to the classifier with their namespaces resolved, and again when those change. */
export class PolicySet {
  readonly governed = new SharedSet(SET_KEYS.governed, () =>
    [...this.#known.values()].flatMap((each) => each.governed),
  );
  readonly #classifier: Classifier;
  readonly #hosts: Hosts;
  readonly #known = new Map<string, KnownPolicy>();
  /** The keys of the policies that depend on the namespaces' meta, and of those that have a part for each namespace. */
  readonly #byMeta = new Set<string>();
  readonly #relative = new Set<string>();
  readonly #namespaces = new Map<string, Record<string, string>>();
  /** Those in which there has been an allocation. */
  readonly #inhabited = new Set<string>();

  constructor(classifier: Classifier, hosts: Hosts) {
    this.#classifier = classifier;
    this.#hosts = hosts;
  }

  /** As they were written. */
  get all(): Policy[] {
    return Array.from(this.#known.values(), ({ policy }) => policy);
  }

  get namespaces(): Namespaces {
    return this.#namespaces;
  }

  get usesNamespaceMeta(): boolean {
    return this.#byMeta.size > 0;
  }

  /** Whether it is known which policies govern the allocations of a namespace. */
  canPlace(namespace: string): boolean {
    return !this.usesNamespaceMeta || this.#namespaces.has(namespace);
  }

  /** Those that select a workload, also one in a namespace where nothing has run. */
  governing(workload: Workload): Policy[] {
    const unmade = this.#inhabited.has(workload.namespace) ? [] : [...this.#relative];
    const parts = unmade.flatMap((key) => [
      ...this.#partsOf((this.#known.get(key) as KnownPolicy).policy, [workload.namespace]).values(),
    ]);
    return [...this.#classifier.policiesOf(workload), ...parts.filter(({ select }) => selects(select, workload))];
  }

  setOf(key: string): SharedSet {
    return (this.#known.get(key) as KnownPolicy).set;
  }

  /** Gives whether anything has changed. */
  *set(key: string, row: StoredPolicy | null, step: Step): Steps<boolean> {
    const old = this.#known.get(key);
    // A release that took any name for a namespace may have stored such a policy.
    const policy = row !== null && isNamespaceName(row.namespace) ? row.policy : null;
    const createIndex = row?.createIndex ?? 0;
    if (isDeepStrictEqual(old?.policy ?? null, policy) && (old?.createIndex ?? createIndex) === createIndex)
      return false;

    this.#byMeta[policy !== null && usesNamespaceMeta(policy) ? "add" : "delete"](key);
    this.#relative[policy !== null && hasRelativePeers(policy) ? "add" : "delete"](key);
    if (policy === null) {
      this.#known.delete(key);
      if (old !== undefined) yield* this.#replace(old, new Map(), [], step);
      return true;
    }
    const set = new SharedSet(SET_KEYS.policy(key), () => [
      JSON.stringify({ createIndex, policy } satisfies Remembered),
    ]);
    const known = { parts: new Map(), governed: [], ...old, createIndex, policy, set };
    this.#known.set(key, known);
    yield* this.#replace(known, this.#partsOf(policy), governedTexts(policy, this.#namespaces), step);
    return true;
  }

  /** Gives whether any policy depends on them. */
  *setNamespaces(rows: [name: string, meta: Record<string, string> | null][], step: Step): Steps<boolean> {
    for (const [name, meta] of rows) {
      if (meta === null) this.#namespaces.delete(name);
      else this.#namespaces.set(name, meta);
    }
    for (const key of rows.length > 0 ? this.#byMeta : []) {
      const known = this.#known.get(key) as KnownPolicy;
      const parts = this.#partsOf(known.policy);
      for (const [name, part] of known.parts) if (isDeepStrictEqual(part, parts.get(name))) parts.set(name, part);
      yield* this.#replace(known, parts, governedTexts(known.policy, this.#namespaces), step);
    }
    return rows.length > 0 && this.usesNamespaceMeta;
  }

  /** To be called before a namespace's first allocation is classified. */
  *inhabit(namespace: string, step: Step): Steps {
    if (this.#inhabited.has(namespace)) return;
    this.#inhabited.add(namespace);
    for (const key of this.#relative) {
      const known = this.#known.get(key) as KnownPolicy;
      const parts = new Map([...known.parts, ...this.#partsOf(known.policy, [namespace])]);
      yield* this.#replace(known, parts, known.governed, step);
    }
  }

  #partsOf(policy: Policy, within: Iterable<string> = this.#inhabited): Map<string, Policy> {
    if (!hasRelativePeers(policy)) return new Map([["", resolved(policy, this.#namespaces)]]);
    const parts = Array.from(within, (name) => [name, resolved(policy, this.#namespaces, name)] as const);
    return new Map(parts.filter(([, { select }]) => select.namespace.length > 0));
  }

  *#replace(known: KnownPolicy, parts: Map<string, Policy>, governed: string[], step: Step): Steps {
    const set = step.changes.touch(this.governed, () => ({ hosts: this.#hosts.all }));
    for (const text of known.governed) set.edit(text, -1);
    for (const text of governed) set.edit(text, 1);
    const before = known.parts;
    Object.assign(known, { parts, governed });
    for (const name of new Set([...before.keys(), ...parts.keys()])) {
      const [old = null, part = null] = [before.get(name), parts.get(name)];
      if (old !== part) yield* this.#classifier.replacePolicy(old, part, step);
    }
  }
}
