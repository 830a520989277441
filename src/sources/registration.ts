import { z } from "zod";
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

type Row = z.infer<z.ZodObject<typeof registrationFields>> & { name: string };

/** Files the rows by allocation. Rows that no Nomad workload made are left out. */
export function byAllocation(provider: Provider, rows: Iterable<Row>): Registrations {
  const result: Registrations = new Map();
  for (const { ID, name, Address, Port, Tags, ModifyIndex } of rows) {
    const [, id, key] = /^_nomad-task-([\da-f-]{36})-(.+)$/s.exec(ID) ?? [];
    if (id === undefined || key === undefined) continue;
    const service = { name, provider, address: Address || null, port: Port || null, tags: Tags ?? [] };
    result.set(id, (result.get(id) ?? []).concat({ key, version: ModifyIndex, service }));
  }
  return result;
}
