import { peerListsOf } from "./compile.ts";
import { type Mistake, namesItsJobs, type Policy, policyKey, type Selector } from "./policy.ts";

// What one namespace's policies may cost the service and the nodes. docs/policy.md states these limits.

export const MAX_POLICIES = 2_000;
/** Of their JSON, as it is stored. A policy of a few rules takes about 500 bytes. */
const MAX_BYTES = 2 * 2 ** 20;
/**
 * Each different list of peers is a set on every node that it governs. A list that names its jobs is as large as those
 * jobs. Any other can be as large as its namespaces, so there may be fewer of those.
 */
const MAX_LISTS = { ofNamedJobs: 4_000, inNamedNamespaces: 256, inAnyNamespace: 32 };

type Breadth = keyof typeof MAX_LISTS;

interface Measure {
  used: number;
  most: number;
  /** The limit in words, and how to get under it. */
  limit: string;
}

/** What the policies in force in one namespace use of its limits. */
export class NamespaceUsage {
  readonly #policies = new Map<string, { policy: Policy; bytes: number }>();
  #bytes = 0;
  /** How many rules have each list. */
  readonly #lists: Record<Breadth, Map<string, number>> = {
    ofNamedJobs: new Map(),
    inNamedNamespaces: new Map(),
    inAnyNamespace: new Map(),
  };

  set(key: string, policy: Policy | null): void {
    this.#count(key, -1);
    if (policy === null) this.#policies.delete(key);
    else this.#policies.set(key, { policy, bytes: JSON.stringify(policy).length });
    this.#count(key, 1);
  }

  /** Why this version of a policy does not fit; null if it does. A change that uses no more than before always fits. */
  excess(policy: Policy): Mistake | null {
    const key = policyKey(policy);
    const old = this.#policies.get(key)?.policy ?? null;
    const before = this.#measures();
    this.set(key, policy);
    const over = this.#measures().find(({ used, most }, i) => used > most && used > (before[i]?.used ?? 0));
    this.set(key, old);
    return over === undefined ? null : { line: null, message: `a namespace may have ${over.limit}` };
  }

  /** Takes this version if it fits, and otherwise says why not. */
  admit(policy: Policy): Mistake | null {
    const excess = this.excess(policy);
    if (excess === null) this.set(policyKey(policy), policy);
    return excess;
  }

  #measures(): Measure[] {
    const lists = (breadth: Breadth, which: string): Measure => ({
      used: this.#lists[breadth].size,
      most: MAX_LISTS[breadth],
      limit: `${MAX_LISTS[breadth]} different lists of peers ${which}: give more rules the same peers`,
    });
    return [
      { used: this.#policies.size, most: MAX_POLICIES, limit: `${MAX_POLICIES} policies: delete or merge some` },
      { used: this.#bytes, most: MAX_BYTES, limit: `${MAX_BYTES / 2 ** 20} MiB of policies: delete or shorten some` },
      lists("ofNamedJobs", "that name their jobs"),
      lists("inNamedNamespaces", "that do not name their jobs"),
      lists("inAnyNamespace", "that name neither their jobs nor their namespaces"),
    ];
  }

  #count(key: string, by: number): void {
    const known = this.#policies.get(key);
    if (known === undefined) return;
    this.#bytes += by * known.bytes;
    for (const { id, selectors } of peerListsOf(known.policy)) {
      const lists = this.#lists[breadthOf(selectors)];
      const count = (lists.get(id) ?? 0) + by;
      if (count === 0) lists.delete(id);
      else lists.set(id, count);
    }
  }
}

function breadthOf(selectors: Selector[]): Breadth {
  const broad = selectors.filter((selector) => !namesItsJobs(selector));
  if (broad.length === 0) return "ofNamedJobs";
  return broad.some(({ namespace }) => namespace.some((name) => name.includes("*")))
    ? "inAnyNamespace"
    : "inNamedNamespaces";
}
