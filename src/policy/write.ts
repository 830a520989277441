import type { AddressRange, Direction } from "../protocol/chain.ts";
import type { PolicyRule, Selector } from "./policy.ts";
import { describePort } from "./ports.ts";

// Parts of a policy, as its author would write them.

/** Names come from jobs, so anything but a plain word is quoted. JSON's strings are YAML's too. */
export function yamlText(text: string): string {
  return /^[a-z\d][\w./-]*$/i.test(text) && !/^null$/i.test(text) ? text : JSON.stringify(text);
}

export function yamlList(texts: string[]): string {
  return `[${texts.map(yamlText).join(", ")}]`;
}

/** For a policy in the namespace `home`, which goes without saying. */
export function describeSelector(selector: Selector, home: string): string {
  const { namespace, namespaceMeta = {}, job, group, meta = {}, except } = selector;
  const prefixed = (prefix: string, all: Record<string, string[]>): [string, string[]][] =>
    Object.entries(all).map(([key, values]) => [prefix + key, values]);
  const keys: [string, string[] | undefined][] = [
    ["namespace", namespace.every((name) => name === home) && !selector.namespaceMeta ? undefined : namespace],
    ...prefixed("namespace.meta.", namespaceMeta),
    ["job", job],
    ["group", group],
    ...prefixed("meta.", meta),
  ];
  const terms = keys.flatMap(([key, values]) =>
    values === undefined ? [] : `${yamlText(key)}: ${values.length === 1 ? yamlText(values.join()) : yamlList(values)}`,
  );
  if (except) terms.push(`except: [${except.map((each) => describeSelector(each, "*")).join(", ")}]`);
  return terms.length === 0 ? "{}" : `{ ${terms.join(", ")} }`;
}

export function describeRange({ cidr, except }: AddressRange): string {
  return `{ cidr: ${yamlText(cidr)}${except.length === 0 ? "" : `, except: ${yamlList(except)}`} }`;
}

export function describePeers({ selectors, ranges, nodes = [], ownNode, any }: PolicyRule, home: string): string[] {
  return [
    ...selectors.map((selector) => describeSelector(selector, home)),
    ...ranges.map(describeRange),
    ...nodes.map((name) => `{ node: ${yamlText(name)} }`),
    ...(ownNode ? ["own-node"] : []),
    ...(any ? ["any"] : []),
  ];
}

/** A cluster policy's rule on one line. Its peers are in the governed allocation's namespace unless they name one. */
export function describeRule(rule: PolicyRule, direction: Direction): string {
  const peers = `${direction === "ingress" ? "from" : "to"}: [${describePeers(rule, "").join(", ")}]`;
  const ports = rule.ports === null ? "" : `, ports: ${yamlList(rule.ports.map(describePort))}`;
  return `{ action: ${rule.action ?? "allow"}, ${peers}${ports} }`;
}
