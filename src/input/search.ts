// The page's search: what the typed words match, and the order in which the matches are listed.

import { z } from "zod";
import { inAnyCidr, parseCidr } from "../model/ip.ts";
import { type Allocation, allocationSchema, compareText } from "../model/record.ts";
import { loggedRange } from "./logged-address.ts";

/** A shorter word, such as `db`, would be the start of many IDs by chance. */
const SHORTEST_ID = 4;

const countsSchema = z.object({ all: z.number(), conflicts: z.number(), unknown: z.number() });

export const searchAnswerSchema = z.object({
  index: z.number(),
  stale: z.boolean(),
  ranges: z.array(z.string()).describe("The addresses and CIDRs among the words, as `ip` selectors"),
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

export interface TypedSearch {
  ranges: string[];
  matches(record: Allocation): boolean;
}

/** A record must have one of the addresses or ranges among the words, if there are any, and every other word. */
export function compileSearch(words: string[]): TypedSearch {
  const ranges = words.flatMap((word) => loggedRange(word) ?? []);
  const texts = words.filter((word) => loggedRange(word) === null).map((word) => word.toLowerCase());
  const cidrs = ranges.map((range) => (range.includes("/") ? parseCidr(range) : null)).filter((cidr) => cidr !== null);
  const wanted = (ip: string): boolean => ranges.includes(ip) || inAnyCidr(ip, cidrs);
  const hasAddress = (record: Allocation): boolean =>
    shownIps(record).some(wanted) || record.ports.some(({ hostIp }) => hostIp !== null && ranges.includes(hostIp));
  return {
    ranges,
    matches: (record) => (ranges.length === 0 || hasAddress(record)) && texts.every((text) => hasText(record, text)),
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
