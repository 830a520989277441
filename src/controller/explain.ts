import { bracketed } from "../model/ip.ts";
import type { Party, Side, Verdict } from "../policy/answers.ts";
import { type Decision, evaluate } from "../policy/evaluate.ts";
import { policyKey } from "../policy/policy.ts";
import type { ChainRule, Direction } from "../protocol/chain.ts";
import { canDrop } from "../protocol/without-zod.ts";
import { type Class, type Host, hasRules, ipsOf, type Member, nameOf, type PeerList } from "./member.ts";
import { declaredPorts } from "./member-facts.ts";
import { partyOf } from "./parties.ts";
import { isInList, isNamedNode, isNodesOwn } from "./peer-match.ts";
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

type Outcome = Pick<Side, "verdict" | "mode" | "tier" | "rule" | "reason">;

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
    const { source, target } = this.#way;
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
      notes: [
        ...(unmapped
          ? ["the receiver's address works only on its own node, and its job maps no port to this one"]
          : []),
        ...(source.onHost && from.member?.record.addresses.length
          ? ["this is for those of the sender's tasks that are on its node's own network"]
          : []),
      ],
    };
  }

  #side(direction: Direction, { member: subject }: End, { member: peer }: End): Side {
    const ungoverned = { mode: null, policies: [], tier: null, rule: null };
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
    const unenforced = subject.obstacle ?? this.#whyLate(kind, subject, peer) ?? doubts[0] ?? null;
    if (outcome.mode === "audit" && outcome.verdict === "denied")
      remarks.push("under audit it passes, and is recorded");
    if (unenforced !== null) remarks.push(`this is not enforced: ${unenforced}`);
    else if (subject.host.enforcer?.state === "silent") {
      remarks.push(
        `the agent of node ${nameOf(subject.host)} has stopped reporting, and these rules are still in its kernel`,
      );
    }
    return {
      ...outcome,
      policies: kind.policies.map(policyKey),
      enforced: unenforced === null && outcome.verdict !== "unknown",
      reason: [outcome.reason, ...new Set(remarks)].join("; "),
    };
  }

  #decide(kind: Class, subject: Member, peer: Member | null, notes: { remarks: string[]; doubts: string[] }): Outcome {
    const { destination, to } = this.#connection;
    const { source, target } = this.#way;
    const { direction } = kind.chain;
    const mode = canDrop(kind.chain) ? "enforce" : "audit";
    const always = { verdict: "allowed", mode, tier: null, rule: null } as const;
    if (peer === subject) return { ...always, reason: "an allocation's traffic to itself always passes" };
    if (direction === "ingress" && source.kind === "node" && source.host === subject.host) {
      return { ...always, reason: "what comes from its own node always passes, for health checks" };
    }

    const attempt = { ...this.#way, connection: this.#connection };
    const isPeer = (rule: ChainRule): boolean => {
      if (isNamedNode(rule, direction, attempt)) return true;
      const list = this.#listOf(rule);
      if (list === undefined) return false;
      if (isInList(list, attempt)) return this.#isFresh(rule, this.#hostsOf(kind, subject), notes);
      if (
        rule.action === "deny" &&
        source.kind === "node" &&
        direction === "ingress" &&
        peer?.identity.peerOf.has(list)
      ) {
        notes.doubts.push(`${describeRule(rule)} names the sender, but ${peer.obstacle}`);
      }
      return false;
    };
    const packet = {
      remoteIps: direction === "ingress" ? source.seenAs : target === null ? [] : [target.ip],
      isPeer,
      destination,
      declared: to.member === null ? [] : declaredPorts(to.member.record, to.member.host),
      dialled: target?.dialled ?? destination,
    };
    const admitted = packet.remoteIps.filter((ip) => evaluate(kind.chain, { ...packet, remoteIps: [ip] }).allowed);
    if (admitted.length > 0 && admitted.length < packet.remoteIps.length) {
      const others = packet.remoteIps.filter((ip) => !admitted.includes(ip));
      const reason = `that depends on its node's routes: it is allowed from ${admitted.join(", ")}, and denied from ${others.join(", ")}`;
      return { verdict: "unknown", mode, tier: null, rule: null, reason };
    }
    packet.remoteIps = packet.remoteIps.slice(0, 1);
    const enforced = evaluate(kind.chain, packet);
    const audited = evaluate(kind.chain, packet, "audit");
    const isAudit = enforced.allowed && (!audited.allowed || mode === "audit");
    const decision = isAudit ? audited : enforced;
    for (const rule of decision.passedBy) notes.remarks.push(`${describeRule(rule)} has passed it on to the next tier`);
    if (decision.rule?.tier === "admin") {
      const teams = evaluate({ direction, rules: kind.chain.rules.filter(({ tier }) => tier === "team") }, packet);
      if (teams.rule !== null && teams.allowed !== decision.allowed)
        notes.remarks.push(`that overrides ${teams.rule.policy}`);
    }
    return { mode: isAudit ? "audit" : "enforce", ...this.#inWords(decision, kind, peer) };
  }

  /** Whether `maxStale` has yet to close a rule on these nodes. */
  #isFresh(rule: ChainRule, hosts: Host[], notes: { remarks: string[]; doubts: string[] }): boolean {
    const states = hosts.map((host) => [host, this.#asker.progress.maxStale(host, rule.maxStaleMs)] as const);
    for (const [host, state] of states) {
      const cause = `node ${nameOf(host)} has not been current, so \`maxStale\``;
      if (state === "closed") notes.remarks.push(`${cause} has closed ${describeRule(rule)}`);
      if (state === "unknown") notes.doubts.push(`${cause} may have closed ${describeRule(rule)}`);
    }
    return states.every(([, state]) => state !== "closed");
  }

  #inWords({ allowed, rule, byRange, otherPorts }: Decision, kind: Class, peer: Member | null): Omit<Outcome, "mode"> {
    const { rules, direction } = kind.chain;
    const earlier = rule === null ? rules : rules.slice(0, rules.indexOf(rule));
    const mayDiffer = (each: ChainRule): boolean =>
      (each.action === "allow") !== allowed && this.#reachesOtherTeams(each);
    const unseen = peer === null ? earlier.find(mayDiffer) : undefined;
    if (unseen !== undefined) {
      const reason = `${describeRule(unseen)} names other teams' jobs, and this token cannot see whether the address is theirs`;
      return { verdict: "unknown", tier: null, rule: null, reason };
    }
    if (rule === null) return { verdict: "allowed", tier: null, rule: null, reason: "no rule denies it" };
    const { policy, line, tier, action } = rule;
    if (line !== null) {
      const reason = `${byRange ? "a CIDR in " : ""}${describeRule(rule)} ${allowed ? "allows" : "denies"} it`;
      return { verdict: allowed ? "allowed" : "denied", tier, rule: { policy, line, tier, action }, reason };
    }
    const naming = earlier.find(
      (each) => each.action === "allow" && peer?.identity.peerOf.has(this.#listOf(each) as PeerList),
    );
    const why = naming && peer && this.#whyLeftOut(peer, direction);
    let nearMiss = "";
    if (otherPorts !== null && peer !== null) nearMiss = `: ${describeRule(otherPorts)} names it, but not this port`;
    else if (naming && why) nearMiss = `: ${describeRule(naming)} names it, but allows it nothing, since ${why}`;
    const teams = kind.policies.filter((each) => each.tier === undefined).map(policyKey);
    return { verdict: "denied", tier, rule: null, reason: `no rule of ${teams.join(", ")} allows it${nearMiss}` };
  }

  #whyLeftOut(peer: Member, direction: Direction): string | null {
    const { source, target } = this.#way;
    if (peer.obstacle !== null) return peer.obstacle;
    if (peer.record.addresses.length === 0 && !peer.onHost) return "it has no address";
    if (direction === "egress" && (target?.isMapped || target?.node))
      return "that port of its node does not lead to it";
    if (direction === "egress" ? target?.isEndpoint === false : source.kind === "none")
      return "its address is in conflict";
    const isDisputed = direction === "ingress" && source.kind === "masqueraded" && !isNodesOwn(source);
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
    const { host, kind } = this.#way.source;
    const guards =
      chain.direction === "ingress" && (kind === "masqueraded" || kind === "node") && host && hasRules(host);
    return guards ? [subject.host, host] : [subject.host];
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

function describeRule({ line, policy, tier }: ChainRule): string {
  return `the ${tier === "team" ? "" : `${tier} `}rule on line ${line} of ${policy}`;
}
