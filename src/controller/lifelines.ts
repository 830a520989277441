import { createSocket } from "node:dgram";
import { lookup } from "node:dns/promises";
import { once } from "node:events";
import { canonicalIp, isLoopback } from "../model/ip.ts";
import { groupName } from "../policy/answers.ts";
import type { Mistake, Policy } from "../policy/policy.ts";
import { type Remote, Rulebook } from "../policy/rulebook.ts";
import { type ChainRule, DIRECTIONS, type Direction, type Mode } from "../protocol/chain.ts";
import { type Host, hasRules, type Identity, ipsOf, type Member, nameOf } from "./member.ts";
import { declaredPorts } from "./member-facts.ts";
import type { PolicyIndex } from "./policy-index.ts";
import type { Steps } from "./shared-set.ts";
import { type Connection, type End, type Way, waysOf } from "./ways.ts";

// The connections that the service itself depends on. A policy that cut one of them could not be taken back, since the
// change that mends it would never reach the nodes.

/** How this replica runs. */
export interface Footing {
  /** Its own, if it is a Nomad task. The other allocations of that group are the other replicas. */
  allocationId: string | undefined;
  port: number;
  upstreams: { name: "Nomad" | "Redis"; host: string; port: number }[];
  /** With `--agent-url`, the port on which the agents are asked. */
  agentPort: number | null;
}

/** An upstream's address, and the one from which this replica reaches it. */
export interface Route {
  name: string;
  ip: string;
  port: number;
  localIp: string;
}

interface Lifeline extends Connection {
  /** Whom the service needs at the other end. */
  name: string;
}

/** A name that does not resolve, or an address with no route, is no connection that a policy could cut. */
export async function routesOf({ upstreams }: Footing): Promise<Route[]> {
  const routes = upstreams.map(async ({ name, host, port }) => {
    const found = await lookup(host.replace(/^\[|\]$/g, ""), { all: true }).catch(() => []);
    return Promise.all(
      found.map(async ({ address, family }): Promise<Route[]> => {
        // Connecting a UDP socket sends nothing. It has the kernel choose the source address.
        const socket = createSocket(family === 4 ? "udp4" : "udp6");
        socket.connect(port, address);
        const local = await once(socket, "connect").then(
          () => socket.address().address,
          () => "",
        );
        socket.close();
        const [ip, localIp] = [canonicalIp(address), canonicalIp(local)];
        return ip === null || localIp === null ? [] : [{ name, ip, port, localIp }];
      }),
    );
  });
  return (await Promise.all(routes)).flat(2);
}

export class Lifelines {
  readonly #index: PolicyIndex;
  readonly #key: string;
  readonly #policiesAfter: (member: Member) => Policy[];
  readonly #books = new Map<string, [before: Rulebook, after: Rulebook]>();

  /** `key` is the policy that changes. `policiesAfter` gives those that would then govern an allocation. */
  constructor(index: PolicyIndex, key: string, policiesAfter: (member: Member) => Policy[]) {
    this.#index = index;
    this.#key = key;
    this.#policiesAfter = policiesAfter;
  }

  /** What the change would cut, that passes now. With `audit`, if every rule were enforced. */
  *cut(footing: Footing, routes: Route[], mode: Mode): Steps<Mistake[]> {
    const cuts = new Map<string, Mistake>();
    for (const lifeline of this.#all(footing, routes)) {
      for (const way of waysOf(lifeline, this.#index)) {
        for (const direction of DIRECTIONS) {
          const subject = (direction === "ingress" ? lifeline.to : lifeline.from).member;
          const rule = subject && this.#newlyDenying(subject, direction, lifeline, way, mode);
          if (!subject || !rule || cuts.has(lifeline.name)) continue;
          const [line, by] = rule.policy === this.#key ? [rule.line, ""] : [null, `, by a rule of ${rule.policy}`];
          const what = `the ${direction} of ${groupName(subject.record)} on port ${lifeline.destination.port}${by}`;
          const message = `this would cut the service off from ${lifeline.name}: it denies ${what}`;
          cuts.set(lifeline.name, { line, message });
        }
      }
      yield;
    }
    return [...cuts.values()];
  }

  /** The groups at the ends of those connections. */
  *ends(footing: Footing, routes: Route[]): Steps<Set<Identity>> {
    const ends = new Set<Identity>();
    for (const { from, to } of this.#all(footing, routes)) {
      for (const { member } of [from, to]) if (member !== null) ends.add(member.identity);
      yield;
    }
    return ends;
  }

  *#all({ allocationId, port, agentPort }: Footing, routes: Route[]): Generator<Lifeline> {
    const own = this.#index.member(allocationId ?? "");
    const replicas = [...(own?.identity.members ?? [])].map((member) => ({ member, ip: null }));
    for (const { name, ip, port, localIp } of routes) {
      const senders: End[] = own === undefined ? [{ member: null, ip: localIp }] : replicas;
      for (const from of senders) yield { name, from, ...this.#receiverAt(ip, port, from) };
    }
    const label = own?.record.ports.find((each) => each.port === port)?.label;
    for (const host of [...this.#index.hosts.all].filter(hasRules)) {
      // An agent counts as its node, also when it runs as a job.
      const ip = host.listed?.address ?? host.addresses[0];
      if (ip === undefined) continue;
      for (const replica of replicas) {
        const listening = replica.member.record.ports.find((each) => each.label === label)?.port ?? port;
        const destination = { protocol: "tcp", port: listening } as const;
        yield { name: "its agents", from: { member: null, ip }, to: replica, destination };
        if (agentPort === null) continue;
        // Without cgroups, the port that its job declares is governed like any other.
        const agent = host.enforcer?.hostNetwork?.cgroups
          ? { to: { member: null, ip }, destination: { ...destination, port: agentPort } }
          : this.#receiverAt(ip, agentPort, replica);
        yield { name: "its agents", from: replica, ...agent };
      }
    }
  }

  #receiverAt(ip: string, port: number, from: End): Omit<Connection, "from"> {
    const { hosts } = this.#index;
    const host = from.member?.host ?? hosts.withAddress(from.ip ?? "");
    const local = [...(host?.members ?? [])].find(({ record }) => ipsOf(record, "node").includes(ip));
    const member = local ?? this.#index.holderOf(ip);
    const mapped = member || isLoopback(ip) ? undefined : hosts.mappedAt(ip, port);
    if (mapped !== undefined) {
      return { to: { member: mapped.member, ip }, destination: { protocol: "tcp", port: mapped.port }, hostPort: port };
    }
    return { to: member ? { member, ip } : { member: null, ip }, destination: { protocol: "tcp", port } };
  }

  #newlyDenying(subject: Member, direction: Direction, lifeline: Lifeline, way: Way, mode: Mode): ChainRule | null {
    const { from, to, destination } = lifeline;
    const { source, target } = way;
    const isInbound = direction === "ingress";
    const node: Host | undefined = isInbound ? (source.kind === "node" ? source.host : undefined) : target?.node;
    const peer = (isInbound ? from : to).member;
    const isOwn = node === subject.host;
    const staysInside = peer === subject || (isLoopback(to.ip ?? "") && !subject.onHost);
    if (staysInside || (isInbound && isOwn)) return null;
    const remote: Remote = {
      workload: node === undefined ? (peer?.identity ?? null) : null,
      node: node === undefined ? null : { name: nameOf(node), isOwn },
      ips: isInbound ? source.seenAs : target === null ? [] : [target.ip],
    };
    const declared = to.member === null ? [] : declaredPorts(to.member.record, to.member.host);
    const ports = { destination, declared, dialled: target?.dialled ?? destination };
    const key = `${direction} ${subject.identity.key}`;
    const [before, after] = this.#books.get(key) ?? [
      new Rulebook(subject.identity.policies, direction),
      new Rulebook(this.#policiesAfter(subject), direction),
    ];
    this.#books.set(key, [before, after]);
    const decision = after.decide(remote, ports, mode);
    // Another policy's audit is no news of this change.
    if (mode === "audit" && decision.rule?.policy !== this.#key) return null;
    return !decision.allowed && before.decide(remote, ports, "enforce").allowed ? decision.rule : null;
  }
}
