import { MultiMap } from "../../util/multimap.ts";
import type { WorkloadNamespace } from "../namespaces.ts";
import { type Newcomer, rulesForNewcomer } from "./newcomer.ts";
import { among, peerSets } from "./peer-sets.ts";
import { heldBack, type Reservation } from "./reuse.ts";
import type { Rules } from "./saved-rules.ts";
import type { PeerSets } from "./tables/builder.ts";
import type { Guarded } from "./tables/guards.ts";
import type { WorkloadRules } from "./tables/workload.ts";

// Puts the service's rules together with what is on the node now, which is ahead of them. Nothing here does I/O.

export interface Situation {
  rules: Rules;
  namespaces: WorkloadNamespace[];
  reservations: Reservation[];
  /** The node's own addresses. */
  node: string[];
  identify(allocationId: string): Newcomer | null;
}

export interface Plan {
  workloads: { namespace: WorkloadNamespace; rules: Omit<WorkloadRules, "node"> }[];
  peers: PeerSets;
  /** Those that the service names, and then every local allocation whose ingress is governed. */
  receivers: Guarded[];
  /** A guard judges only senders on this node, so its sets need hold no others. */
  senders: PeerSets;
}

export function addressesOf({ interfaces }: WorkloadNamespace): string[] {
  return interfaces.flatMap(({ addresses }) => addresses);
}

export function plan({ rules, namespaces, reservations, node, identify }: Situation): Plan {
  const listed = new Map(rules.allocations.map((allocation) => [allocation.id, allocation]));
  const holders = new MultiMap<string>();
  const receivers: Guarded[] = [...rules.guards];

  const workloads = namespaces.map((namespace) => {
    const id = namespace.allocationId;
    const addresses = addressesOf(namespace);
    for (const ip of addresses) holders.add(ip, id);
    const { ingress, egress, mapped } = listed.get(id) ?? rulesForNewcomer(identify(id), rules.selectors);
    // Whatever a workload puts on its interfaces, its rules must not come to govern the node.
    const guarded = addresses.filter((ip) => !node.includes(ip));
    // Only a container's own network has a proxy on the node. A group's ports are guarded after DNAT, by its addresses,
    // so that merely naming a static port does not close it on the node.
    const proxied = namespace.task === null ? [] : mapped;
    if (ingress !== null) receivers.push({ allocation: id, addresses: guarded, mapped: proxied, ingress });
    const settled = listed.has(id) && addresses.length > 0;
    return { namespace, rules: { ingress, egress, heldBack: heldBack(reservations, id, settled ? addresses : null) } };
  });

  // Where a probe cannot see a namespace just now, its table still stands, and so must its guard.
  for (const { id, addresses, mapped, ingress } of rules.allocations) {
    const unseen = addresses.filter((ip) => !holders.has(ip) && !node.includes(ip));
    if (ingress !== null && unseen.length > 0) receivers.push({ allocation: id, addresses: unseen, mapped, ingress });
  }

  // On this node an address loses its rights as soon as its owner lets go of it, before anyone else can have it.
  const vacated = rules.allocations.flatMap(({ id, addresses }) =>
    addresses.filter((ip) => ![...holders.get(ip)].includes(id)),
  );
  const peers = peerSets(rules, vacated);
  return { workloads, peers, receivers, senders: among([...holders.keys()], peers) };
}
