import { z } from "zod";
import { diff } from "./diff.ts";
import { matchesParts } from "./glob.ts";
import { inAnyCidr, parseCidr } from "./ip.ts";
import type { AllocationEvent } from "./message.ts";
import { type Allocation, allocationSchema } from "./record.ts";

const MAX_VALUES = 100;
const MAX_LENGTH = 512;

const text = z.string().min(1, "is empty").max(MAX_LENGTH, `is longer than ${MAX_LENGTH} characters`);
const states = allocationSchema.shape.state.options;

function repeatable<T>(value: z.ZodType<T>, description: string): z.ZodOptional<z.ZodType<T[]>> {
  const values = z.array(value).min(1, "is empty").max(MAX_VALUES, `is given more than ${MAX_VALUES} times`);
  return z
    .preprocess((given) => (Array.isArray(given) ? given : [given]), values)
    .describe(description)
    .optional();
}

/** A repeated key means or; different keys mean and. Unknown keys are refused: a typo must not select everything. */
export const selectorSchema = z.strictObject({
  namespace: repeatable(text, "Namespace; all when omitted"),
  job: repeatable(text, "Job ID, or the ID of its parent job"),
  group: repeatable(text, "Task group"),
  node: repeatable(text, "Node ID or name"),
  service: repeatable(text, "Service name"),
  tag: repeatable(text, "Tag of a service; with `service`, of the same registration"),
  state: repeatable(z.enum(states, `must be one of ${states.join(", ")}`), "State"),
  ip: repeatable(
    text.refine((value) => parseCidr(value) !== null, "is not an IP address or CIDR"),
    "Address or CIDR",
  ),
});

export type SelectorQuery = z.infer<typeof selectorSchema>;

export interface Matcher {
  matches(record: Allocation): boolean;
  /** Every match has one of these among its `lookupKeys`; null when any record may match. */
  keys: string[] | null;
}

/** The keys under which a record is filed, so that neither a query nor a change has to visit every record or query. */
export function lookupKeys(record: Allocation): string[] {
  const keys = [`job:${record.job}`, `node:${record.node.id}`, `node:${record.node.name}`];
  if (record.parentJob !== null) keys.push(`job:${record.parentJob}`);
  for (const service of record.services) keys.push(`service:${service.name}`);
  return keys;
}

export function compileSelector(query: SelectorQuery): Matcher {
  const namespace = anyOf(query.namespace);
  const job = anyOf(query.job);
  const group = anyOf(query.group);
  const node = anyOf(query.node);
  const service = anyOf(query.service);
  const tag = anyOf(query.tag);
  const state = anyOf(query.state);
  const cidrs = query.ip?.map(parseCidr).filter((cidr) => cidr !== null);
  const exact = (["job", "service", "node"] as const).find((key) => query[key]?.every((name) => !name.includes("*")));
  return {
    keys: exact === undefined ? null : (query[exact] ?? []).map((name) => `${exact}:${name}`),
    matches: (record) =>
      namespace(record.namespace) &&
      (job(record.job) || (record.parentJob !== null && job(record.parentJob))) &&
      group(record.group) &&
      (node(record.node.id) || node(record.node.name)) &&
      state(record.state) &&
      (!namesServices(query) ||
        record.services.some(({ name, tags }) => service(name) && (query.tag === undefined || tags.some(tag)))) &&
      (cidrs === undefined || record.addresses.some(({ ip }) => inAnyCidr(ip, cidrs))),
  };
}

export function namesServices(query: SelectorQuery): boolean {
  return query.service !== undefined || query.tag !== undefined;
}

function anyOf(names: string[] | undefined): (value: string) => boolean {
  if (names === undefined) return () => true;
  const patterns = names.map((name) => name.split("*"));
  return (value) => patterns.some((parts) => matchesParts(parts, value));
}

/** The events as one who sees only the selection has them: a record that starts or stops matching comes or goes. */
export function selectEvents(events: readonly AllocationEvent[], selector: Matcher): AllocationEvent[] {
  const seen = (record: Allocation | null): Allocation | null =>
    record !== null && selector.matches(record) ? record : null;
  return events.flatMap((event) => {
    const before = seen(event.before);
    const after = seen(event.after);
    return before === event.before && after === event.after ? event : (diff(before, after) ?? []);
  });
}
