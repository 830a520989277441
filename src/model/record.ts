import { z } from "zod";
import { OVER_LIMITS } from "./over-limit.ts";

/** Worst first: of several, the first that applies is the health of them all. */
export const HEALTHS = ["failing", "pending", "unobserved", "passing", "none"] as const;

const healthSchema = z
  .enum(HEALTHS)
  .describe(
    "`pending`: not checked or registered yet, or a main task is not running. `unobserved`: no source sees its checks. `none`: it has none",
  );

export const addressSchema = z
  .object({
    ip: z.string(),
    family: z.union([z.literal(4), z.literal(6)]),
    kind: z.enum(["alloc", "driver"]).describe("The group's network namespace, or one task's driver network"),
    scope: z.enum(["node", "cluster"]).describe("`node`: the range repeats on every node"),
    task: z.string().nullable(),
    sharedWith: z.array(z.string()).optional().describe("The tasks that have joined this task's network"),
    masqueradedBeyond: z.string().optional().describe("Outside this range, its packets have the node's address"),
    interface: z.string().nullable(),
    sources: z.array(z.enum(["agent", "consul", "nomad"])),
    conflict: z.boolean().describe("Another live allocation has it too, so it grants nothing"),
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
    jobVersion: z
      .number()
      .nullable()
      .describe("Null until an allocation whose stored record lacks it has been read again"),
    group: z.string(),
    meta: z.record(z.string(), z.string()).describe("The job's and the group's, as far as `serve --meta` publishes it"),
    canary: z.boolean().describe("A canary that has not been promoted"),
    node: z.object({ id: z.string(), name: z.string(), address: z.string().nullable(), datacenter: z.string() }),
    state: z.enum(["disconnected", "stopping", "running", "starting"]),
    health: healthSchema,
    ready: z.boolean().describe("Running, and its health is neither `failing` nor `pending`"),
    network: z.string().nullable(),
    addressStatus: z.enum(["pending", "unobserved", "known", "host"]),
    unobservedReason: z.string().optional().describe("Why a service's registration and checks are not seen"),
    unobservedScope: z.literal("node").optional().describe("The job shows that the unobserved address has this scope"),
    overLimit: z
      .array(z.enum(OVER_LIMITS))
      .optional()
      .describe("What the job has too much of, so the record has only part"),
    addresses: z.array(addressSchema),
    ports: z.array(
      z.object({
        label: z.string(),
        hostIp: z.string().nullable(),
        hostPort: z.number(),
        port: z.number(),
        task: z.string().optional().describe("The task that listens on it, where tasks have networks of their own"),
      }),
    ),
    services: z.array(
      z.object({
        name: z.string(),
        provider: z.enum(["consul", "nomad"]),
        address: z.string().nullable(),
        port: z.number().nullable(),
        tags: z.array(z.string()),
        health: healthSchema,
        failingChecks: z.array(z.string()).optional().describe("The names of the first checks that fail"),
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
export type Health = Allocation["health"];

/** Whether to send traffic to an allocation, given its own health or that of one of its services. */
export function isReady(state: Allocation["state"], health: Health): boolean {
  return state === "running" && health !== "failing" && health !== "pending";
}

/** What makes two addresses the same one: node-scoped ranges repeat on every node. */
export function identity(address: Address, record: Allocation): string {
  return address.scope === "node" ? `${address.ip}@${record.node.id}` : address.ip;
}

/** Orders by code unit, so that every replica sorts alike whatever its locale. */
export function compareText(a: string, b: string): number {
  return a < b ? -1 : a > b ? 1 : 0;
}
