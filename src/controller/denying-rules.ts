import type { NamedDenial } from "../policy/answers.ts";
import type { Policy } from "../policy/policy.ts";
import { Rulebook } from "../policy/rulebook.ts";
import type { ChainRule, Mode } from "../protocol/chain.ts";
import { type Destination, TRANSPORTS } from "../protocol/ports.ts";
import { type Identity, isBehindNode, type Member, nameOf } from "./member.ts";
import { declaredPorts } from "./member-facts.ts";
import type { PolicyIndex } from "./policy-index.ts";

/** The kernel counts what it denies, but not by which rule. This puts a denial to the rules that are in force now. */
export class DenyingRules {
  readonly #index: PolicyIndex;
  readonly #books = new Map<string, Rulebook>();

  constructor(index: PolicyIndex) {
    this.#index = index;
  }

  /** Null if no policy closes that way now, or if that depends on a sender that has not been named. */
  find(denial: NamedDenial, subject: Pick<Identity, "key" | "policies">, mode: Mode): ChainRule | null {
    const { direction, from, to } = denial;
    const destination = destinationOf(denial);
    if (destination === null) return null;
    const key = `${direction} ${subject.key}`;
    const book = this.#books.get(key) ?? new Rulebook(subject.policies.map(withoutTeamRules), direction);
    this.#books.set(key, book);

    const [own, { allocation, node, ip }] = direction === "ingress" ? [to, from] : [from, to];
    const peer = this.#index.member(allocation?.id ?? "");
    const isNode = allocation === null && node !== null;
    // A node's address stands for all that runs there, until that node names the sender.
    const tellsSendersApart = ({ action, peers }: ChainRule): boolean => action !== "allow" && peers !== null;
    if (isNode && direction === "ingress" && book.chain.rules.some(tellsSendersApart)) return null;
    const isMasqueraded = direction === "ingress" && peer && isBehindNode(peer) && nameOf(peer.host) !== own.node;
    const remote = {
      workload: peer?.identity ?? (allocation && { ...allocation, meta: {} }),
      node: isNode ? { name: node, isOwn: node === own.node } : null,
      ips: [(isMasqueraded && peer.record.node.address) || ip].filter((each) => each !== null),
    };
    const receiver = this.#index.member(to.allocation?.id ?? "");
    const { allowed, rule } = book.decide(remote, portsAt(receiver, to.ip, destination), mode);
    return allowed ? null : rule;
  }
}

/** No team's rule has allowed what was denied, so those rules, of which there can be many, need not be tried. */
function withoutTeamRules(policy: Policy): Policy {
  return policy.tier ? policy : { ...policy, ingress: policy.ingress && [], egress: policy.egress && [] };
}

function destinationOf({ protocol, port }: NamedDenial): Destination | null {
  if (protocol === "icmp") return { protocol, port: null };
  const transport = TRANSPORTS.find((each) => each === protocol);
  return transport === undefined || port === null ? null : { protocol: transport, port };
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
