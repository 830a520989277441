import { z } from "zod";
import { diff } from "./diff.ts";
import type { AllocationEvent } from "./message.ts";
import type { Allocation, Service } from "./record.ts";
import {
  INDEXED_KEYS,
  isMetaKey,
  type KeyName,
  type MetaKeyName,
  nameSchema,
  SELECTOR_KEYS,
  selectorKey,
  wantedBy,
} from "./selector-keys.ts";
import type { Unread } from "./status.ts";

const MAX_VALUES = 100;

/** Several values of a key mean or; different keys mean and. */
export type SelectorQuery = { [Name in KeyName]?: z.output<(typeof SELECTOR_KEYS)[Name]["value"]>[] } & {
  [name: MetaKeyName]: string[];
};

function repeatable(value: z.ZodType<string>): z.ZodType<string[]> {
  const values = z.array(value).min(1, "is empty").max(MAX_VALUES, `is given more than ${MAX_VALUES} times`);
  return z.preprocess((given) => (Array.isArray(given) ? given : [given]), values);
}

/** The schema of a parameter that may be given several times, as a selector key may. */
export function repeatableParameter(
  description: string,
  value: z.ZodType<string> = nameSchema,
): z.ZodType<string[] | undefined> {
  return repeatable(value).describe(description).optional();
}

/** The schema of a selector and a route's other parameters. An unknown key is refused: a typo must not select all. */
export function selectorWith<Others extends z.ZodRawShape>(
  others: Others,
): z.ZodType<SelectorQuery & z.infer<z.ZodObject<Others>>> & { shape: z.ZodRawShape } {
  const keys = Object.entries(SELECTOR_KEYS).map(([name, key]) => [
    name,
    repeatableParameter(key.description, key.value),
  ]);
  const shape: z.ZodRawShape = { ...Object.fromEntries(keys), ...others };
  const schema = z
    .object(shape)
    .catchall(repeatable(nameSchema))
    .superRefine(
      (query, context) => {
        const unknown = Object.keys(query).filter((name) => !Object.hasOwn(shape, name) && !isMetaKey(name));
        if (unknown.length > 0) context.addIssue({ code: "unrecognized_keys", keys: unknown });
      },
      { when: ({ value }) => typeof value === "object" && value !== null },
    );
  // zod's types cannot express keys that share a prefix.
  return schema as unknown as ReturnType<typeof selectorWith<Others>>;
}

export const selectorSchema: z.ZodType<SelectorQuery> & { shape: z.ZodRawShape } = selectorWith({});

export interface Matcher {
  matches(record: Allocation): boolean;
  /** Every match has one of these among its `lookupKeys`; null when any record may match. */
  keys: string[] | null;
}

export interface CompiledSelector extends Matcher {
  /** Whether one registration passes those of the keys that can be about a registration. */
  matchesService(service: Service, record: Allocation): boolean;
  /** Whether an allocation that cannot be read may be among the matches. */
  mayMatch(unread: Unread): boolean;
}

/** The keys under which a record is filed, so that neither a query nor a change has to visit every record or query. */
export function lookupKeys(record: Allocation): string[] {
  return keysOf(record, INDEXED_KEYS);
}

/** The same, in distinct groups, each common to many records: those of one job, one node or one neighbourhood. */
export function lookupKeyGroups(record: Allocation): string[][] {
  const neighbourhoods = Array.from(new Set(keysOf(record, ["ip"])), (key) => [key]);
  return [keysOf(record, ["job", "service", "namespace"]), keysOf(record, ["node"]), ...neighbourhoods];
}

function keysOf(record: Allocation, names: readonly KeyName[]): string[] {
  const keys: string[] = [];
  for (const name of names) {
    for (const entry of selectorKey(name).index?.entries(record) ?? []) keys.push(`${name}:${entry}`);
  }
  return keys;
}

export function compileSelector(query: SelectorQuery): CompiledSelector {
  const terms = Object.entries(query).flatMap(([name, values]) => {
    const key = selectorKey(name);
    return values === undefined ? [] : { key, wanted: wantedBy(key, values) };
  });
  const byService = namesServices(query);
  const ofRecord = terms.filter(({ key }) => !byService || key.matchesService === undefined);
  const matchesService = (service: Service, record: Allocation): boolean =>
    terms.every(({ key, wanted }) => key.matchesService?.(service, wanted, record) ?? true);
  return {
    keys: narrowestIndex(query),
    matches: (record) =>
      ofRecord.every(({ key, wanted }) => key.matches?.(record, wanted)) &&
      (!byService || record.services.some((service) => matchesService(service, record))),
    matchesService,
    mayMatch: (unread) => terms.every(({ key, wanted }) => key.mayMatch?.(unread, wanted) ?? true),
  };
}

function narrowestIndex(query: SelectorQuery): string[] | null {
  for (const name of INDEXED_KEYS) {
    const entries = query[name]?.flatMap((value) => selectorKey(name).index?.lookup(value) ?? null);
    if (entries?.every((entry) => entry !== null)) return entries.map((entry) => `${name}:${entry}`);
  }
  return null;
}

/** Whether the query has a key that only a registration can match. */
export function namesServices(query: SelectorQuery): boolean {
  return Object.entries(query).some(
    ([name, values]) => values !== undefined && selectorKey(name).matches === undefined,
  );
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
