import { z } from "zod";

export const addressSchema = z
  .object({
    ip: z.string(),
    family: z.union([z.literal(4), z.literal(6)]),
    kind: z.enum(["alloc", "driver"]).describe("The group's network namespace, or one task's driver network"),
    scope: z.enum(["node", "cluster"]).describe("`node`: the range repeats on every node"),
    task: z.string().nullable(),
    interface: z.string().nullable(),
    sources: z.array(z.enum(["agent", "consul", "nomad"])),
    conflict: z.boolean().describe("Another live allocation claims it too, so it grants nothing"),
  })
  .meta({ id: "Address" });

export const allocationSchema = z
  .object({
    id: z.string(),
    name: z.string(),
    region: z.string(),
    namespace: z.string(),
    job: z.string(),
    parentJob: z.string().nullable(),
    group: z.string(),
    node: z.object({ id: z.string(), name: z.string(), address: z.string().nullable(), datacenter: z.string() }),
    state: z.enum(["disconnected", "stopping", "running", "starting"]),
    network: z.string().nullable(),
    addressStatus: z.enum(["pending", "unobserved", "known", "host"]),
    addresses: z.array(addressSchema),
    ports: z.array(
      z.object({ label: z.string(), hostIp: z.string().nullable(), hostPort: z.number(), port: z.number() }),
    ),
    services: z.array(
      z.object({
        name: z.string(),
        provider: z.enum(["consul", "nomad"]),
        address: z.string().nullable(),
        port: z.number().nullable(),
        tags: z.array(z.string()),
      }),
    ),
  })
  .meta({ id: "Allocation" });

export type Address = z.infer<typeof addressSchema>;
/** The record of one live allocation. */
export type Allocation = z.infer<typeof allocationSchema>;
export type Scope = Address["scope"];
export type Node = Allocation["node"];
export type Port = Allocation["ports"][number];
export type Service = Allocation["services"][number];
export type Provider = Service["provider"];

/** What makes two addresses the same one: node-scoped ranges repeat on every node. */
export function identity(address: Address, record: Allocation): string {
  return address.scope === "node" ? `${address.ip}@${record.node.id}` : address.ip;
}

/** Orders by code unit, so that every replica sorts alike whatever its locale. */
export function compareText(a: string, b: string): number {
  return a < b ? -1 : a > b ? 1 : 0;
}
