import { type Cidr, inAnyCidr } from "../../../model/ip.ts";
import { type Chain, closingRule, type Direction } from "../../../protocol/chain.ts";
import { type Ports, resolvePorts } from "../../../protocol/ports.ts";
import type { LocalAllocation } from "../../../protocol/set-schemas.ts";
import { type DeclaredPort, nodeOfEndpoints } from "../../../protocol/sets.ts";
import { MultiMap } from "../../../util/multimap.ts";
import type { WorkloadNamespace } from "../../namespaces.ts";
import { closedDirections, type Newcomer } from "../gate/newcomer.ts";
import type { HostGroup, HostSituation } from "../host/host-network.ts";
import { type AllowedPeers, grantsIn, keptFrom, mistaking, reservedAgainst } from "../rules/reuse.ts";
import { classesDenying, ipsOf, type Rules } from "../rules/rules.ts";
import type { Unconfirmed } from "../rules/unconfirmed.ts";
import { CLOSED, type Filter } from "../tables/builder.ts";
import type { Guards } from "../tables/guards.ts";
import type { HostTasks } from "../tables/host-tasks.ts";
import { NOBODY } from "../tables/marks.ts";
import type { WorkloadRules } from "../tables/workload.ts";
import { egressFilter } from "./egress-filter.ts";
import { type GuardContext, type LocalReceiver, planGuards } from "./guard-plan.ts";
import { ingressFilter, type Receiver, strangersFilter } from "./ingress-filter.ts";
import type { Memo } from "./memo.ts";

// Puts the service's rules together with what is on the node now, which is ahead of them. Nothing here does I/O.

export interface Situation {
  rules: Rules;
  unconfirmed: Unconfirmed;
  ownTag: string | undefined;
  namespaces: WorkloadNamespace[];
  host: HostSituation;
  /** The node's own addresses. */
  node: string[];
  /** The ranges of its containers' bridges. */
  bridges: Cidr[];
  identify(allocationId: string): Newcomer | null;
  memo: Memo;
}

/** What the kernel should hold. */
export interface KernelPlan {
  workloads: { namespace: WorkloadNamespace; rules: Omit<WorkloadRules, "node">; reusesAddress: boolean }[];
  guards: Guards | null;
  /** The addresses on this node that the guards are for. */
  guarded: Set<string>;
}

/** One allocation's rules, wherever its tasks are. */
interface Subject {
  receiver: Receiver | null;
  egress: Filter | null;
  declared: DeclaredPort[];
}

const CLOSED_CHAIN: Chain = { direction: "ingress", rules: [closingRule("", "enforce")] };

export function addressesOf({ interfaces }: WorkloadNamespace): string[] {
  return interfaces.flatMap(({ addresses }) => addresses);
}

export function plan(situation: Situation): KernelPlan {
  return new Planner(situation).plan();
}

class Planner {
  readonly #situation: Situation;
  readonly #context: GuardContext;
  readonly #listed: Map<string, LocalAllocation>;
  /** The allocations that hold each address, and the addresses of each. */
  readonly #holders = new MultiMap<string>();
  readonly #held = new MultiMap<string>();
  readonly #grants: AllowedPeers[];
  /**
   * The same, without addresses on a bridge, whose next holder the hold keeps waiting. Nomad makes the namespaces of all
   * that it has been given, and then wires one at a time. With those addresses, each start would rewrite all their tables.
   */
  readonly #grantsOffBridges: AllowedPeers[];
  /** The peers to which each address is granted. */
  readonly #reserved = new MultiMap<string>();
  readonly #receivers: LocalReceiver[] = [];
  /** On the node's network: whoever listens on a port, or else the first allocation that declares it. */
  readonly #portOwners: Map<number, string>;

  constructor(situation: Situation) {
    const { rules, unconfirmed, ownTag, namespaces, host, node, memo } = situation;
    this.#situation = situation;
    this.#portOwners = new Map(host.listeners);
    this.#listed = new Map(rules.allocations.map((allocation) => [allocation.id, allocation]));
    for (const namespace of namespaces) {
      for (const ip of addressesOf(namespace)) {
        this.#holders.add(ip, namespace.allocationId);
        // Whatever a workload puts on its interfaces, its rules must not come to govern the node.
        if (!node.includes(ip)) this.#held.add(namespace.allocationId, ip);
      }
    }
    const holds = (id: string, ip: string): boolean => [...this.#holders.get(ip)].includes(id);
    const vacated = new Set(rules.allocations.flatMap((each) => ipsOf(each).filter((ip) => !holds(each.id, ip))));
    const numbers = new Map(host.groups.map(({ allocationId, number }) => [allocationId, number]));
    this.#context = { rules, unconfirmed, ownTag, node, vacated, numbers, holds, memo };
    this.#grants = grantsIn(rules, unconfirmed);
    const held = rules.governed.length > 0 ? situation.bridges : [];
    this.#grantsOffBridges = this.#grants.map((grant) => ({
      ...grant,
      peers: grant.peers.flatMap((peer) => {
        const rest = { ...peer, nodeScoped: peer.nodeScoped.filter((ip) => !inAnyCidr(ip, held)) };
        return ipsOf(rest).length > 0 ? rest : [];
      }),
    }));
    for (const peer of new Set(this.#grants.flatMap(({ peers }) => peers))) {
      for (const ip of ipsOf(peer)) this.#reserved.add(ip, peer.id);
    }
  }

  plan(): KernelPlan {
    const { rules, namespaces, host, node, memo } = this.#situation;
    const workloads = namespaces.map((namespace) => this.#workload(namespace));
    const allocations = host.groups.map((group) => this.#hostTasks(group));
    for (const allocation of rules.allocations) {
      // Where a probe cannot see a namespace just now, its table still stands, and so must its guard. A task on the
      // node's network with no cgroup has only its declared ports.
      const addresses = ipsOf(allocation).filter((ip) => !this.#holders.has(ip) && !node.includes(ip));
      const hasOnlyPorts = allocation.onHost && !this.#context.numbers.has(allocation.id);
      const { receiver, declared } = addresses.length > 0 || hasOnlyPorts ? this.#subject(allocation.id) : {};
      if (receiver && declared) this.#receivers.push({ receiver, addresses, declared, proxied: declared });
    }
    const guards = planGuards(this.#receivers, this.#context);
    memo.endPass();
    const isEnforced = rules.governed.length > 0;
    const judgesTasks =
      isEnforced || guards.chains.size > 0 || allocations.some(({ ingress, egress }) => ingress ?? egress);
    const parent = isEnforced ? host.parent : null;
    const hostNetwork = judgesTasks && (allocations.length > 0 || parent !== null) ? { allocations, parent } : null;
    return {
      workloads,
      guards: guards.chains.size > 0 || hostNetwork !== null ? { ...guards, hostNetwork } : null,
      guarded: new Set(this.#receivers.flatMap(({ addresses }) => addresses)),
    };
  }

  #workload(namespace: WorkloadNamespace): KernelPlan["workloads"][number] {
    const { rules, unconfirmed, ownTag, node } = this.#situation;
    const id = namespace.allocationId;
    const addresses = addressesOf(namespace);
    const allocation = this.#listed.get(id);
    const { receiver, egress, declared } = this.#subject(id);
    if (receiver !== null) {
      // Only a container's own network has a proxy on the node. A group's ports are guarded after DNAT, by its addresses,
      // so that merely naming a static port does not close it on the node.
      const proxied = namespace.task === null ? [] : declared;
      this.#receivers.push({ receiver, addresses: addresses.filter((ip) => !node.includes(ip)), declared, proxied });
    }
    const reusesAddress = addresses.some((ip) => [...this.#reserved.get(ip)].some((owner) => owner !== id));
    const denying = allocation === undefined ? [] : classesDenying(allocation, rules);
    const behind = new Set(unconfirmed.bars.flatMap((bar) => (bar.allocation === id ? bar.nodes : [])));
    const barred = (behind.size === 0 ? [] : denying).map(({ chain, members }) => ({
      chain,
      members: members.filter((text) => behind.has(nodeOfEndpoints(text))),
    }));
    // Until the feed has it with an address, its network may still be given any address.
    const isWired = allocation !== undefined && addresses.length > 0;
    const reserved = isWired ? [] : reservedAgainst(id, this.#grantsOffBridges).filter((ip) => !addresses.includes(ip));
    // Nobody can deny an address of which nobody has heard.
    const unheard = allocation && denying.length > 0 ? addresses.filter((ip) => !ipsOf(allocation).includes(ip)) : [];
    return {
      namespace,
      reusesAddress,
      rules: {
        ingress: receiver && ingressFilter(receiver, portsOf(receiver, declared), "own", this.#context),
        egress,
        heldBack: [...reserved, ...unheard],
        keptFrom: keptFrom(
          [...(reusesAddress ? mistaking({ id, addresses }, this.#grants) : []), ...barred],
          rules,
          ownTag,
        ),
        innerLinks: namespace.innerLinks ?? [],
        ownSourcesOnly: rules.governed.length > 0 && addresses.some((ip) => ip.includes(":")),
      },
    };
  }

  #hostTasks({ allocationId, number, cgroups }: HostGroup): HostTasks {
    const { receiver = null, egress = null, declared = [] } = number === NOBODY ? {} : this.#subject(allocationId);
    const owners = this.#portOwners;
    for (const { port } of declared) if (!owners.has(port)) owners.set(port, allocationId);
    return {
      number,
      ports: [...owners].flatMap(([port, owner]) => (owner === allocationId ? port : [])).sort((a, b) => a - b),
      cgroups: cgroups.map(({ level, inode, handle }) => ({ level, inode, handle })),
      ingress: receiver && ingressFilter(receiver, portsOf(receiver, declared), "node", this.#context),
      strangers: receiver && strangersFilter(receiver.chain, portsOf(receiver, declared), this.#context),
      egress,
    };
  }

  #subject(id: string): Subject {
    const { rules, unconfirmed, identify } = this.#situation;
    const allocation = this.#listed.get(id);
    const newcomer = allocation === undefined ? identify(id) : null;
    const closed: Direction[] =
      allocation === undefined
        ? closedDirections(newcomer, rules.governed)
        : unconfirmed.bars.flatMap((bar) => (bar.allocation === id && !bar.answered ? bar.direction : []));
    const addresses = [...this.#held.get(id)];
    const tags = (...meanwhile: string[]): Set<string> =>
      new Set(
        unconfirmed.admissions.flatMap((each) =>
          each.receiver === id && meanwhile.includes(each.meanwhile) ? each.nodes : [],
        ),
      );
    const chain = closed.includes("ingress") ? CLOSED_CHAIN : rules.chain(allocation?.ingress ?? null);
    const egress = rules.chain(allocation?.egress ?? null);
    return {
      receiver: chain && {
        id,
        chain,
        addresses,
        unadmitted: tags("distrusts", "refuses"),
        distrusted: tags("distrusts"),
      },
      egress: closed.includes("egress")
        ? CLOSED
        : egress && allocation
          ? egressFilter(allocation, addresses, egress, this.#context)
          : null,
      declared: (allocation ?? newcomer)?.ports ?? [],
    };
  }
}

function portsOf({ chain }: Receiver, declared: DeclaredPort[]): Ports[] {
  return chain.rules.map(({ ports }) => resolvePorts(ports, declared));
}
