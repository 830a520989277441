import { START_WAIT_MS } from "../protocol/start.ts";
import { type Agents, hasRulesOf, isOverdue } from "./agents.ts";
import { type Host, type Identity, nameOf } from "./member.ts";
import type { PolicyIndex } from "./policy-index.ts";

/** A node that has made no progress for this long holds up no start. Other nodes then still have time to confirm. */
const GIVE_UP_ON_NODE_MS = START_WAIT_MS - 1_000;

interface Start {
  allocation: string;
  addresses: string[];
  hasCgroup?: boolean | undefined;
}

/**
 * The question of an agent whose gate holds a task back: are this allocation's rules in force, with these addresses,
 * on its own node and on the nodes of all that it may talk to?
 */
export class StartQuery {
  readonly #start: Start;
  /** Set once the feed has the addresses: the index that brought them, and the nodes that must have its rules. */
  #awaited: { index: number; ownId: string; nodeIds: string[] } | null = null;

  constructor(start: Start) {
    this.#start = start;
  }

  /** Why the task should wait; null if it need not. */
  whyWait(index: PolicyIndex, agents: Agents): string | null {
    const member = index.member(this.#start.allocation);
    if (member === undefined) return "the feed does not have the allocation";
    if (this.#awaited === null) {
      const { record, identity, host, changedAt } = member;
      const missing = this.#start.addresses.find((ip) => !record.addresses.some((listed) => listed.ip === ip));
      if (missing !== undefined) return `the feed does not have its address ${missing}`;
      if (this.#start.hasCgroup && member.obstacle !== null) return member.obstacle;
      const nodeIds = [...new Set([host, ...counterpartsOf(identity)])].map(({ id }) => id);
      this.#awaited = { index: Math.max(changedAt, identity.changedAt), ownId: host.id, nodeIds };
    }

    const { index: needed, ownId, nodeIds } = this.#awaited;
    const answering = nodeIds
      .flatMap((id) => index.hosts.get(id) ?? [])
      .filter(({ id, enforcer }) => enforcer?.state === "enforcing" && !isOverdue(agents.of(id), GIVE_UP_ON_NODE_MS));
    const late = answering.find(({ id }) => {
      const agent = agents.of(id);
      // A receiver admits the senders behind another node's address only once it has heard that the node guards it.
      const senders = id === ownId ? answering : [member.host];
      const awaitsGuard = senders.some(({ tag }) => agent.report?.awaited.includes(tag));
      return awaitsGuard || !hasRulesOf(agent, agent.report?.settled, needed);
    });
    return late === undefined ? null : `node ${nameOf(late)} has not confirmed its rules`;
  }
}

/** The nodes of the allocations whose rules name this one as a peer, and of the peers in its own rules. */
function counterpartsOf({ classes, peerOf }: Identity): Host[] {
  const naming = [...peerOf].flatMap((list) => [...list.classes]);
  const named = Object.values(classes).flatMap((kind) => kind?.lists ?? []);
  const identities = new Set([...naming, ...named].flatMap(({ identities }) => [...identities]));
  return [...identities].flatMap(({ members }) => Array.from(members, ({ host }) => host));
}
