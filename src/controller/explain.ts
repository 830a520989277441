import { bracketed } from "../model/ip.ts";
import type { Party, Side, Verdict } from "../policy/answers.ts";
import { type Decision, evaluate } from "../policy/evaluate.ts";
import { policyKey } from "../policy/policy.ts";
import type { ChainRule, Direction } from "../protocol/chain.ts";
import { type Class, type Host, ipsOf, isMasqueradedPeer, type Member, nameOf, type PeerList } from "./member.ts";
import { partyOf } from "./parties.ts";
import type { PolicyIndex } from "./policy-index.ts";
import type { Progress } from "./progress.ts";
import { type Connection, type End, type Way, waysOf } from "./ways.ts";

// Puts one connection to the chains that the nodes are given, and says whether their kernels have those chains.

export interface Asker {
  index: PolicyIndex;
  progress: Progress;
  /** For a team: which namespaces it sees. To it, an address alone may be another team's allocation. */
  seesNamespace: ((namespace: string) => boolean) | null;
}

/** One verdict, or several if the ways to reach the receiver differ in theirs. */
export function explain(connection: Connection, asker: Asker): Verdict[] {
  const alike = new Map<string, Verdict>();
  for (const way of waysOf(connection, asker.index)) {
    const verdict = new WayVerdict(connection, way, asker).verdict();
    const key = JSON.stringify({ ...verdict, at: null });
    const first = alike.get(key);
    if (first === undefined) alike.set(key, verdict);
    else first.at = [...new Set([...first.at, ...verdict.at])];
  }
  return [...alike.values()];
}

function party({ member, ip }: End): Party {
  return member === null ? { ip, allocation: null, node: null } : partyOf(member.record, ip);
}

type Outcome = Pick<Side, "verdict" | "rule" | "reason">;

class WayVerdict {
  readonly #connection: Connection;
  readonly #way: Way;
  readonly #asker: Asker;

  constructor(connection: Connection, way: Way, asker: Asker) {
    this.#connection = connection;
    this.#way = way;
    this.#asker = asker;
  }

  verdict(): Verdict {
    const { from, to, destination } = this.#connection;
    const { target } = this.#way;
    const sides = { egress: this.#side("egress", from, to), ingress: this.#side("ingress", to, from) };
    const deciding = Object.values(sides).filter(({ mode }) => mode !== "audit");
    const denying = deciding.filter(({ verdict }) => verdict === "denied");
    const isUnknown = deciding.some(({ verdict }) => verdict === "unknown");
    const unmapped = target === null && to.member !== null && ipsOf(to.member.record, "node").length > 0;
    return {
      from: party(from),
      to: party(to),
      pairs: 1,
      port: destination.port === null ? "icmp" : `${destination.port}/${destination.protocol}`,
      at:
        target === null
          ? []
          : [target.dialled.port === null ? target.ip : `${bracketed(target.ip)}:${target.dialled.port}`],
      allowed: denying.length > 0 ? false : isUnknown ? null : true,
      enforced:
        denying.length > 0 ? denying.some(({ enforced }) => enforced) : deciding.every(({ enforced }) => enforced),
      ...sides,
      notes: unmapped
        ? ["the receiver's address works only on its own node, and its job maps no port to this one"]
        : [],
    };
  }

  #side(direction: Direction, { member: subject }: End, { member: peer }: End): Side {
    const ungoverned = { mode: null, policies: [], rule: null };
    if (subject === null && this.#asker.seesNamespace !== null) {
      const reason = "this address may be another team's allocation, whose policies this token cannot see";
      return { ...ungoverned, verdict: "unknown", enforced: false, reason };
    }
    if (subject === null) {
      return { ...ungoverned, verdict: "open", enforced: true, reason: "it is no allocation, so no policy governs it" };
    }
    const kind = subject.identity.classes[direction];
    if (kind === null) {
      const late = subject.obstacle === null ? this.#whyStillClosed(subject) : null;
      const reason = `no policy limits its ${direction}${late === null ? "" : `; this is not enforced: ${late}`}`;
      return { ...ungoverned, verdict: "open", enforced: late === null, reason };
    }

    const remarks: string[] = [];
    const doubts: string[] = [];
    const outcome = this.#decide(kind, subject, peer, { remarks, doubts });
    const { mode } = kind.chain;
    const unenforced = subject.obstacle ?? this.#whyLate(kind, subject, peer) ?? doubts[0] ?? null;
    if (mode === "audit" && outcome.verdict === "denied") remarks.push("under audit it passes, and is recorded");
    if (unenforced !== null) remarks.push(`this is not enforced: ${unenforced}`);
    else if (subject.host.enforcer?.state === "silent") {
      remarks.push(
        `the agent of node ${nameOf(subject.host)} has stopped reporting, and these rules are still in its kernel`,
      );
    }
    return {
      ...outcome,
      mode,
      policies: kind.policies.map(policyKey),
      enforced: unenforced === null && outcome.verdict !== "unknown",
      reason: [outcome.reason, ...new Set(remarks)].join("; "),
    };
  }

  #decide(kind: Class, subject: Member, peer: Member | null, notes: { remarks: string[]; doubts: string[] }): Outcome {
    const { destination, to } = this.#connection;
    const { source, target } = this.#way;
    const { direction } = kind.chain;
    if (peer === subject && !target?.isMapped)
      return { verdict: "allowed", rule: null, reason: "loopback always passes" };
    if (direction === "ingress" && source.kind === "node" && source.host === subject.host) {
      return {
        verdict: "allowed",
        rule: null,
        reason: "what comes from its own node always passes, for health checks",
      };
    }

    const isPeer = (rule: ChainRule): boolean => {
      const list = this.#listOf(rule);
      if (list === undefined || !(direction === "ingress" ? this.#isSource(list) : this.#isDestination(list)))
        return false;
      const states = this.#hostsOf(kind, subject).map(
        (host) => [host, this.#asker.progress.maxStale(host, rule.maxStaleMs)] as const,
      );
      for (const [host, state] of states) {
        const cause = `node ${nameOf(host)} has not been current, so \`maxStale\``;
        if (state === "closed") notes.remarks.push(`${cause} has closed ${describeRule(rule)}`);
        if (state === "unknown") notes.doubts.push(`${cause} may have closed ${describeRule(rule)}`);
      }
      return states.every(([, state]) => state !== "closed");
    };
    const decision = evaluate(kind.chain, {
      remoteIps: direction === "ingress" ? source.seenAs : target === null ? [] : [target.ip],
      isPeer,
      destination,
      declared: to.member?.record.ports ?? [],
      dialled: target?.dialled ?? destination,
    });
    return this.#inWords(decision, kind, peer);
  }

  #inWords(decision: Decision, kind: Class, peer: Member | null): Outcome {
    if (decision.allowed) {
      const where = describeRule(decision.rule);
      const asNode = kind.chain.direction === "ingress" && this.#way.source.kind === "node";
      const byPeers = asNode
        ? `${where} admits its node for a peer there, and a process on a node's network counts as the node`
        : `${where} allows it`;
      const { policy, line } = decision.rule;
      return {
        verdict: "allowed",
        rule: { policy, line },
        reason: decision.by === "peers" ? byPeers : `a CIDR in ${where} allows it`,
      };
    }
    const unseen = peer === null ? kind.chain.rules.find((rule) => this.#reachesOtherTeams(rule)) : undefined;
    if (unseen !== undefined) {
      const reason = `${describeRule(unseen)} names other teams' jobs, and this token cannot see whether the address is theirs`;
      return { verdict: "unknown", rule: null, reason };
    }
    const naming = kind.chain.rules.find((rule) => peer?.identity.peerOf.has(this.#listOf(rule) as PeerList));
    let nearMiss = "";
    if (decision.otherPorts !== null && peer !== null)
      nearMiss = `: ${describeRule(decision.otherPorts)} names it, but not this port`;
    else if (naming !== undefined && peer !== null) {
      const why = this.#whyLeftOut(peer, kind.chain.direction);
      if (why !== null) nearMiss = `: ${describeRule(naming)} names it, but allows it nothing, since ${why}`;
    }
    return {
      verdict: "denied",
      rule: null,
      reason: `no rule of ${kind.policies.map(policyKey).join(", ")} allows it${nearMiss}`,
    };
  }

  /** Whether the list's `sources`, and the guard on the sender's node, let the sender's packets through. */
  #isSource(list: PeerList): boolean {
    const { host, seenAs, kind } = this.#way.source;
    const sender = this.#connection.from.member;
    const isAdmitted = seenAs.length > 0 && seenAs.every((ip) => host?.addresses.includes(ip));
    if (kind === "node") {
      const sees = (member: Member): boolean => this.#asker.seesNamespace?.(member.record.namespace) ?? true;
      return isAdmitted && [...(host?.members ?? [])].some((each) => sees(each) && isMasqueradedPeer(each, list));
    }
    return sender !== null && isPeerIn(sender, list) && (kind === "own" || (kind === "masqueraded" && isAdmitted));
  }

  /** Whether the list's `destinations` have what the sender dials. */
  #isDestination(list: PeerList): boolean {
    const receiver = this.#connection.to.member;
    return receiver !== null && isPeerIn(receiver, list) && (this.#way.target?.isEndpoint ?? true);
  }

  #whyLeftOut(peer: Member, direction: Direction): string | null {
    const { source, target } = this.#way;
    if (peer.obstacle !== null) return peer.obstacle;
    if (peer.record.addresses.length === 0) return "it has no address";
    if (direction === "egress" && target?.isMapped) return "its port is declared on another of the node's addresses";
    if (direction === "egress" ? target?.isEndpoint === false : source.kind === "none")
      return "its address is in conflict";
    const isDisputed =
      direction === "ingress" &&
      source.kind === "masqueraded" &&
      !source.seenAs.every((ip) => peer.host.addresses.includes(ip));
    return isDisputed ? "its node's address is not that node's alone" : null;
  }

  #reachesOtherTeams(rule: ChainRule): boolean {
    const { seesNamespace } = this.#asker;
    const namespaces = this.#listOf(rule)?.selectors.flatMap(({ namespace }) => namespace) ?? [];
    return seesNamespace !== null && namespaces.some((name) => name.includes("*") || !seesNamespace(name));
  }

  #listOf({ peers }: ChainRule): PeerList | undefined {
    return this.#asker.index.classifier.lists.get(peers ?? "");
  }

  /** The nodes whose kernels have a part in a side. For a masqueraded sender, its own node has one in the receiver's. */
  #hostsOf({ chain }: Class, subject: Member): Host[] {
    const sender = this.#connection.from.member;
    const guards =
      chain.direction === "ingress" && this.#way.source.kind === "masqueraded" && sender?.obstacle === null;
    return guards ? [subject.host, sender.host] : [subject.host];
  }

  #whyLate(kind: Class, subject: Member, peer: Member | null): string | null {
    const { progress } = this.#asker;
    const isNamed = peer !== null && kind.lists.some((list) => peer.identity.peerOf.has(list));
    const ofPeer = isNamed ? [peer.changedAt, peer.host.changedAt] : [peer?.movedAt ?? 0];
    const needed = Math.max(subject.changedAt, subject.identity.changedAt, ...ofPeer);
    for (const host of this.#hostsOf(kind, subject)) {
      const reason = progress.whyLacks(host, needed);
      if (reason !== null) return `node ${nameOf(host)}: ${reason}`;
    }
    return null;
  }

  /** An allocation that a policy has ceased to govern stays closed until its node has heard of that. */
  #whyStillClosed({ identity, host, movedAt }: Member): string | null {
    const needed = Math.max(identity.changedAt, movedAt);
    const reason = needed === 0 ? null : this.#asker.progress.whyLacks(host, needed);
    return reason && `node ${nameOf(host)}: ${reason}`;
  }
}

function isPeerIn({ obstacle, identity, record }: Member, list: PeerList): boolean {
  return obstacle === null && identity.peerOf.has(list) && ipsOf(record).length > 0;
}

function describeRule({ line, policy }: ChainRule): string {
  return `the rule on line ${line} of ${policy}`;
}
