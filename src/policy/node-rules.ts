import { type Allocation, compareText } from "../model/record.ts";
import type { Filter, Governed, Guard, LocalAllocation, MappedPort, NodeRules, Rule } from "../protocol/node-rules.ts";
import { MultiMap } from "../util/multimap.ts";
import type { Cluster } from "./cluster.ts";
import type { Enforcers } from "./enforcers.ts";
import { type Barrier, barrierOf, hasRights, sourcesOf } from "./meaning.ts";
import { DIRECTIONS, type Policy, type PolicyPort } from "./policy.ts";
import { covers, describePort, resolvePorts } from "./ports.ts";
import { inRange } from "./ranges.ts";
import { ipsOf, isMasqueraded, type Member, type Selected } from "./selected.ts";

type Endpoint = NonNullable<NodeRules["endpointSets"][string]>[number];

/** One node's rules. A set that many nodes share is the same array in each, until its members change. */
export interface Plan extends Pick<NodeRules, "allocations" | "guards"> {
  sets: Map<string, readonly string[]>;
  endpointSets: Map<string, readonly Endpoint[]>;
  /** The policies that it was made from. */
  policies: Set<Policy>;
  /** The nodes that a receiver here will admit once they have reported their guard for it. */
  awaited: Set<string>;
}

export function planFor(cluster: Cluster, nodeId: string): Plan {
  return new Planner(cluster, nodeId).plan;
}

/** Whom the enforced policies govern, in an order that does not depend on how they came. */
export function governedBy(policies: Iterable<Policy>): Governed[] {
  const governed = new Map<string, Governed>();
  for (const { namespace, select, mode, ingress, egress } of policies) {
    const entry = { ...select, namespace, ingress: ingress !== null, egress: egress !== null };
    if (mode === "enforce") governed.set(JSON.stringify(entry), entry);
  }
  return [...governed].sort(([a], [b]) => compareText(a, b)).map(([, entry]) => entry);
}

/**
 * A sender with a node-scoped address appears to other nodes as its own node, so both ends take part. The sender's node
 * gets a guard for the receiver, and reports it. Only then does the receiver admit that node. The guard stays for as
 * long as the receiver is governed, so that the sender's neighbours get in at no moment, whichever end is slower.
 */
class Planner {
  readonly plan: Plan = {
    allocations: [],
    guards: [],
    sets: new Map(),
    endpointSets: new Map(),
    policies: new Set(),
    awaited: new Set(),
  };
  readonly #cluster: Cluster;
  readonly #nodeId: string;
  readonly #members: Member[];
  /** This node's allocations that have rights, by the ID of each selector that matches them. */
  readonly #localPeers = new MultiMap<Allocation>();

  constructor(cluster: Cluster, nodeId: string) {
    this.#cluster = cluster;
    this.#nodeId = nodeId;
    this.#members = cluster.onNode(nodeId).sort((a, b) => compareText(a.record.id, b.record.id));
    for (const { record, matches } of this.#members) {
      if (hasRights(record, cluster.enforcers)) for (const { id } of matches) this.#localPeers.add(id, record);
    }
    this.plan.allocations = this.#members.map((member) => this.#allocation(member));
    this.plan.guards = this.#receiversToGuard().flatMap((receiver) => this.#guard(receiver) ?? []);
  }

  #allocation({ record, matches }: Member): LocalAllocation {
    const governing = this.#cluster.governing(record.id);
    for (const policy of governing) this.plan.policies.add(policy);
    const [ingress, egress] = [barrierOf(governing, "ingress"), barrierOf(governing, "egress")];
    return {
      id: record.id,
      addresses: ipsOf(record),
      mapped: this.#mapped(record),
      peer: matches.some(({ usedBy }) =>
        DIRECTIONS.some((direction) => [...usedBy[direction]].some(({ mode }) => mode === "enforce")),
      ),
      ingress: ingress && this.#ingress(record, ingress),
      egress: egress && this.#egress(egress),
    };
  }

  #ingress(receiver: Allocation, { mode, rules }: Barrier): Filter {
    const key = this.#guardKey(receiver, mode);
    const translated = rules.flatMap(({ policy: { maxStaleMs }, rule }): Rule[] => {
      const ports = resolvePorts(rule.ports, receiver.ports);
      if (ports?.length === 0) return [];
      const sets = rule.selectors.flatMap((selector) => {
        const peers = this.#cluster.selected(selector);
        const nodes = this.#set(`${peers.id} for ${receiver.id}`, () => this.#admitted(peers, receiver, key));
        return [...this.#addressSets(peers), ...nodes];
      });
      return [...sets.map((set) => ({ set, ports, maxStaleMs })), ...rule.ranges.map((range) => ({ ...range, ports }))];
    });
    return { mode, rules: translated };
  }

  /** The addresses of the other nodes that have masqueraded peers, and a guard that keeps their neighbours out. */
  #admitted(peers: Selected, receiver: Allocation, guardKey: string): string[] {
    const { enforcers } = this.#cluster;
    const addresses = nodesOfMasqueradedPeers(peers, enforcers).flatMap((nodeId) => {
      if (nodeId === this.#nodeId) return [];
      if (enforcers.hasGuard(nodeId, guardKey)) return enforcers.addressesOf(nodeId);
      if (enforcers.obstacle(receiver) === null) this.plan.awaited.add(nodeId);
      return [];
    });
    return addresses.sort(compareText);
  }

  #egress({ mode, rules }: Barrier): Filter {
    const translated = rules.flatMap(({ policy: { maxStaleMs }, rule }): Rule[] => {
      // A label's number differs from one receiver to the next, so labels are in the endpoint sets alone.
      const ports = resolvePorts(rule.ports, []);
      const peers = rule.selectors.map((selector) => this.#cluster.selected(selector));
      const endpointSets = peers.flatMap((each) => this.#endpointSets(each, rule.ports));
      const byEndpoint = endpointSets.map((endpointSet) => ({ endpointSet, maxStaleMs }));
      if (ports?.length === 0) return byEndpoint;
      const byAddress = peers.flatMap((each) => this.#addressSets(each)).map((set) => ({ set, ports, maxStaleMs }));
      return [...byAddress, ...byEndpoint, ...rule.ranges.map((range) => ({ ...range, ports }))];
    });
    return { mode, rules: translated };
  }

  /** The peers' cluster-scoped addresses, and the node-scoped ones of those on this node. */
  #addressSets(peers: Selected): string[] {
    return [
      ...this.#set(peers.id, () => clusterAddresses(peers, this.#cluster.enforcers)),
      ...this.#set(`${peers.id} here`, () => this.#here(peers).flatMap((record) => ipsOf(record, "node"))),
    ];
  }

  #endpointSets(peers: Selected, ports: PolicyPort[] | null): string[] {
    const id = `${peers.id} ${this.#cluster.digest(ports?.map(describePort).join() ?? "")}`;
    const here = (): Endpoint[] => this.#here(peers).flatMap((record) => labelledEndpoints(record, ports, "node"));
    return [
      ...named(this.plan.endpointSets, id, () => clusterEndpoints(peers, this.#cluster.enforcers, id, ports)),
      ...named(this.plan.endpointSets, `${id} here`, here),
    ];
  }

  /** Those that a masqueraded sender here may reach, and those that this node guards already. */
  #receiversToGuard(): Allocation[] {
    const cluster = this.#cluster;
    const senders = this.#members.filter(({ record }) => isMasqueraded(record) && hasRights(record, cluster.enforcers));
    const policies = new Set(senders.flatMap(({ matches }) => matches.flatMap(({ usedBy }) => [...usedBy.ingress])));
    const receivers = new Set([...policies].flatMap(({ select }) => cluster.selected(select).records));
    for (const record of receivers) if (cluster.enforcers.obstacle(record) !== null) receivers.delete(record);
    for (const id of cluster.enforcers.receiversOf(this.#nodeId)) {
      const record = cluster.member(id)?.record;
      // A receiver whose agent has fallen silent still admits this node.
      if (record !== undefined && cluster.enforcers.get(record.node.id)?.state !== "off") receivers.add(record);
    }
    return [...receivers].filter(({ node }) => node.id !== this.#nodeId).sort((a, b) => compareText(a.id, b.id));
  }

  #guard(receiver: Allocation): Guard | null {
    const barrier = barrierOf(this.#cluster.governing(receiver.id), "ingress");
    if (barrier === null) return null;
    for (const policy of barrier.policies) this.plan.policies.add(policy);
    const rules = barrier.rules.flatMap(({ policy: { maxStaleMs }, rule }): Rule[] => {
      const ports = resolvePorts(rule.ports, receiver.ports);
      if (ports?.length === 0) return [];
      const sets = rule.selectors.flatMap((selector) => {
        const peers = this.#cluster.selected(selector);
        return this.#set(`${peers.id} senders`, () => this.#here(peers).flatMap((record) => ipsOf(record)));
      });
      // A range that holds this node's address allows all who are behind it.
      const node = this.#members[0]?.record.node;
      const families = ([4, 6] as const).filter((family) => {
        const sources = node && rule.ranges.length > 0 ? sourcesOf(node, family, this.#cluster.enforcers) : [];
        return sources.length > 0 && sources.every((ip) => rule.ranges.some((range) => inRange(ip, range)));
      });
      return [
        ...sets.map((set) => ({ set, ports, maxStaleMs })),
        ...families.map((family) => ({ cidr: family === 4 ? "0.0.0.0/0" : "::/0", except: [], ports })),
      ];
    });
    return {
      key: this.#guardKey(receiver, barrier.mode),
      allocation: receiver.id,
      addresses: ipsOf(receiver, "cluster"),
      mapped: this.#mapped(receiver),
      ingress: { mode: barrier.mode, rules },
    };
  }

  /** A guard that was made before the receiver had an address, or that only audits, must not be taken for the new one. */
  #guardKey(receiver: Allocation, mode: Barrier["mode"]): string {
    return [receiver.id, mode, ...ipsOf(receiver, "cluster")].join(" ");
  }

  /** By default Nomad maps a port on all of a node's addresses, unless another allocation has that number on one. */
  #mapped({ node, ports }: Allocation): MappedPort[] {
    if (ports.length === 0) return [];
    const others = this.#cluster.enforcers.addressesOf(node.id);
    return ports.flatMap(({ hostIp, hostPort, port }) => {
      const own = hostIp ?? node.address;
      const isTaken = (ip: string): boolean =>
        this.#cluster
          .onNode(node.id)
          .some(({ record }) => record.ports.some((its) => its.hostPort === hostPort && its.hostIp === ip));
      const ips = [...(own === null ? [] : [own]), ...others.filter((ip) => ip !== own && !isTaken(ip))];
      return ips.map((ip) => ({ ip, hostPort, port }));
    });
  }

  #here(peers: Selected): Allocation[] {
    return [...this.#localPeers.get(peers.id)];
  }

  #set(id: string, make: () => readonly string[]): string[] {
    return named(this.plan.sets, id, make);
  }
}

/** Adds a set to a plan, and gives its name. An empty one needs no rule, so it has none. */
function named<T>(sets: Map<string, readonly T[]>, id: string, make: () => readonly T[]): string[] {
  const members = sets.get(id) ?? make();
  if (members.length === 0) return [];
  sets.set(id, members);
  return [id];
}

function clusterAddresses(peers: Selected, enforcers: Enforcers): readonly string[] {
  return peers.gathered("addresses", (record) => (hasRights(record, enforcers) ? ipsOf(record, "cluster") : []));
}

/** Unlike `Selected.masqueradingNodes`, this counts only the peers that have rights. */
function nodesOfMasqueradedPeers(peers: Selected, enforcers: Enforcers): string[] {
  const nodeOf = (record: Allocation): string[] =>
    isMasqueraded(record) && hasRights(record, enforcers) ? [record.node.id] : [];
  return peers.derived("nodes", () => [...new Set(peers.gathered("nodes", nodeOf))]);
}

/** Where the allowed ports of the peers answer to any node. `key` stands for `ports`. */
function clusterEndpoints(
  peers: Selected,
  enforcers: Enforcers,
  key: string,
  ports: PolicyPort[] | null,
): readonly Endpoint[] {
  return peers.gathered(key, (record) =>
    hasRights(record, enforcers)
      ? [...mappedEndpoints(record, ports), ...labelledEndpoints(record, ports, "cluster")]
      : [],
  );
}

/** Where the allowed ports of a receiver answer on its node. */
function mappedEndpoints(receiver: Allocation, allowed: PolicyPort[] | null): Endpoint[] {
  const ports = resolvePorts(allowed, receiver.ports);
  return receiver.ports.flatMap(({ hostIp, hostPort, port }) => {
    const ip = hostIp ?? receiver.node.address;
    const protocols = (["tcp", "udp"] as const).filter((protocol) => covers(ports, { protocol, port }));
    return ip === null ? [] : protocols.map((protocol): Endpoint => [ip, protocol, hostPort]);
  });
}

/** Where the ports that a rule names by label answer on the receiver's own addresses. */
function labelledEndpoints(receiver: Allocation, allowed: PolicyPort[] | null, scope: "node" | "cluster"): Endpoint[] {
  return (allowed ?? []).flatMap((entry) => {
    if (!("label" in entry)) return [];
    const ports = receiver.ports.filter(({ label }) => label === entry.label);
    return ports.flatMap(({ port }) => ipsOf(receiver, scope).map((ip): Endpoint => [ip, entry.protocol, port]));
  });
}
