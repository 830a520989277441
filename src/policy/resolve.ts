import { hasMeta, isAnyOf } from "../protocol/policy-selector.ts";
import { type Policy, type PolicyRule, type Selector, selectorsOf, withExceptions } from "./policy.ts";

// A selector can name namespaces by their meta, or mean the governed allocation's own. Here both become plain names, so
// that the classes, the lists and the agents know of neither.

/** The meta of each namespace. */
export type Namespaces = ReadonlyMap<string, Record<string, string>>;

export function usesNamespaceMeta(policy: Policy): boolean {
  return withExceptions(selectorsOf(policy)).some(({ namespaceMeta }) => namespaceMeta !== undefined);
}

/** Whether its peers differ from one governed namespace to the next. */
export function hasRelativePeers(policy: Policy): boolean {
  return selectorsOf(policy).some(({ namespace }) => namespace.length === 0);
}

/**
 * The policy with only names in its selectors. With `within`, it is the part that governs that one namespace. Without,
 * a relative peer is in any namespace that the policy selects.
 */
export function resolved(policy: Policy, namespaces: Namespaces, within?: string): Policy {
  if (!usesNamespaceMeta(policy) && !hasRelativePeers(policy)) return policy;
  const select = byName(policy.select, namespaces);
  if (within !== undefined) select.namespace = isAnyOf(select.namespace, within) ? [within] : [];
  const peer = (selector: Selector): Selector =>
    byName(selector.namespace.length === 0 ? { ...selector, namespace: select.namespace } : selector, namespaces);
  const rules = (given: PolicyRule[] | null): PolicyRule[] | null =>
    given?.map((rule) => ({ ...rule, selectors: rule.selectors.map(peer) })) ?? null;
  return { ...policy, select, ingress: rules(policy.ingress), egress: rules(policy.egress) };
}

/** Whether a resolved selector can match anything in a namespace, whatever runs there now. */
export function reachesInto({ namespace, except = [] }: Selector, name: string): boolean {
  const leavesAllOut = (each: Selector): boolean => isAnyOf(each.namespace, name) && Object.keys(each).length === 1;
  return isAnyOf(namespace, name) && !except.some(leavesAllOut);
}

export function byName({ namespaceMeta, except, ...selector }: Selector, namespaces: Namespaces): Selector {
  const namespace =
    namespaceMeta === undefined
      ? selector.namespace
      : [...namespaces]
          .flatMap(([name, meta]) => (isAnyOf(selector.namespace, name) && hasMeta(meta, namespaceMeta) ? name : []))
          .sort();
  return { ...selector, namespace, ...(except && { except: except.map((each) => byName(each, namespaces)) }) };
}

/** Whom a selector may match in a namespace whose meta we do not know yet. Null if it does not depend on that. */
export function inUnknownNamespaces(selector: Selector, namespaces: Namespaces): Selector | null {
  if (withExceptions([selector]).every(({ namespaceMeta }) => namespaceMeta === undefined)) return null;
  const { namespaceMeta: _, except = [], ...rest } = selector;
  const certain = except.filter(({ namespaceMeta }) => namespaceMeta === undefined);
  return { ...rest, except: [...certain, { namespace: [...namespaces.keys()].sort() }] };
}
