import { familyOf } from "../model/ip.ts";
import type { Allocation } from "../model/record.ts";
import type { Direction } from "../protocol/node-rules.ts";
import { selects } from "../protocol/policy-selector.ts";
import type { Party, Side, Verdict } from "./answers.ts";
import type { Cluster } from "./cluster.ts";
import { partyOf } from "./denials.ts";
import { type Barrier, barrierOf, hasRights, sourcesOf } from "./meaning.ts";
import { type PolicyRule, policyKey } from "./policy.ts";
import { covers, type Destination, resolvePorts } from "./ports.ts";
import { inRange } from "./ranges.ts";
import { ipsOf, isMasqueraded } from "./selected.ts";

/** An allocation, perhaps at one of its addresses; or an address alone. */
export type End = { record: Allocation; ip: string | null } | { record: null; ip: string };

export interface Connection {
  from: End;
  to: End;
  destination: Destination;
}

/** Why a node's kernel lacks some of its rules; null if it has them. */
type Lag = (nodeId: string) => string | null;

/** Whether one connection is allowed, by which rule on each side, and whether packets get that verdict. */
export function explain(cluster: Cluster, connection: Connection, lag: Lag): Verdict {
  const { from, to, destination } = connection;
  const judge = new Judge(cluster, connection, lag);
  const sides = { egress: judge.side("egress"), ingress: judge.side("ingress") };
  const deciding = Object.values(sides).filter(({ mode }) => mode === "enforce");
  const denying = deciding.filter(({ verdict }) => verdict === "denied");
  const unmapped = to.record !== null && judge.dialled().length === 0 && isMasqueraded(to.record);
  return {
    from: party(from),
    to: party(to),
    pairs: 1,
    port: destination.port === null ? "icmp" : `${destination.port}/${destination.protocol}`,
    allowed: denying.length === 0,
    enforced:
      denying.length > 0 ? denying.some(({ enforced }) => enforced) : deciding.every(({ enforced }) => enforced),
    ...sides,
    notes: unmapped ? ["the receiver's address works only on its own node, and its job maps no port to this one"] : [],
  };
}

function party({ record, ip }: End): Party {
  return record === null ? { ip, allocation: null, node: null } : partyOf(record, ip);
}

class Judge {
  readonly #cluster: Cluster;
  readonly #connection: Connection;
  readonly #lag: Lag;

  constructor(cluster: Cluster, connection: Connection, lag: Lag) {
    this.#cluster = cluster;
    this.#connection = connection;
    this.#lag = lag;
  }

  side(direction: Direction): Side {
    const { from, to } = this.#connection;
    const subject = (direction === "ingress" ? to : from).record;
    const barrier = subject && barrierOf(this.#cluster.governing(subject.id), direction);
    if (subject === null || barrier === null) {
      const reason =
        subject === null ? "it is no allocation, so no policy governs it" : `no policy limits its ${direction}`;
      return { verdict: "open", mode: null, policies: [], rule: null, enforced: true, reason };
    }
    const { verdict, rule, reason } = this.#decide(direction, subject, barrier);
    const unenforced = this.#cluster.enforcers.obstacle(subject) ?? this.#whyLate(direction, subject);
    const remarks = [
      ...(barrier.mode === "audit" && verdict === "denied" ? ["under audit it passes, and is recorded"] : []),
      ...(unenforced === null ? [] : [`this is not enforced: ${unenforced}`]),
    ];
    return {
      verdict,
      mode: barrier.mode,
      policies: barrier.policies.map(policyKey),
      rule,
      enforced: unenforced === null,
      reason: [reason, ...remarks].join("; "),
    };
  }

  /** Where the sender sends: to the receiver's own addresses if it can reach them, and else to a mapped port. */
  dialled(): { ip: string; port: number | null }[] {
    const { from, to, destination } = this.#connection;
    const { port } = destination;
    if (to.record === null) return [{ ip: to.ip, port }];
    const { node, ports, addressStatus } = to.record;
    const own = ipsOf(to.record, this.#nodeOf(from) === node.id ? undefined : "cluster");
    const direct = own.filter((ip) => ip === (to.ip ?? ip));
    if (direct.length > 0) return direct.map((ip) => ({ ip, port }));
    if (addressStatus === "host") return node.address === null ? [] : [{ ip: node.address, port }];
    return ports.flatMap(({ hostIp, hostPort, port: inner }) => {
      const ip = hostIp ?? node.address;
      return inner === port && ip !== null ? { ip, port: hostPort } : [];
    });
  }

  #decide(direction: Direction, subject: Allocation, barrier: Barrier): Pick<Side, "verdict" | "rule" | "reason"> {
    const { from, to, destination } = this.#connection;
    const { enforcers } = this.#cluster;
    const peer = (direction === "ingress" ? from : to).record;
    const hostSender = direction === "ingress" && (peer === null || peer.addressStatus === "host");
    if (peer?.id === subject.id) return { verdict: "allowed", rule: null, reason: "loopback always passes" };
    if (hostSender && this.#nodeOf(from) === subject.node.id) {
      return {
        verdict: "allowed",
        rule: null,
        reason: "what comes from its own node always passes, for health checks",
      };
    }

    let nearMiss = "";
    for (const { policy, rule } of barrier.rules) {
      const where = `the rule on line ${rule.line} of ${policyKey(policy)}`;
      const allowed = (reason: string): Pick<Side, "verdict" | "rule" | "reason"> => ({
        verdict: "allowed",
        rule: { policy: policyKey(policy), line: rule.line },
        reason,
      });
      const hasPort = covers(resolvePorts(rule.ports, to.record?.ports ?? []), destination);
      const isNamed = peer !== null && rule.selectors.some((selector) => selects(selector, peer));
      if (isNamed && hasPort && hasRights(peer, enforcers)) return allowed(`${where} allows it`);
      if (this.#inRanges(direction, rule, hasPort)) return allowed(`a CIDR in ${where} allows it`);
      if (hostSender && hasPort && this.#admitsNode(rule)) {
        return allowed(
          `${where} admits its node for a peer there, and a process on a node's network counts as the node`,
        );
      }
      if (isNamed && hasPort) {
        nearMiss = `: ${where} names it, but it gets no right, since ${enforcers.obstacle(peer) ?? "it has no address"}`;
      } else if (isNamed) nearMiss ||= `: ${where} names it, but not this port`;
    }
    const names = barrier.policies.map(policyKey).join(", ");
    return { verdict: "denied", rule: null, reason: `no rule of ${names} allows it${nearMiss}` };
  }

  /** A CIDR is held against the address that the governed end sees. */
  #inRanges(direction: Direction, rule: PolicyRule, hasPort: boolean): boolean {
    const inside = (ip: string): boolean => rule.ranges.some((range) => inRange(ip, range));
    if (direction === "ingress") return hasPort && this.#sources().some(inside);
    const { destination } = this.#connection;
    const ports = resolvePorts(rule.ports, []);
    return this.dialled().some(
      ({ ip, port }) =>
        inside(ip) &&
        covers(ports, port === null || destination.port === null ? destination : { ...destination, port }),
    );
  }

  #sources(): string[] {
    const { from, to } = this.#connection;
    if (from.record === null) return [from.ip];
    const { node, addresses, addressStatus } = from.record;
    const ofNode = (family: 4 | 6): string[] => sourcesOf(node, family, this.#cluster.enforcers);
    const seen = addresses
      .filter(({ ip }) => ip === (from.ip ?? ip))
      .flatMap(({ ip, scope, family }) =>
        scope === "cluster" || node.id === to.record?.node.id ? ip : ofNode(family),
      );
    const all = addressStatus === "host" ? [...ofNode(4), ...ofNode(6)] : seen;
    return all.filter((ip) => to.ip === null || familyOf(ip) === familyOf(to.ip));
  }

  #admitsNode(rule: PolicyRule): boolean {
    const nodeId = this.#nodeOf(this.#connection.from);
    return (nodeId === undefined ? [] : this.#cluster.onNode(nodeId)).some(
      ({ record }) =>
        isMasqueraded(record) &&
        hasRights(record, this.#cluster.enforcers) &&
        rule.selectors.some((selector) => selects(selector, record)),
    );
  }

  /** For a masqueraded sender, its own node has a part in the receiver's ingress. */
  #whyLate(direction: Direction, subject: Allocation): string | null {
    const sender = this.#connection.from.record;
    const guards = direction === "ingress" && sender !== null && isMasqueraded(sender);
    const nodes = [subject.node, ...(guards && this.#cluster.enforcers.obstacle(sender) === null ? [sender.node] : [])];
    const late = nodes.find(({ id }) => this.#lag(id) !== null);
    return late === undefined ? null : `node ${late.name}: ${this.#lag(late.id)}`;
  }

  #nodeOf(end: End): string | undefined {
    return end.record === null ? this.#cluster.enforcers.nodesAt(end.ip)[0] : end.record.node.id;
  }
}
