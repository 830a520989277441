import type { Chain, Direction } from "../../protocol/chain.ts";
import type { LocalAllocation } from "../../protocol/set-schemas.ts";
import { MultiMap } from "../../util/multimap.ts";
import type { WorkloadNamespace } from "../namespaces.ts";
import { egressFilter, ingressFilter } from "./filters.ts";
import { type LocalReceiver, planGuards } from "./guard-plan.ts";
import type { Memo } from "./memo.ts";
import { closedDirections, type Newcomer } from "./newcomer.ts";
import { grantsIn, keptFrom, reservedAgainst } from "./reuse.ts";
import type { Rules } from "./rules.ts";
import { CLOSED } from "./tables/builder.ts";
import type { Guards } from "./tables/guards.ts";
import type { WorkloadRules } from "./tables/workload.ts";
import type { Unconfirmed } from "./unconfirmed.ts";

// Puts the service's rules together with what is on the node now, which is ahead of them. Nothing here does I/O.

export interface Situation {
  rules: Rules;
  unconfirmed: Unconfirmed;
  ownTag: string | undefined;
  namespaces: WorkloadNamespace[];
  /** The node's own addresses. */
  node: string[];
  identify(allocationId: string): Newcomer | null;
  memo: Memo;
}

/** What the kernel should hold. */
export interface Plan {
  workloads: { namespace: WorkloadNamespace; rules: Omit<WorkloadRules, "node">; reusesAddress: boolean }[];
  guards: Guards | null;
  /** The addresses on this node that the guards are for. */
  guarded: Set<string>;
}

const CLOSED_CHAIN: Chain = { direction: "ingress", mode: "enforce", rules: [] };

export function addressesOf({ interfaces }: WorkloadNamespace): string[] {
  return interfaces.flatMap(({ addresses }) => addresses);
}

export function plan({ rules, unconfirmed, ownTag, namespaces, node, identify, memo }: Situation): Plan {
  const listed = new Map(rules.allocations.map((allocation) => [allocation.id, allocation]));
  const holders = new MultiMap<string>();
  for (const namespace of namespaces) for (const ip of addressesOf(namespace)) holders.add(ip, namespace.allocationId);
  const holds = (id: string, ip: string): boolean => [...holders.get(ip)].includes(id);
  const vacated = new Set(rules.allocations.flatMap((each) => ipsOf(each).filter((ip) => !holds(each.id, ip))));
  const context = { rules, ownTag, vacated, memo };
  const unadmitted = new MultiMap<string>();
  for (const { receiver, nodes } of unconfirmed.admissions) for (const tag of nodes) unadmitted.add(receiver, tag);
  const grants = grantsIn(rules, unconfirmed);
  const reserved = new MultiMap<string>();
  for (const peer of new Set(grants.flatMap(({ peers }) => peers)))
    for (const ip of ipsOf(peer)) reserved.add(ip, peer.id);
  const receivers: LocalReceiver[] = [];

  const workloads = namespaces.map((namespace) => {
    const id = namespace.allocationId;
    const addresses = addressesOf(namespace);
    const allocation = listed.get(id);
    const newcomer = allocation === undefined ? identify(id) : null;
    const closed = allocation === undefined ? closedDirections(newcomer, rules.governed) : [];
    const chainOf = (direction: Direction): Chain | null =>
      closed.includes(direction) ? CLOSED_CHAIN : rules.chain(allocation?.[direction] ?? null);
    const [ingress, egress] = [chainOf("ingress"), chainOf("egress")];

    if (ingress !== null) {
      const declared = (allocation ?? newcomer)?.ports ?? [];
      // Only a container's own network has a proxy on the node. A group's ports are guarded after DNAT, by its addresses,
      // so that merely naming a static port does not close it on the node.
      const proxied = namespace.task === null ? [] : declared;
      // Whatever a workload puts on its interfaces, its rules must not come to govern the node.
      receivers.push({ chain: ingress, addresses: addresses.filter((ip) => !node.includes(ip)), declared, proxied });
    }
    const reusesAddress = addresses.some((ip) => [...reserved.get(ip)].some((owner) => owner !== id));
    // Until the feed has it with an address, its network may still be given any address.
    const settled = allocation !== undefined && addresses.length > 0;
    return {
      namespace,
      reusesAddress,
      rules: {
        ingress:
          ingress && (allocation ? ingressFilter(allocation, ingress, new Set(unadmitted.get(id)), context) : CLOSED),
        egress: egress && (allocation ? egressFilter(egress, context) : CLOSED),
        heldBack: settled ? [] : reservedAgainst(id, grants).filter((ip) => !addresses.includes(ip)),
        keptFrom: keptFrom(
          { id, addresses: reusesAddress ? addresses : [] },
          reusesAddress ? grants : [],
          rules,
          ownTag,
        ),
      },
    };
  });

  // Where a probe cannot see a namespace just now, its table still stands, and so must its guard.
  for (const allocation of rules.allocations) {
    const chain = rules.chain(allocation.ingress);
    const addresses = ipsOf(allocation).filter((ip) => !holders.has(ip) && !node.includes(ip));
    const { ports } = allocation;
    if (chain !== null && addresses.length > 0) receivers.push({ chain, addresses, declared: ports, proxied: ports });
  }
  const guards = planGuards(receivers, { rules, leftovers: unconfirmed.leftovers, ownTag, holds, memo });
  memo.endPass();
  return { workloads, guards, guarded: new Set(receivers.flatMap(({ addresses }) => addresses)) };
}

export function ipsOf({ clusterScoped, nodeScoped }: LocalAllocation): string[] {
  return [...clusterScoped, ...nodeScoped];
}
