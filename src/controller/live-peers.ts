import { groupName } from "../policy/answers.ts";
import type { Peer } from "../policy/overlap.ts";
import type { Rulebook } from "../policy/rulebook.ts";
import { type ChainRule, type Direction, inRanges } from "../protocol/chain.ts";
import { selects } from "../protocol/policy-selector.ts";
import { type Identity, ipsOf } from "./member.ts";
import { portsOf } from "./survey.ts";

/** Live allocations as the peers of rules, for the time of one answer. */
export class LivePeers {
  /** By a rule's ranges, which are the same object in every chain that has the rule. */
  readonly #held = new Map<ChainRule["ranges"], Map<Identity, boolean>>();

  of(identity: Identity, books: readonly [Rulebook, ...Rulebook[]]): Peer {
    const isIn = (rule: ChainRule): boolean =>
      books.some((book) => book.selectorsOf(rule).some((selector) => selects(selector, identity))) ||
      this.isInRangeOf(rule, identity, books[0].chain.direction);
    return { name: groupName(identity), declared: portsOf(identity).flat(), isIn };
  }

  /** Whether a cluster policy's ranges allow all of its addresses, or deny any. */
  isInRangeOf({ tier, ranges, action, ports }: ChainRule, identity: Identity, direction: Direction): boolean {
    if (tier === "team" || ranges.length === 0) return false;
    const held = this.#held.get(ranges) ?? new Map<Identity, boolean>();
    this.#held.set(ranges, held);
    if (!held.has(identity)) {
      const ips = addressesOf(identity, isDialled({ ports }, direction));
      const inside = ips.filter((ip) => inRanges(ip, ranges)).length;
      held.set(identity, inside > 0 && (action === "deny" || inside === ips.length));
    }
    return held.get(identity) === true;
  }
}

/** At a mapped port, a sender's range is held against another number than the receiver's own. */
export function isDialled({ ports }: Pick<ChainRule, "ports">, direction: Direction): boolean {
  return ports !== null && direction === "egress";
}

/** The addresses against which a rule's ranges may be held. */
export function addressesOf({ members }: Identity, dialled: boolean): string[] {
  return [...members].flatMap((member) => {
    const { record } = member;
    if (!member.behindNode) return ipsOf(record);
    return dialled || record.node.address === null ? [] : [...ipsOf(record), record.node.address];
  });
}
