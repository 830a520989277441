// The page's search: what the typed words match, and the order in which the matches are listed.

import { z } from "zod";
import { type Cidr, inAnyCidr, parseCidr } from "../model/ip.ts";
import { hostIpOf, hostPortKey } from "../model/reach.ts";
import { type Allocation, allocationSchema, compareText } from "../model/record.ts";
import { type Mention, mentionsIn } from "./logged-address.ts";

/** A shorter word, such as `db`, would be the start of many IDs by chance. */
const SHORTEST_ID = 4;

const countsSchema = z.object({ all: z.number(), conflicts: z.number(), unknown: z.number() });

export const searchAnswerSchema = z.object({
  index: z.number(),
  stale: z.boolean(),
  ranges: z.array(z.string()).describe("The addresses and CIDRs among the words, as `ip` selectors"),
  wordsIgnored: z.boolean().describe("No holder of those addresses has all the other words, so they were left aside"),
  hostPorts: z.array(z.string()).describe("The nodes' ports by which this page's records were found, as `IP PORT`"),
  counts: countsSchema.describe("How many records match the words, for each value of `show`"),
  offset: z.number().describe("How many matches come before this page"),
  previous: z.string().nullable().describe("The `before` that gives the previous page"),
  next: z.string().nullable().describe("The `after` that gives the next page"),
  allocations: z.array(allocationSchema),
});

export type SearchAnswer = z.infer<typeof searchAnswerSchema>;
export const filterSchema = countsSchema.keyof();
export type Filter = z.infer<typeof filterSchema>;

export const FILTERS: Record<Filter, (record: Allocation) => boolean> = {
  all: () => true,
  conflicts: ({ addresses }) => addresses.some(({ conflict }) => conflict),
  unknown: ({ addressStatus }) => addressStatus === "pending" || addressStatus === "unobserved",
};

/** What someone typed or pasted. */
export interface Typed {
  mentions: Mention[];
  /** The words that hold no address, in lower case. */
  texts: string[];
}

export function readTyped(text: string): Typed {
  const words = text.split(/[\s,]+/).filter((word) => word !== "");
  const read = words.map((word) => ({ word, mentions: mentionsIn(word) }));
  return {
    mentions: read.flatMap(({ mentions }) => mentions),
    texts: read.flatMap(({ word, mentions }) => (mentions.length === 0 ? word.toLowerCase() : [])),
  };
}

export interface CompiledSearch {
  matches(record: Allocation): boolean;
  /** The ports on its node by which a record is found, each as `hostPortKey` writes it. */
  hostPorts(record: Allocation): string[];
}

/**
 * A record must have one of the addresses or ranges, if there are any, and every other word. A node's address finds all
 * that have a port there. If it was typed with a port that is among `taken`, it finds only that port's owner: any other
 * port, such as the one that a connection came from, says nothing.
 */
export function compileSearch({ mentions, texts }: Typed, taken: ReadonlySet<string>): CompiledSearch {
  const exact = new Set<string>();
  const ips = new Set<string>();
  const cidrs: Cidr[] = [];
  for (const { range, port } of mentions) {
    const cidr = range.includes("/") ? parseCidr(range) : null;
    if (cidr !== null) cidrs.push(cidr);
    else if (port !== null && taken.has(hostPortKey(range, port))) exact.add(hostPortKey(range, port));
    else ips.add(range);
  }
  const wanted = (ip: string): boolean => ips.has(ip) || inAnyCidr(ip, cidrs);
  const hostPorts = (record: Allocation): string[] =>
    record.ports.flatMap((port) => {
      const ip = hostIpOf(record, port);
      const key = hostPortKey(ip ?? "", port.hostPort);
      return ip !== null && (wanted(ip) || exact.has(key)) ? key : [];
    });
  const hasAddress = (record: Allocation): boolean => shownIps(record).some(wanted) || hostPorts(record).length > 0;
  return {
    hostPorts,
    matches: (record) => (mentions.length === 0 || hasAddress(record)) && texts.every((text) => hasText(record, text)),
  };
}

/** An allocation on the host's network is listed with its node's address. */
function shownIps({ addresses, addressStatus, node }: Allocation): string[] {
  return addressStatus === "host" && node.address !== null ? [node.address] : addresses.map(({ ip }) => ip);
}

function hasText(record: Allocation, text: string): boolean {
  const { id, name, job, namespace, node, network, services, state, addressStatus } = record;
  return (
    [name, job, namespace, node.name, network ?? ""].some((field) => field.toLowerCase().includes(text)) ||
    services.some((service) => service.name.toLowerCase().includes(text)) ||
    text === state ||
    text === addressStatus ||
    (text === "failing" && record.health === text) ||
    (text === "conflict" && FILTERS.conflicts(record)) ||
    (text.length >= SHORTEST_ID && (id.startsWith(text) || node.id.startsWith(text))) ||
    (/[.:]/.test(text) && shownIps(record).some((ip) => ip.startsWith(text)))
  );
}

/** As much of a record as decides its place in the list. */
export const positionSchema = allocationSchema.pick({ namespace: true, job: true, group: true, name: true, id: true });
export type Position = z.infer<typeof positionSchema>;

/** Names in one group differ only in their index, so the shorter is the lower: `web[9]` comes before `web[10]`. */
export function comparePositions(a: Position, b: Position): number {
  return (
    compareText(a.namespace, b.namespace) ||
    compareText(a.job, b.job) ||
    compareText(a.group, b.group) ||
    a.name.length - b.name.length ||
    compareText(a.name, b.name) ||
    compareText(a.id, b.id)
  );
}
