import { z } from "zod";
import type { Registration } from "../evidence/evidence.ts";
import { internRegistration } from "../evidence/intern.ts";
import type { Provider } from "../model/record.ts";
import type { Registrations } from "./contract.ts";

/** The fields that a service registration has in both Consul and Nomad. */
export const registrationFields = {
  ID: z.string(),
  Address: z.string().nullish(),
  Port: z.number().nullish(),
  Tags: z.array(z.string()).nullish(),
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
    const service = { name, provider, address: Address || null, port: Port || null, tags: Tags ?? [] };
    const registration = internRegistration({
      key: parsed.key,
      version: ModifyIndex,
      service,
      ...(checks && { checks }),
    });
    result.set(parsed.id, (result.get(parsed.id) ?? []).concat(registration));
  }
  return result;
}
