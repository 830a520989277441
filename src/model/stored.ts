import { isIP } from "node:net";
import { z } from "zod";
import { NO_META } from "./intern.ts";
import type { Message } from "./message.ts";
import { type Allocation, isReady } from "./record.ts";

// Reads records and messages as Redis holds them. Any release may have written them, or somebody's mistake. So these
// schemas ask only for the shape that every release has, and let through the fields and enum values of later ones.

/** The version of what is stored and published. A message that names none is in this one. */
export const FORMAT = 1;

const text = z.string();
export const storedIp = text.refine((ip) => isIP(ip) !== 0);

const addressShape = z.object({ ip: storedIp, scope: text, sources: z.array(text), conflict: z.boolean() });
export const portShape = z.object({ label: text, hostIp: text.nullable(), hostPort: z.number(), port: z.number() });
export const serviceShape = z.object({ name: text, provider: text, address: text.nullable(), tags: z.array(text) });

const recordShape = z.compile(
  z.object({
    id: text,
    name: text,
    namespace: text,
    job: text,
    parentJob: text.nullable(),
    group: text,
    node: z.object({ id: text, name: text, address: text.nullable(), datacenter: text }),
    state: text,
    network: text.nullable(),
    addressStatus: text,
    addresses: z.array(addressShape),
    ports: z.array(portShape),
    services: z.array(serviceShape),
    meta: z.record(text, text).optional(),
  }),
);

const eventShape = z
  .object({
    type: text,
    id: text,
    before: recordShape.nullable(),
    after: recordShape.nullable(),
    gained: z.array(addressShape),
    released: z.array(addressShape),
  })
  .refine(({ id, before, after }) => (after ?? before)?.id === id);

const messageShape = z.compile(
  z
    .object({
      format: z.literal(FORMAT).optional(),
      type: text,
      index: z.int(),
      prevIndex: z.int().nullable(),
      time: text,
      stale: z.boolean(),
      events: z.array(eventShape),
    })
    .refine(({ type, index, prevIndex }) => type !== "batch" || (prevIndex !== null && prevIndex < index)),
);

/** Undefined if the text is not JSON. */
export function parseJson(json: string): unknown {
  try {
    return JSON.parse(json);
  } catch {
    return undefined;
  }
}

/** The JSON's value, with all of its fields, if it has this shape; otherwise null. */
export function parseAs<T>(shape: z.ZodType, json: string): T | null {
  const value = parseJson(json);
  return z.validate(shape, value) ? (value as T) : null;
}

export function parseRecord(json: string): Allocation | null {
  const record = parseAs<Allocation>(recordShape, json);
  return record && upgradeRecord(record);
}

export function parseMessage(json: string): Message | null {
  const message = parseAs<Message>(messageShape, json);
  for (const event of message?.events ?? []) {
    event.before &&= upgradeRecord(event.before);
    event.after &&= upgradeRecord(event.after);
  }
  return message;
}

/** Release 0.1 stored records without these fields. They get the values that assert the least. */
function upgradeRecord(record: Allocation): Allocation {
  if (record.health !== undefined) return record;
  const health = "unobserved";
  return {
    ...record,
    jobVersion: null,
    meta: NO_META,
    canary: false,
    health,
    ready: isReady(record.state, health),
    services: record.services.map((service) => ({ ...service, health })),
  };
}
