import type { NamedDenial } from "../../policy/answers.ts";
import { deciding } from "../../policy/compile.ts";
import { peerOf, subjectOf } from "../../policy/denials.ts";
import { type Policy, policyKey } from "../../policy/policy.ts";
import { Rulebook } from "../../policy/rulebook.ts";
import type { ChainRule, Mode } from "../../protocol/chain.ts";
import type { Destination } from "../../protocol/ports.ts";
import { TRANSPORTS } from "../../protocol/without-zod.ts";
import { type Member, nameOf } from "../member.ts";
import { declaredPorts } from "../member-facts.ts";
import type { PolicyIndex } from "../policy-index.ts";
import { type Sighted, workloadOf } from "./naming.ts";

/** A denial names at most this many policies. */
const MAX_NAMED = 10;

type Cause = Pick<NamedDenial, "cause" | "policies" | "tier" | "rule">;

/** The kernel counts what it denies, but not by which rule. This puts a denial to the policies. */
export class DenyingRules {
  readonly #index: PolicyIndex;
  readonly #books = new Map<Policy[], Map<string, Rulebook>>();

  constructor(index: PolicyIndex) {
    this.#index = index;
  }

  /** By the policies of its time. If those changed in the second of its last packet, by the latest that deny it. */
  causeOf({ denial, governing }: Sighted): Cause {
    const { direction, mode } = denial;
    const names = (policies: Policy[]): string[] => policies.slice(0, MAX_NAMED).map(policyKey);
    const answers = governing.map((policies) => ({ policies, rule: this.find(denial, policies, mode) }));
    const { policies = [], rule = "unknown" } =
      answers.findLast(({ rule }) => typeof rule !== "string") ?? answers.at(-1) ?? {};
    const counting = deciding(policies, direction);
    if (typeof rule === "string") return { cause: rule, policies: names(counting) };
    const { policy, line, tier, action } = rule;
    if (line !== null) return { cause: "rule", policies: [policy], tier, rule: { policy, line, tier, action } };
    return { cause: "no-rule", policies: names(counting.filter((each) => each.tier === undefined)), tier };
  }

  /** `unknown` if that depends on a sender that has not been named. */
  find(denial: Sighted["denial"], policies: Policy[], mode: Mode): ChainRule | "allowed" | "unknown" {
    const { direction, to } = denial;
    const [own, { allocation, node, ip, among }] = [subjectOf(denial), peerOf(denial)];
    const peer = this.#member(allocation?.id);
    // An allocation may have been dropped although a team's rule names it. Nothing else can have been.
    const book = this.#book(policies, direction, peer !== undefined);
    const isNode = allocation === null && node !== null;
    // A node's address stands for all that runs there, until that node names the sender.
    const isUnnamed = among !== undefined || (isNode && direction === "ingress");
    const tellsSendersApart = ({ action, peers }: ChainRule): boolean => action !== "allow" && peers !== null;
    if (isUnnamed && book.chain.rules.some(tellsSendersApart)) return "unknown";
    const isMasqueraded = direction === "ingress" && peer && peer.behindNode && nameOf(peer.host) !== own.node;
    const remote = {
      workload: peer?.identity ?? (allocation && workloadOf(allocation)),
      node: isNode ? { name: node, isOwn: node === own.node } : null,
      ips: [(isMasqueraded && peer.record.node.address) || ip].filter((each) => each !== null),
    };
    const ports = portsAt(this.#member(to.allocation?.id), to.ip, destinationOf(denial));
    const { allowed, rule } = book.decide(remote, ports, mode);
    return allowed || rule === null ? "allowed" : rule;
  }

  #member(id = ""): Member | undefined {
    return this.#index.member(id) ?? this.#index.past.ended(id).at(-1)?.holder;
  }

  #book(policies: Policy[], direction: NamedDenial["direction"], withTeamRules: boolean): Rulebook {
    const [books, key] = [this.#books.get(policies) ?? new Map<string, Rulebook>(), `${direction} ${withTeamRules}`];
    const book = books.get(key) ?? new Rulebook(withTeamRules ? policies : policies.map(withoutTeamRules), direction);
    this.#books.set(policies, books.set(key, book));
    return book;
  }
}

/** A team's rules can be many, and their ranges are slow to try. */
function withoutTeamRules(policy: Policy): Policy {
  return policy.tier ? policy : { ...policy, ingress: policy.ingress && [], egress: policy.egress && [] };
}

/** No rule can name port 0. So it stands for a scan, and for a protocol that only a rule without ports matches. */
function destinationOf({ protocol, port }: Sighted["denial"]): Destination {
  if (protocol === "icmp") return { protocol, port: null };
  return { protocol: TRANSPORTS.find((each) => each === protocol) ?? "tcp", port: port ?? 0 };
}

function portsAt(
  receiver: Member | undefined,
  ip: string | null,
  destination: Destination,
): Parameters<Rulebook["decide"]>[1] {
  const declared = receiver === undefined ? [] : declaredPorts(receiver.record, receiver.host);
  const mapped = declared.find(({ port, hostIps }) => port === destination.port && hostIps.includes(ip ?? ""));
  const dialled = mapped && destination.port !== null ? { ...destination, port: mapped.hostPort } : destination;
  return { destination, declared, dialled };
}
