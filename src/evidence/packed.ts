import { intern, internText } from "../model/intern.ts";
import { copy, type Packed, packing, type Swap } from "../model/packing.ts";
import type { Evidence, Placement, Registration, Sighting } from "./evidence.ts";

/** An allocation's evidence as it is held between its changes. */
export type PackedEvidence = Packed<Evidence>;

export const { pack: packEvidence, unpack: unpackEvidence } = packing<Evidence>((evidence, swap) =>
  copy(evidence, {
    placement: swapPlacement(evidence.placement, swap),
    registrations: evidence.registrations.map((registration) => swapRegistration(registration, swap)),
    claims: evidence.claims.map((claim) =>
      copy(claim, {
        ip: swap(claim.ip),
        version: swap(claim.version),
        endedUs: swap(claim.endedUs),
      }),
    ),
    sighting: evidence.sighting && swapSighting(evidence.sighting, swap),
  }),
);

function swapPlacement(placement: Placement, swap: Swap): Placement {
  return copy(placement, {
    id: swap(placement.id),
    name: swap(placement.name, internText),
    nodeId: swap(placement.nodeId, internText),
    nodeName: swap(placement.nodeName, internText),
    modifyIndex: swap(placement.modifyIndex),
    evalId: swap(placement.evalId, internText),
    ips: placement.ips.map((ip) => swap(ip)),
    hostIps: swap(placement.hostIps, intern),
    ports: placement.ports.map((port) =>
      copy(port, {
        hostIp: swap(port.hostIp, internText),
        hostPort: swap(port.hostPort),
        port: swap(port.port),
      }),
    ),
    runs: placement.runs.map((run) => copy(run, { endedUs: swap(run.endedUs) })),
    // Its group shares it already, and it can be too large to look a form up by.
    spec: swap(placement.spec),
  });
}

function swapRegistration(registration: Registration, swap: Swap): Registration {
  const { version, service } = registration;
  return copy(registration, {
    version: swap(version),
    service: copy(service, { address: swap(service.address, internText), port: swap(service.port) }),
  });
}

function swapSighting(sighting: Sighting, swap: Swap): Sighting {
  return copy(sighting, {
    interfaces: swapInterfaces(sighting.interfaces, swap),
    tasks: sighting.tasks.map((task) =>
      copy(task, {
        startedUs: swap(task.startedUs),
        driverIp: swap(task.driverIp),
        interfaces: swapInterfaces(task.interfaces, swap),
      }),
    ),
  });
}

function swapInterfaces(interfaces: Sighting["interfaces"], swap: Swap): Sighting["interfaces"] {
  return (
    interfaces?.map((link) =>
      copy(link, {
        addresses: link.addresses.map((ip) => swap(ip)),
        ...(link.masqueraded !== undefined && { masqueraded: swap(link.masqueraded, intern) }),
      }),
    ) ?? null
  );
}
