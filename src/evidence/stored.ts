import { z } from "zod";
import { internByKind } from "../model/intern.ts";
import { parseAs, portShape, serviceShape, storedIp } from "../model/stored.ts";
import { withResults } from "./checks.ts";
import type { Evidence, GroupSpec } from "./evidence.ts";

// Evidence as one writer leaves it for the next, which may be of a later release. The schema asks for the shape that
// every release has stored. Fields that were added since are optional, and pass through.

/** The first release wrote no version. Its specs name no `reader`, so each of its allocations is read again. */
const VERSION = 2;

const text = z.string();
const number = z.number();
const interfaces = z.array(z.object({ name: text, addresses: z.array(storedIp) })).nullable();

const specShape = z.object({
  jobVersion: number,
  parentJob: text.nullable(),
  network: text.nullable(),
  tasks: z.array(z.object({ name: text, network: text, scope: text })),
  services: z.array(z.object({ provider: text, task: text.nullable(), name: text, portLabel: text, origin: text })),
});

const placementShape = z.object({
  id: text,
  name: text,
  namespace: text,
  job: text,
  group: text,
  nodeId: text,
  nodeName: text,
  modifyIndex: number,
  evalId: text,
  state: text,
  ips: z.array(storedIp),
  interface: text.nullable(),
  hostIps: z.array(text),
  ports: z.array(portShape),
  runs: z.array(z.object({ task: text, phase: text, endedUs: number })),
  spec: specShape,
});

const evidenceShape = z.compile(
  z.object({
    version: z.literal(VERSION).optional(),
    placement: placementShape,
    registrations: z.array(z.object({ key: text, version: number, service: serviceShape })),
    claims: z.array(
      z.object({ provider: text, key: text, task: text, ip: storedIp.nullable(), version: number, endedUs: number }),
    ),
    sighting: z
      .object({
        watched: z.boolean(),
        interfaces,
        tasks: z.array(z.object({ task: text, startedUs: number, driverIp: text.nullable(), interfaces })),
      })
      .nullable(),
    checks: z.array(z.object({ status: text })).optional(),
  }),
);

const internSpec = internByKind<GroupSpec>();

export function encodeEvidence(evidence: Evidence): string {
  return JSON.stringify({ version: VERSION, ...evidence });
}

/** Null if it is damaged, or of a later version. Its allocation is then read anew. */
export function parseEvidence(json: string): Evidence | null {
  const evidence = parseAs<Evidence>(evidenceShape, json);
  if (evidence === null) return null;
  const { placement, registrations, claims, sighting, checks } = evidence;
  placement.spec = internSpec(placement.spec, placement.job);
  return withResults({ placement, registrations, claims, sighting }, checks);
}
