import type { Evidence } from "../evidence/evidence.ts";
import { NONE } from "../model/intern.ts";
import type { Catalog } from "../sources/consul/catalog.ts";
import { ConsulSource } from "../sources/consul/source.ts";
import type { ClusterNode, Registrations, SourceContext } from "../sources/contract.ts";
import type { NomadApi } from "../sources/nomad/api.ts";
import { readConsulNode } from "../sources/nomad/consul-node.ts";
import type { Ledger } from "./ledger.ts";
import { declaredIn, fileRegistrations, registeredIn, uses } from "./registrations.ts";

/** Tells the Consul source which nodes to read, and files what it finds in the ledger. */
export class ConsulIntake {
  readonly source: ConsulSource;
  readonly #ledger: Ledger;

  constructor(catalog: Catalog, nomad: NomadApi, ledger: Ledger, context: SourceContext) {
    this.#ledger = ledger;
    this.source = new ConsulSource(
      catalog,
      {
        locate: (nodeId, signal) => readConsulNode(nomad, nodeId, signal),
        needs: (nodeId) => ledger.onNode(nodeId).some((evidence) => uses(evidence, "consul")),
        awaits: (nodeId) => ledger.onNode(nodeId).some(lacksRegistrations),
        registered: this.#registered.bind(this),
      },
      context,
    );
  }

  /** An allocation is new or has changed. `atStart`: it is from Nomad's first list, and not from a change. */
  placed(evidence: Evidence, atStart: boolean): void {
    if (uses(evidence, "consul")) this.source.look(evidence.placement.nodeId, atStart);
  }

  setNodes(nodes: ClusterNode[]): void {
    this.source.setNodes(nodes);
  }

  /** Goes through the node's own allocations, so what a node says about any other is ignored. */
  #registered(nodeId: string, registrations: Registrations): void {
    for (const { placement } of this.#ledger.onNode(nodeId)) {
      fileRegistrations(this.#ledger, placement.id, "consul", registrations.get(placement.id) ?? NONE);
    }
  }
}

function lacksRegistrations(evidence: Evidence): boolean {
  return evidence.placement.state === "running" && registeredIn(evidence, "consul") < declaredIn(evidence, "consul");
}
