import { familyOf } from "../model/ip.ts";
import type { Allocation, Node } from "../model/record.ts";
import type { Direction } from "../protocol/node-rules.ts";
import type { Enforcers } from "./enforcers.ts";
import type { Policy, PolicyRule } from "./policy.ts";
import { ipsOf } from "./selected.ts";

// What policies mean. Each node's rules, `explain` and `--dry-run` all start from here.

/** What stands between an allocation and the rest, in one direction. */
export interface Barrier {
  mode: Policy["mode"];
  policies: Policy[];
  rules: { policy: Policy; rule: PolicyRule }[];
}

/**
 * The barrier that the policies which select an allocation make; null if it is open. Beside an enforced policy, one
 * in audit counts for nothing: enforcing it too could only allow more, so it has no drop to foretell.
 */
export function barrierOf(governing: readonly Policy[], direction: Direction): Barrier | null {
  for (const mode of ["enforce", "audit"] as const) {
    const policies = governing.filter((policy) => policy.mode === mode && policy[direction] !== null);
    if (policies.length === 0) continue;
    const rules = policies.flatMap((policy) => (policy[direction] ?? []).map((rule) => ({ policy, rule })));
    return { mode, policies, rules };
  }
  return null;
}

/** A peer has the rights that a rule gives it only if it has an address, and its own node keeps others from using it. */
export function hasRights(record: Allocation, enforcers: Enforcers): boolean {
  return ipsOf(record).length > 0 && enforcers.obstacle(record) === null;
}

/** The addresses behind which a node's senders appear, one family at a time: the one that Nomad has, or else any. */
export function sourcesOf(node: Node, family: 4 | 6, enforcers: Enforcers): string[] {
  const own = enforcers.addressesOf(node.id).filter((ip) => familyOf(ip) === family);
  const known = node.address !== null && familyOf(node.address) === family ? [node.address] : [];
  return own.length === 0 || known.some((ip) => own.includes(ip)) ? known : own;
}
