import { isDeepStrictEqual } from "node:util";
import { statusOf } from "../../http/upstream.ts";
import { blockOn } from "../../loop/follow.ts";
import { ListWatch } from "../../loop/list-watch.ts";
import { together } from "../../loop/together.ts";
import { WorkQueue } from "../../loop/work-queue.ts";
import type { PolicyText } from "../../model/policy-text.ts";
import type { Problem } from "../../policy/answers.ts";
import { MAX_POLICIES } from "../../policy/limits.ts";
import { isNamespaceName, type PolicyName, policyKey, type StoredPolicy } from "../../policy/policy.ts";
import { describeError } from "../../util/errors.ts";
import { writtenIn } from "./items.ts";
import { aclRule, type Stamps, stampOf, type Variables } from "./variables.ts";

/** A change of rights moves no index. It shows when a poll that began after it ends, so polls are short. */
const POLL_MS = 5_000;
/** Jobs write Variables too, and each one moves the index. A namespace's right is not checked again that often. */
const RIGHT_STANDS_MS = 30_000;
const CONCURRENT_READS = 2;
/** The stamp of a policy that we hold but have not read. */
const UNREAD = "";
/** One reading of a namespace holds at most this much text. The next reading goes on from there. */
const MAX_READ_BYTES = 8 * 2 ** 20;

/** One version of a policy's Variable. */
export interface WrittenPolicy extends PolicyName {
  createIndex: number;
  modifyIndex: number;
  written: PolicyText;
}

/** What has changed in one namespace. It is told in one go, so that a policy and its successor never both are missing. */
export interface Findings {
  read: WrittenPolicy[];
  deleted: PolicyName[];
  /** Those that could not be read, and so stand as they were. */
  unread: PolicyName[];
}

export interface PolicyListener {
  found(findings: Findings): Promise<void>;
  /** `problems` or `listed` may have changed. */
  statusChanged(): void;
}

/** Follows the Variables that hold policies. The list only says where to look: nothing is deleted on its word. */
export class PolicySource {
  readonly #variables: Variables;
  readonly #listener: PolicyListener;
  readonly #queue = new WorkQueue(CONCURRENT_READS);
  readonly #watch: ListWatch;
  /** What the listener has been told of, or has told us of. */
  readonly #held: Stamps = new Map();
  /** What the last writer had read, until each has had its turn. */
  readonly #inherited = new Map<string, WrittenPolicy>();
  #listing: Stamps | null = null;
  #listBeganAt = Number.NEGATIVE_INFINITY;
  /** Since when the token has been seen to have its right in each namespace. A list from before that proves nothing. */
  readonly #rightSince = new Map<string, number>();
  /** When the token was last seen to have its right in each namespace. */
  readonly #checkedAt = new Map<string, number>();
  /** The namespaces whose first reading has neither ended nor failed. */
  readonly #awaited = new Set<string>();
  readonly #problems = new Map<string | null, string>();
  /** The Variables that are not read at all, as of the last list. */
  #ignored: Problem[] = [];

  constructor(variables: Variables, listener: PolicyListener) {
    this.#variables = variables;
    this.#listener = listener;
    this.#watch = new ListWatch({
      pollFloorMs: (listMs) => Math.max(50, listMs),
      poll: async (above, signal) => {
        const { nomadIndex, listing } = await variables.list({ block: blockOn(above, POLL_MS), signal });
        if (nomadIndex === above && !isDeepStrictEqual(listing, this.#listing)) this.#watch.relist("rights");
        return nomadIndex;
      },
      list: (_cause, signal) => this.#list(signal),
      failed: (error) => this.#setProblem(null, `the Variables cannot be listed: ${describeError(error)}`),
      caughtUp: () => this.#setProblem(null, null),
    });
  }

  /** Whether every namespace has been tried once. A token that can read none sees no policies, and that proves nothing. */
  get listed(): boolean {
    return this.#listing !== null && this.#awaited.size === 0 && this.#checkedAt.size > 0;
  }

  get problems(): Problem[] {
    return [...this.#ignored, ...Array.from(this.#problems, ([namespace, message]) => ({ namespace, message }))];
  }

  /** Has a policy read that is known from elsewhere, whether or not the list shows it. */
  expect({ namespace, name }: PolicyName): void {
    this.#heldIn(namespace).set(name, UNREAD);
    this.#look(namespace);
  }

  /** As `expect`, but if the list shows that Nomad still has this version, its stored text is taken for Nomad's answer. */
  inherit({ namespace, name, createIndex, modifyIndex, written }: StoredPolicy): void {
    const policy = { namespace, name };
    if (written?.text) this.#inherited.set(policyKey(policy), { ...policy, createIndex, modifyIndex, written });
    this.expect(policy);
  }

  async run(signal: AbortSignal): Promise<void> {
    await together(signal, [(signal) => this.#queue.run(signal), (signal) => this.#watch.run(signal)]);
  }

  async #list(signal: AbortSignal): Promise<number> {
    const beganAt = performance.now();
    const { nomadIndex, listing } = await this.#variables.list({ signal });
    const names = (await this.#variables.namespaces({ signal })).meta.keys();
    const holding = [...this.#held].flatMap(([namespace, held]) => (held.size > 0 ? namespace : []));
    const namespaces = new Set([...names, ...listing.keys(), ...holding].filter(isNamespaceName));
    if (namespaces.size === 0) throw new Error("the token has no right in any namespace");
    if (this.#listing === null) for (const namespace of namespaces) this.#awaited.add(namespace);
    this.#listing = listing;
    this.#listBeganAt = beganAt;
    this.#ignored = ignoredIn(listing);
    for (const namespace of namespaces) {
      const checked = performance.now() - (this.#checkedAt.get(namespace) ?? -Infinity) < RIGHT_STANDS_MS;
      if (!checked || this.#awaited.has(namespace) || this.#differing(namespace).length > 0) this.#look(namespace);
    }
    for (const namespace of this.#problems.keys()) {
      if (namespace === null || namespaces.has(namespace)) continue;
      this.#queue.drop(namespace);
      this.#awaited.delete(namespace);
      this.#setProblem(namespace, null);
    }
    return nomadIndex;
  }

  /** The policies of a namespace on which the list and we disagree. */
  #differing(namespace: string): string[] {
    const [listed, held] = [this.#listing?.get(namespace), this.#heldIn(namespace)];
    const names = [...(listed?.keys() ?? [])];
    // Past the limit, those that we hold keep their places.
    const room = MAX_POLICIES - names.filter((name) => held.has(name)).length;
    const added = names.filter((name) => !held.has(name)).slice(0, Math.max(0, room));
    return [...added, ...held.keys()].filter((name) => listed?.get(name) !== held.get(name));
  }

  #look(namespace: string): void {
    this.#queue.add(namespace, {
      run: (signal) => this.#read(namespace, signal),
      failed: (error) => {
        const right = `the token may not read its policies: give it ${aclRule("read", "list")}`;
        const why = statusOf(error) === 403 ? right : describeError(error);
        this.#awaited.delete(namespace);
        this.#setProblem(namespace, `in the namespace ${namespace}, ${why}`);
      },
    });
  }

  async #read(namespace: string, signal: AbortSignal): Promise<void> {
    const listBeganAt = this.#listBeganAt;
    const listed = this.#listing?.get(namespace);
    const unread = new Set(this.#differing(namespace));
    const read: WrittenPolicy[] = [];
    const absent: string[] = [];
    const errors: unknown[] = [];
    let bytes = 0;
    try {
      if (listBeganAt < (await this.#requireRight(namespace, signal))) return this.#listAgain(namespace);
      this.#checkedAt.set(namespace, performance.now());
      for (const name of [...unread]) {
        if (bytes > MAX_READ_BYTES) break;
        const variable = await this.#readOne({ namespace, name }, listed?.get(name), signal).catch((error: unknown) => {
          // Without a status it is Nomad that is away, and the other reads would only wait as long.
          if (statusOf(error) === undefined) throw error;
          errors.push(error);
        });
        if (variable === undefined) continue;
        unread.delete(name);
        if (variable === null) absent.push(name);
        else read.push(variable);
        bytes += JSON.stringify(variable).length;
      }
    } catch (error) {
      errors.push(error);
    }
    if (signal.aborted) return;

    // A policy may have been renamed. Until the new name can be read, keep the old one, or its job would be open.
    const held = this.#heldIn(namespace);
    const gone = absent.filter((name) => !listed?.has(name));
    const [deleted, kept] = [...unread].every((name) => held.has(name)) ? [gone, []] : [[], gone];
    for (const each of read) held.set(each.name, stampIn(each));
    for (const name of deleted) held.delete(name);
    const named = (names: Iterable<string>): PolicyName[] => Array.from(names, (name) => ({ namespace, name }));
    await this.#listener.found({ read, deleted: named(deleted), unread: named([...unread, ...kept]) });
    if (errors.length > 0) throw errors[0];
    if (unread.size > 0) return this.#look(namespace);
    this.#awaited.delete(namespace);
    this.#setProblem(namespace, null);
  }

  /** Null if there is none. */
  async #readOne(policy: PolicyName, listed: string | undefined, signal: AbortSignal): Promise<WrittenPolicy | null> {
    const inherited = this.#inherited.get(policyKey(policy));
    this.#inherited.delete(policyKey(policy));
    if (inherited !== undefined && stampIn(inherited) === listed) return inherited;
    const variable = await this.#variables.read(policy, signal);
    if (variable === null) return null;
    const { createIndex, modifyIndex } = variable;
    return { ...policy, createIndex, modifyIndex, written: writtenIn(variable) };
  }

  /** Gives the time since which the token has had the right. */
  async #requireRight(namespace: string, signal: AbortSignal): Promise<number> {
    try {
      await this.#variables.requireRight(namespace, signal);
    } catch (error) {
      this.#rightSince.delete(namespace);
      throw error;
    }
    const since = this.#rightSince.get(namespace) ?? performance.now();
    this.#rightSince.set(namespace, since);
    return since;
  }

  /** A right that has come back here has likely come back in the other namespaces, so they too are waited for again. */
  #listAgain(namespace: string): void {
    for (const each of [namespace, ...this.#problems.keys()]) if (each !== null) this.#awaited.add(each);
    this.#watch.relist("rights");
  }

  #heldIn(namespace: string): Map<string, string> {
    const held = this.#held.get(namespace) ?? new Map<string, string>();
    this.#held.set(namespace, held);
    return held;
  }

  #setProblem(namespace: string | null, message: string | null): void {
    if (message === null) this.#problems.delete(namespace);
    else this.#problems.set(namespace, message);
    this.#listener.statusChanged();
  }
}

function stampIn({ modifyIndex, written }: WrittenPolicy): string {
  return stampOf(modifyIndex, Date.parse(written.time));
}

/** Anyone can make up any number of impossible namespaces, so those are told of as one. */
function ignoredIn(listing: Stamps): Problem[] {
  const [impossible, ...more] = [...listing.keys()].filter((namespace) => !isNamespaceName(namespace));
  const problems = [...listing].flatMap(([namespace, { size }]) => {
    const message = `the namespace ${namespace} has ${size} policies, and only ${MAX_POLICIES} are read: delete some`;
    return size > MAX_POLICIES && isNamespaceName(namespace) ? { namespace, message } : [];
  });
  if (impossible === undefined) return problems;
  const names = JSON.stringify(impossible.slice(0, 128)) + (more.length > 0 ? ` and ${more.length} more` : "");
  const message = `the Variables in ${names} are ignored, since no namespace can have such a name: delete them`;
  return [...problems, { namespace: impossible, message }];
}
