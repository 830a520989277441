import { intern, internText } from "../model/intern.ts";
import { swapPort } from "../model/packed-record.ts";
import { type Packed, packing, partsOf, remade, type Swap } from "../model/packing.ts";
import type { NetInterface } from "../protocol/agent-report.ts";
import type { Evidence, GroupSpec, Placement, Registration, Sighting } from "./evidence.ts";

/** An allocation's evidence as it is held between its changes. */
export type PackedEvidence = Packed<Evidence>;

export const { pack: packEvidence, unpack: unpackEvidence } = packing(swapEvidence, ({ placement }) => placement.job);

export type PlacedVersion = Pick<Placement, "id" | "namespace" | "job" | "nodeId" | "modifyIndex" | "evalId" | "spec">;

/** This answers without unpacking, since each event and each row of a list asks it several times. */
export function versionOf(packed: PackedEvidence): PlacedVersion {
  const [form, id, nodeId, modifyIndex, evalId, spec] = partsOf(packed) as FirstParts;
  const { namespace, job } = form.placement;
  return { id, namespace, job, nodeId, modifyIndex, evalId, spec };
}

type FirstParts = [form: Evidence, id: string, nodeId: string, modifyIndex: number, evalId: string, spec: GroupSpec];

function swapEvidence(evidence: Evidence, swap: Swap): Evidence {
  return remade(evidence, {
    placement: swapPlacement(evidence.placement, swap),
    registrations: evidence.registrations.map((registration) => swapRegistration(registration, swap)),
    claims: evidence.claims.map((claim) => {
      const { provider, key, task, ip, version, endedUs, early } = claim;
      return remade(claim, {
        provider,
        key,
        task,
        ip: swap(ip),
        version: swap(version),
        endedUs: swap(endedUs),
        early,
      });
    }),
    sighting: evidence.sighting && swapSighting(evidence.sighting, swap),
  });
}

function swapPlacement(placement: Placement, swap: Swap): Placement {
  return remade(placement, {
    id: swap(placement.id),
    nodeId: swap(placement.nodeId, internText),
    modifyIndex: swap(placement.modifyIndex),
    evalId: swap(placement.evalId, internText),
    // Its group shares it already, and it can be too large to look a form up by.
    spec: swap(placement.spec),
    name: swap(placement.name, internText),
    namespace: placement.namespace,
    job: placement.job,
    group: placement.group,
    nodeName: swap(placement.nodeName, internText),
    state: placement.state,
    canary: placement.canary ?? false,
    ips: placement.ips.map((ip) => swap(ip)),
    interface: placement.interface,
    hostIps: swap(placement.hostIps, intern),
    ports: placement.ports.map((port) => swapPort(port, swap)),
    runs: placement.runs.map((run) => remade(run, { task: run.task, phase: run.phase, endedUs: swap(run.endedUs) })),
  });
}

function swapRegistration(registration: Registration, swap: Swap): Registration {
  const { key, version, service } = registration;
  const { name, provider, address, port, tags } = service;
  return remade(registration, {
    key,
    version: swap(version),
    service: remade(service, { name, provider, address: swap(address, internText), port: swap(port), tags }),
  });
}

function swapSighting(sighting: Sighting, swap: Swap): Sighting {
  return remade(sighting, {
    watched: sighting.watched,
    interfaces: swapInterfaces(sighting.interfaces, swap),
    tasks: sighting.tasks.map((task) =>
      remade(task, {
        task: task.task,
        startedUs: swap(task.startedUs),
        driverIp: swap(task.driverIp),
        interfaces: swapInterfaces(task.interfaces, swap),
      }),
    ),
  });
}

function swapInterfaces(interfaces: Sighting["interfaces"], swap: Swap): Sighting["interfaces"] {
  const swapLink = (link: NetInterface): NetInterface => {
    const { name, scope, masqueraded } = link;
    const usual = { name, addresses: link.addresses.map((ip) => swap(ip)), scope };
    return remade(link, masqueraded === undefined ? usual : { ...usual, masqueraded: swap(masqueraded, intern) });
  };
  return interfaces?.map(swapLink) ?? null;
}
