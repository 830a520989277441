import { parseSelector } from "../../client/select.ts";
import { inAnyCidr, parseCidr } from "../../model/ip.ts";
import type { Address, Allocation } from "../../model/record.ts";
import { compileSelector, type SelectorQuery, selectorSchema } from "../../model/selector.ts";
import { ConfigError } from "../../util/errors.ts";

// Which addresses belong in which set. Nothing here touches the kernel.

export interface SetSpec {
  name: string;
  query: SelectorQuery;
}

export interface WantedSet {
  name: string;
  family: 4 | 6;
  /** Once for each record that has it. */
  ips: string[];
}

/** A match that a set cannot stand for, in whole or in part. */
export interface Omission {
  set: string;
  record: Allocation;
  reason: string;
}

/** nft is given names as JSON, so this is not for safety: a ruleset must be able to spell them. */
export function parseName(text: string, origin: string): string {
  if (/^[A-Za-z]\w{0,63}$/.test(text)) return text;
  throw new ConfigError(`${origin}: a name is a letter and then up to 63 letters, digits and _`);
}

/** Reads `NAME=SELECTOR`, where the selector is written as in a URL. */
export function parseSet(text: string): SetSpec {
  const [, name, selector] = /^([^=]*)=(.*=.*)$/s.exec(text) ?? [];
  if (name === undefined) throw new ConfigError("--set is NAME=SELECTOR, such as 'web=namespace=default&job=web'");
  const origin = `--set ${parseName(name, "--set")}`;
  const parameters = new URLSearchParams(selector);
  const query = parseSelector(
    Object.fromEntries([...parameters.keys()].map((key) => [key, parameters.getAll(key)])),
    origin,
  );
  if (query.namespace === undefined) {
    throw new ConfigError(`${origin} must name a namespace, since any namespace can have a job of the same name`);
  }
  return { name, query };
}

/** One selector that covers all of the sets, so that a change to several of them is one update. */
export function covering(specs: SetSpec[]): SelectorQuery {
  // Beside `service` these two are about one registration, so they may mean something else in each set.
  const keys = Object.keys(specs[0]?.query ?? {}).filter((key) => key !== "health" && key !== "ready");
  const entries = keys.flatMap((key) => {
    const lists = specs.map(({ query }) => query[key as keyof SelectorQuery]);
    const values = [...new Set(lists.flat())];
    // A key narrows only if every set has it, and the service takes so many values.
    return !lists.includes(undefined) && selectorSchema.safeParse({ [key]: values }).success ? [[key, values]] : [];
  });
  return Object.fromEntries(entries) as SelectorQuery;
}

/** `node` is the ID or name of the node whose firewall this is. A name may belong to several, also outside `records`. */
export function wantedSets(
  specs: SetSpec[],
  records: Allocation[],
  node: string | undefined,
  nameIsShared = false,
): { sets: WantedSet[]; omissions: Omission[] } {
  const here = new Set(records.flatMap(({ node: { id, name } }) => (id === node || name === node ? id : [])));
  const obstacle = ({ conflict, scope }: Address, record: Allocation): string | null => {
    if (conflict) return "another allocation claims the same address";
    if (scope === "cluster") return null;
    if (node === undefined) return "the address means something only on its own node, and --node is not given";
    if (!here.has(record.node.id)) return "the address means something only on its own node, which is another";
    return nameIsShared || here.size > 1 ? "several nodes have the name in --node: give the ID" : null;
  };

  const omissions: Omission[] = [];
  const sets = specs.flatMap(({ name, query }) => {
    const { matches } = compileSelector(query);
    const cidrs = query.ip?.map(parseCidr).filter((cidr) => cidr !== null);
    const ips: Record<4 | 6, string[]> = { 4: [], 6: [] };
    for (const record of records.filter(matches)) {
      const omit = (reason: string): void => void omissions.push({ set: name, record, reason });
      if (record.addressStatus === "host") omit("host networking has no address of its own");
      if (record.addressStatus === "unobserved") omit("no source sees the driver's address: run allocwatch agent");
      for (const address of record.addresses) {
        if (cidrs !== undefined && !inAnyCidr(address.ip, cidrs)) continue;
        const reason = obstacle(address, record);
        if (reason === null) ips[address.family].push(address.ip);
        else omit(reason);
      }
    }
    return ([4, 6] as const).map((family) => ({ name: `${name}_v${family}`, family, ips: ips[family] }));
  });
  return { sets, omissions };
}
