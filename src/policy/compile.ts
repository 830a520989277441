import { hash } from "node:crypto";
import { compareText } from "../model/record.ts";
import { type Chain, DIRECTIONS, type Direction } from "../protocol/chain.ts";
import { type Policy, type PolicyRule, policyKey, type Selector } from "./policy.ts";

/** A short name for a text. Two lists of peers with one name would share their access, so the hash is cryptographic. */
export function digest(text: string): string {
  return hash("sha256", text, "base64url").slice(0, 16);
}

/**
 * Of the policies that select an allocation, those that decide one direction, in the order of their rules. Beside an
 * enforced policy, one in audit counts for nothing: enforcing it too could only allow more, so it has no drop to foretell.
 */
export function deciding(governing: readonly Policy[], direction: Direction): Policy[] {
  const policies = governing.filter((policy) => policy[direction] !== null);
  const enforced = policies.filter(({ mode }) => mode === "enforce");
  return (enforced.length > 0 ? enforced : policies).sort((a, b) => compareText(a.name, b.name));
}

/** The chain of one direction, for an allocation that these policies select. Null if the direction is open. */
export function compile(governing: readonly Policy[], direction: Direction): Chain | null {
  const policies = deciding(governing, direction);
  const rules = policies.flatMap((policy) =>
    (policy[direction] ?? []).map((rule) => ({
      policy: policyKey(policy),
      line: rule.line,
      peers: peersId(rule, direction),
      ranges: rule.ranges,
      ports: rule.ports,
      maxStaleMs: policy.maxStaleMs,
    })),
  );
  return policies[0] === undefined ? null : { direction, mode: policies[0].mode, rules };
}

const knownIds = new WeakMap<PolicyRule, string>();

/** Names a rule's selectors together. Rules of one direction with the same ones, in any order, share one set. */
export function peersId(rule: PolicyRule, direction: Direction): string | null {
  if (rule.selectors.length === 0) return null;
  const selectors = (): string[] => [...new Set(rule.selectors.map((each) => JSON.stringify(each)))].sort();
  const id = knownIds.get(rule) ?? digest(direction + selectors().join());
  knownIds.set(rule, id);
  return id;
}

/** The list of peers of each of a policy's rules that has selectors. */
export function peerListsOf(policy: Policy): { id: string; direction: Direction; selectors: Selector[] }[] {
  return DIRECTIONS.flatMap((direction) =>
    (policy[direction] ?? []).flatMap((rule) => {
      const id = peersId(rule, direction);
      return id === null ? [] : { id, direction, selectors: rule.selectors };
    }),
  );
}
