import type { AddressRange } from "../protocol/chain.ts";
import type { Selector } from "./policy.ts";

// Parts of a policy, as its author would write them.

/** Names come from jobs, so anything but a plain word is quoted. JSON's strings are YAML's too. */
export function yamlText(text: string): string {
  return /^[a-z\d][\w./-]*$/i.test(text) && !/^null$/i.test(text) ? text : JSON.stringify(text);
}

export function yamlList(texts: string[]): string {
  return `[${texts.map(yamlText).join(", ")}]`;
}

/** For a policy in the namespace `home`, which goes without saying. */
export function describeSelector({ namespace, job, group, meta = {} }: Selector, home: string): string {
  const keys: [string, string[] | undefined][] = [
    ["namespace", namespace.length === 1 && namespace[0] === home ? undefined : namespace],
    ["job", job],
    ["group", group],
    ...Object.entries(meta).map(([key, values]): [string, string[]] => [`meta.${key}`, values]),
  ];
  const terms = keys.flatMap(([key, values]) =>
    values === undefined ? [] : `${yamlText(key)}: ${values.length === 1 ? yamlText(values.join()) : yamlList(values)}`,
  );
  return terms.length === 0 ? "{}" : `{ ${terms.join(", ")} }`;
}

export function describeRange({ cidr, except }: AddressRange): string {
  return `{ cidr: ${yamlText(cidr)}${except.length === 0 ? "" : `, except: ${yamlList(except)}`} }`;
}
