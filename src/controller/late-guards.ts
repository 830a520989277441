import type { Agents } from "./agents.ts";
import { type Host, hasRules, type Identity, isGuardedPeer, type PeerList } from "./member.ts";

/**
 * Finds the receivers for which some node's guard is out of date. Say that one policy lets `api` reach `db`, and another
 * has just stopped letting `report` do so. Both run on one node's bridge, so `db` still admits that node. Until its guard
 * has changed, `report` gets through, though the second policy no longer has a peer there.
 */
export class LateGuards {
  readonly #agents: Agents;
  /** The lowest index that a late node with a sender in each list has confirmed. */
  readonly #confirmed = new Map<PeerList, number>();

  constructor(agents: Agents) {
    this.#agents = agents;
  }

  /** To be called for each node. */
  add(host: Host): void {
    const { report, policyAt } = this.#agents.of(host.id);
    const index = report?.index ?? 0;
    if (!hasRules(host) || index >= policyAt) return;
    for (const member of host.members) {
      for (const list of member.identity.peerOf)
        if (isGuardedPeer(member, list)) this.#confirmed.set(list, Math.min(index, this.#confirmed.get(list) ?? index));
    }
  }

  concern({ classes, changedAt }: Identity): boolean {
    return classes.ingress?.lists.some((list) => (this.#confirmed.get(list) ?? changedAt) < changedAt) ?? false;
  }
}
