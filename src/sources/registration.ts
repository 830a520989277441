import { z } from "zod";
import type { Registration } from "../evidence/evidence.ts";
import { intern, internText } from "../model/intern.ts";
import { cutName, LIMITS } from "../model/limits.ts";
import { compareText, type Provider } from "../model/record.ts";
import type { Registrations } from "./contract.ts";

/** The fields that a service registration has in both Consul and Nomad. */
export const registrationFields = {
  /** After the allocation's ID, it has the names of a task, a service and a port. */
  ID: z.string().transform((id) => cutName(id, 4 * LIMITS.name)),
  Address: z
    .string()
    .transform((address) => cutName(address))
    .nullish(),
  Port: z.number().nullish(),
  /** Dropped as soon as they are read, since many registrations are held until a list is whole. */
  Tags: z
    .array(z.string())
    .transform((tags) => (tagsFit(tags) ? tags : "too many"))
    .nullish(),
  ModifyIndex: z.number(),
};

type RegistrationRow = z.infer<z.ZodObject<typeof registrationFields>> & { name: string } & Pick<
    Registration,
    "checks"
  >;

/** The allocation that a service ID names, and the rest of the ID. Null if no Nomad workload made it. */
export function parseServiceId(serviceId: string): { id: string; key: string } | null {
  const [, id, key] = /^_nomad-task-([\da-f-]{36})-(.+)$/s.exec(serviceId) ?? [];
  return id === undefined || key === undefined ? null : { id, key };
}

/** Adds the rows to `result`, by allocation. Rows that no Nomad workload made are left out. */
export function byAllocation(
  provider: Provider,
  rows: Iterable<RegistrationRow>,
  result: Registrations = new Map(),
): Registrations {
  for (const { ID, name, Address, Port, Tags, ModifyIndex, checks } of rows) {
    const parsed = parseServiceId(ID);
    if (parsed === null) continue;
    // A whole cluster's are held until a list is complete.
    const tags = intern(Array.isArray(Tags) ? Tags : []);
    const address = internText(Address || null);
    const service = { name: internText(cutName(name)), provider, address, port: Port || null, tags };
    const registration: Registration = {
      key: internText(parsed.key),
      version: ModifyIndex,
      service,
      ...(Tags === "too many" && { overLimit: "tags" }),
      ...(checks && { checks }),
    };
    result.set(parsed.id, withinLimits((result.get(parsed.id) ?? []).concat(registration)));
  }
  return result;
}

function tagsFit(tags: readonly string[]): boolean {
  return tags.length <= LIMITS.tags && tags.reduce((sum, tag) => sum + tag.length, 0) <= LIMITS.tagText;
}

/** One allocation's registrations. What is kept does not depend on the order in which they were read. */
function withinLimits(all: Registration[]): Registration[] {
  const tooMany = all.length > LIMITS.services || all.some(({ overLimit }) => overLimit === "services");
  if (!tooMany && all.every(({ overLimit }) => !overLimit) && tagsFit(all.flatMap(({ service }) => service.tags))) {
    return all;
  }
  const overLimit = tooMany ? "services" : "tags";
  const kept = all.sort((a, b) => compareText(a.key, b.key)).slice(0, LIMITS.services);
  return kept.map((each) => ({ ...each, overLimit, service: { ...each.service, tags: [] } }));
}
