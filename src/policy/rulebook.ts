import { type Chain, type ChainRule, type Direction, type Mode, namesNode } from "../protocol/chain.ts";
import { selects, type Workload } from "../protocol/policy-selector.ts";
import { compile, peerListsOf } from "./compile.ts";
import { type Decision, evaluate, type Packet } from "./evaluate.ts";
import type { Policy, Selector } from "./policy.ts";

/** The other end of a connection. With neither a workload nor a node, it is an address outside Nomad. */
export interface Remote {
  workload: Workload | null;
  /** The node, if it is one's own process. `isOwn`: the governed allocation runs there. */
  node: { name: string; isOwn: boolean } | null;
  ips: readonly string[];
}

/**
 * One direction of some policies, whether or not they are in force. It says what they mean for a connection.
 * controller/explain.ts also says what the nodes' kernels make of that.
 */
export class Rulebook {
  /** With no rules if the direction is open. */
  readonly chain: Chain;
  readonly #lists: Map<string, Selector[]>;

  constructor(policies: readonly Policy[], direction: Direction) {
    this.chain = compile(policies, direction) ?? { direction, rules: [] };
    this.#lists = new Map(policies.flatMap(peerListsOf).map(({ id, selectors }) => [id, selectors]));
  }

  selectorsOf({ peers }: ChainRule): Selector[] {
    return this.#lists.get(peers ?? "") ?? [];
  }

  decide({ workload, node, ips }: Remote, ports: Omit<Packet, "remoteIps" | "isPeer">, mode: Mode): Decision {
    const isPeer = (rule: ChainRule): boolean =>
      (workload !== null && this.selectorsOf(rule).some((selector) => selects(selector, workload))) ||
      (node !== null && (namesNode(rule, node.name) || (rule.ownNode && node.isOwn)));
    return evaluate(this.chain, { ...ports, remoteIps: ips, isPeer }, mode);
  }
}
