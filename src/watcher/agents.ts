import type { Evidence } from "../evidence/evidence.ts";
import { withSighting } from "../evidence/sightings.ts";
import type { AllocationNet } from "../model/agent-report.ts";
import { type AgentOptions, AgentSource } from "../sources/agents/source.ts";
import type { ClusterNode, SourceContext } from "../sources/contract.ts";
import type { Ledger } from "./ledger.ts";

/** Files what the nodes' agents report in the ledger. */
export class AgentIntake {
  readonly source: AgentSource;
  readonly #ledger: Ledger;
  /** Each agent's last word, as far as it concerns allocations that Nomad has yet to show us. */
  readonly #ahead = new Map<string, { allocations: AllocationNet[]; watched: boolean }>();

  constructor(options: AgentOptions, ledger: Ledger, context: SourceContext) {
    this.#ledger = ledger;
    this.source = new AgentSource(options, { sighted: this.#sighted.bind(this) }, context);
  }

  /** Adds what the node's agent has already said of an allocation that Nomad shows for the first time. */
  withEarlySighting(evidence: Evidence): Evidence {
    const { id, nodeId } = evidence.placement;
    const ahead = this.#ahead.get(nodeId);
    if (ahead === undefined) return evidence;
    const net = ahead.allocations.find((net) => net.id === id);
    return withSighting(evidence, net, ahead.watched);
  }

  setNodes(nodes: ClusterNode[]): void {
    this.source.setNodes(nodes);
    const up = new Set(nodes.filter(({ down }) => !down).map(({ node }) => node.id));
    for (const nodeId of this.#ahead.keys()) if (!up.has(nodeId)) this.#ahead.delete(nodeId);
  }

  /** Goes through the node's own allocations, so what a node says about any other is ignored. */
  #sighted(nodeId: string, allocations: AllocationNet[], watched: boolean): void {
    const unmatched = new Map(allocations.map((net) => [net.id, net]));
    for (const evidence of this.#ledger.onNode(nodeId)) {
      const { id } = evidence.placement;
      this.#ledger.set(withSighting(evidence, unmatched.get(id), watched));
      unmatched.delete(id);
    }
    this.#ahead.set(nodeId, { allocations: [...unmatched.values()], watched });
  }
}
