import { parseSelector } from "../../client/select.ts";
import { familyOf, inAnyCidr, parseCidr } from "../../model/ip.ts";
import type { Allocation } from "../../model/record.ts";
import { compileSelector, type SelectorQuery, selectorSchema } from "../../model/selector.ts";
import { nodeIps, sendsAsNode, sendsUnseen } from "../../model/senders.ts";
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

/** Where the firewall stands, which decides the address that it sees for an allocation. */
export interface Standpoint {
  /** The ID or name of the node whose firewall this is. */
  node?: string | undefined;
  /** Several nodes have that name, though perhaps only one of them runs something that is selected. */
  nameIsShared?: boolean;
  /** A node's address may stand for the allocations that send from it. */
  shared?: boolean | undefined;
}

export function wantedSets(
  specs: SetSpec[],
  records: Allocation[],
  { node, nameIsShared = false, shared }: Standpoint,
): { sets: WantedSet[]; omissions: Omission[] } {
  const here = new Set(records.flatMap(({ node: { id, name } }) => (id === node || name === node ? id : [])));
  const standpoint = { node, shared, nameIsShared: nameIsShared || here.size > 1 };
  const omissions: Omission[] = [];
  const sets = specs.flatMap(({ name, query }) => {
    const { matches } = compileSelector(query);
    const cidrs = query.ip?.map(parseCidr).filter((cidr) => cidr !== null);
    const ips: Record<4 | 6, string[]> = { 4: [], 6: [] };
    for (const record of records.filter(matches)) {
      const addresses = record.addresses.filter(({ ip }) => cidrs === undefined || inAnyCidr(ip, cidrs));
      const seen = seenFrom(standpoint, { ...record, addresses });
      for (const ip of seen.ips) ips[familyOf(ip)].push(ip);
      for (const reason of seen.obstacles) omissions.push({ set: name, record, reason });
    }
    return ([4, 6] as const).map((family) => ({ name: `${name}_v${family}`, family, ips: ips[family] }));
  });
  return { sets, omissions };
}

/** The addresses with which an allocation's packets arrive at the firewall, and why any others cannot go in. */
function seenFrom(
  { node, nameIsShared, shared }: Standpoint,
  record: Allocation,
): { ips: string[]; obstacles: string[] } {
  const isHere = record.node.id === node || record.node.name === node;
  const direct = record.addresses.filter(({ scope }) => scope === "cluster" || (isHere && !nameIsShared));
  const ips = direct.filter(({ conflict }) => !conflict).map(({ ip }) => ip);
  const obstacles: string[] = [];
  if (ips.length < direct.length) obstacles.push("another allocation claims the same address");
  if (sendsUnseen(record) || (isHere && record.addressStatus === "unobserved"))
    obstacles.push("no source sees the driver's address: run allocwatch agent");
  if (!sendsAsNode(record)) return { ips, obstacles };

  // On its own node, a bridge's packets still have their own address.
  if (isHere && record.addressStatus !== "host") {
    if (nameIsShared) obstacles.push("several nodes have the name in --node: give the ID");
  } else if (!shared) obstacles.push(withoutShared(record, node));
  else if (nodeIps(record).length === 0) obstacles.push("Nomad shows no address of its node but loopback");
  else ips.push(...nodeIps(record));
  return { ips, obstacles };
}

function withoutShared({ addressStatus }: Allocation, node: string | undefined): string {
  const fix = "give --shared to admit that address, and so its neighbours";
  if (addressStatus === "host") return `with host networking it has its node's address: ${fix}`;
  const onNode = node === undefined ? ". If this machine is its node, give --node instead" : "";
  return `it leaves its node with the node's address: ${fix}${onNode}`;
}
