import { hash } from "node:crypto";
import { compareText } from "../model/record.ts";
import { type Action, type Chain, type ChainRule, closingRule, DIRECTIONS, type Direction } from "../protocol/chain.ts";
import type { PolicyPort } from "../protocol/ports.ts";
import { TIERS } from "../protocol/without-zod.ts";
import { type Policy, type PolicyRule, policyKey, type Selector } from "./policy.ts";

/** The allocations that some rules name. Rules that name the same ones for the same purpose share one list. */
export interface ListSpec {
  id: string;
  direction: Direction;
  selectors: Selector[];
  /** The action of its rules. A `mapped` list has the allocations that a node, or `any`, must be told from. */
  purpose: Action | "mapped";
  /** A `mapped` list has only those that map one of these ports. Null is every port. */
  ports: PolicyPort[] | null;
}

/** A short name for a text. Two lists of peers with one name would share their access, so the hash is cryptographic. */
export function digest(text: string): string {
  return hash("sha256", text, "base64url").slice(0, 16);
}

/**
 * Of the policies that select an allocation, those that decide one direction, in the order of their rules. An enforced
 * team's policy is final. Beside it the baseline counts for nothing, and nor does a team's policy in audit: enforcing
 * that too could only allow more, so it has no drop to foretell.
 */
export function deciding(governing: readonly Policy[], direction: Direction): Policy[] {
  const policies = governing.filter((policy) => policy[direction] !== null);
  const isFinal = ({ tier, mode }: Policy): boolean => tier === undefined && mode === "enforce";
  const counting = policies.some(isFinal)
    ? policies.filter((each) => isFinal(each) || each.tier === "admin")
    : policies;
  return counting.sort(byPrecedence);
}

export function byPrecedence(a: Policy, b: Policy): number {
  const place = ({ tier }: Policy): number => TIERS.indexOf(tier ?? "team");
  return place(a) - place(b) || (a.priority ?? 0) - (b.priority ?? 0) || compareText(a.name, b.name);
}

/** The chain of one direction, for an allocation that these policies select. Null if the direction is open. */
export function compile(governing: readonly Policy[], direction: Direction): Chain | null {
  const policies = deciding(governing, direction);
  const lastOfTeam = policies.findLast(({ tier }) => tier === undefined);
  const rules = policies.flatMap((policy) => [
    ...(policy[direction] ?? []).map((rule) => chainRule(policy, rule, direction)),
    ...(policy === lastOfTeam ? [closingRule(policyKey(policy), policy.mode)] : []),
  ]);
  return policies.length === 0 ? null : { direction, rules };
}

function chainRule(policy: Policy, rule: PolicyRule, direction: Direction): ChainRule {
  const { line, ranges, nodes = [], ownNode = false, any = false, action = "allow", ports } = rule;
  const lists = listsOf(rule, direction);
  return {
    policy: policyKey(policy),
    line,
    tier: policy.tier ?? "team",
    mode: policy.mode,
    action,
    peers: lists.find(({ purpose }) => purpose !== "mapped")?.id ?? null,
    ranges,
    nodes,
    ownNode,
    any,
    mapped: lists.find(({ purpose }) => purpose === "mapped")?.id ?? null,
    ports,
    // To end any other rule would be to open something.
    maxStaleMs: action === "allow" ? policy.maxStaleMs : null,
  };
}

const knownLists = new WeakMap<PolicyRule, ListSpec[]>();

function listsOf(rule: PolicyRule, direction: Direction): ListSpec[] {
  const known = knownLists.get(rule);
  if (known !== undefined) return known;
  const list = (purpose: ListSpec["purpose"], selectors: Selector[], ports: PolicyPort[] | null): ListSpec => {
    const texts = [...new Set(selectors.map((each) => JSON.stringify(each)))].sort();
    const numbers = JSON.stringify(ports, (key, value: unknown) => (key === "line" ? undefined : value));
    return { id: digest([direction, purpose, numbers, ...texts].join()), direction, selectors, purpose, ports };
  };
  // `any` on every port needs no list, however large the cluster is.
  const needsMapped = direction === "egress" && (rule.any ? rule.ports !== null : rule.nodes !== undefined);
  const lists = [
    ...(rule.selectors.length > 0 ? [list(rule.action ?? "allow", rule.selectors, null)] : []),
    ...(needsMapped ? [list("mapped", [{ namespace: ["*"] }], rule.ports)] : []),
  ];
  knownLists.set(rule, lists);
  return lists;
}

export function peerListsOf(policy: Policy): ListSpec[] {
  return DIRECTIONS.flatMap((direction) => (policy[direction] ?? []).flatMap((rule) => listsOf(rule, direction)));
}
