import type { Evidence, ServiceSpec, Tenancy } from "../evidence/evidence.ts";
import { declarations, unreadReason, unregistered } from "../evidence/services.ts";
import { NONE } from "../model/intern.ts";
import type { Catalog, NodeReport } from "../sources/consul/catalog.ts";
import { ConsulSource } from "../sources/consul/source.ts";
import type { ClusterNode, ConsulNode, SourceContext } from "../sources/contract.ts";
import type { NomadApi } from "../sources/nomad/api.ts";
import { readConsulNode } from "../sources/nomad/consul-node.ts";
import type { Ledger } from "./ledger.ts";
import { fileRegistrations, registeredIn } from "./registrations.ts";

/** Has the Consul source follow the nodes that are up and run Consul services, and files its reports in the ledger. */
export class ConsulIntake {
  readonly source: ConsulSource;
  readonly #nomad: NomadApi;
  readonly #ledger: Ledger;
  readonly #tenancy: Tenancy;
  /** Nomad's latest list of nodes. An allocation can reach us before its node does. */
  #nodes = new Map<string, ClusterNode>();
  readonly #wanted = new Set<string>();
  /** What Consul calls each node, and at which version of the node Nomad said so. */
  readonly #places = new Map<string, { place: ConsulNode | null; version: number | undefined }>();

  constructor(catalog: Catalog, nomad: NomadApi, ledger: Ledger, context: SourceContext) {
    this.#nomad = nomad;
    this.#ledger = ledger;
    this.#tenancy = catalog.tenancy;
    this.source = new ConsulSource(catalog, this.#file.bind(this), context);
  }

  /** An allocation is new or has changed. `atStart`: it is from the last writer or Nomad's first list, not from a change. */
  placed(evidence: Evidence, atStart: boolean): void {
    const { nodeId } = evidence.placement;
    if (!this.#usesConsul(evidence) || this.#nodes.get(nodeId)?.down) return;
    if (!this.#wanted.has(nodeId)) this.#want(nodeId);
    if (atStart) this.#expect(nodeId);
    else this.source.look(nodeId);
    this.#review(nodeId);
  }

  /** An allocation on this node has left the ledger. */
  ended(nodeId: string): void {
    if (this.#wanted.has(nodeId)) this.#review(nodeId);
  }

  /** Drops the nodes that are gone or down, takes back those that are up, and looks up again those that have changed. */
  setNodes(nodes: ClusterNode[]): void {
    const before = this.#nodes;
    this.#nodes = new Map(nodes.map((each) => [each.node.id, each]));
    for (const id of this.#places.keys()) if (!this.#nodes.has(id)) this.#places.delete(id);
    for (const id of this.#wanted) if (this.#nodes.get(id)?.down !== false) this.#drop(id);
    for (const [id, { down, version }] of this.#nodes) {
      if (down || before.get(id)?.version === version) continue;
      if (this.#wanted.has(id)) this.#locate(id);
      else if (this.#ledger.onNode(id).some((evidence) => this.#usesConsul(evidence))) {
        this.#want(id);
        this.#expect(id);
      }
    }
  }

  #want(id: string): void {
    this.#wanted.add(id);
    const known = this.#places.get(id);
    if (known?.place) this.source.follow(id, known.place);
    if (known === undefined || known.version !== this.#nodes.get(id)?.version) this.#locate(id);
  }

  /** A node that has no Consul agent has nothing to wait for. */
  #expect(id: string): void {
    if (this.#places.get(id)?.place !== null) this.source.expect(id);
  }

  #drop(id: string): void {
    this.#wanted.delete(id);
    this.#nomad.queue.drop(locateKey(id));
    this.source.drop(id);
  }

  #locate(id: string): void {
    this.#nomad.queue.add(locateKey(id), {
      run: async (signal) => {
        const version = this.#nodes.get(id)?.version;
        const place = await readConsulNode(this.#nomad, id, signal);
        this.#places.set(id, { place, version });
        if (!this.#wanted.has(id)) return;
        if (place === null) this.source.drop(id);
        else this.source.follow(id, place);
      },
      // A name that we had before most likely still holds, and the node is read under it meanwhile.
      failed: (error) => {
        if (!this.#places.get(id)?.place) this.source.monitor.fail(id, error, true);
      },
    });
  }

  /** Tells the source whether the node still needs following, and whether something is due there. */
  #review(nodeId: string): void {
    const users = this.#ledger.onNode(nodeId).filter((evidence) => this.#usesConsul(evidence));
    if (users.length === 0) this.#drop(nodeId);
    else this.source.setAwaited(nodeId, users.some(this.#awaitsConsul, this));
  }

  /** Goes through the node's own allocations, so what a node says about any other is ignored. */
  #file(nodeId: string, { registrations, malformed }: NodeReport): void {
    for (const { placement } of this.#ledger.onNode(nodeId)) {
      if (malformed.has(placement.id)) continue;
      fileRegistrations(this.#ledger, placement.id, "consul", registrations.get(placement.id) ?? NONE);
    }
    this.#review(nodeId);
  }

  /**
   * A node in another partition or cluster is unknown to the Consul that we read, so following it could only fail.
   * Another namespace is worth a look: Nomad's community edition ignores the job's, and registers in the default one.
   */
  #usesConsul(evidence: Evidence): boolean {
    const { ns } = this.#tenancy;
    return (
      registeredIn(evidence, "consul") > 0 ||
      evidence.placement.spec.services.some((each) => this.#reads({ ...each, tenancy: { ...each.tenancy, ns } }))
    );
  }

  /** Whether a running allocation lacks a registration or a check that we expect to see. */
  #awaitsConsul(evidence: Evidence): boolean {
    const { placement, registrations } = evidence;
    if (placement.state !== "running") return false;
    return (
      unregistered(evidence).some((service) => this.#reads(service)) ||
      [...declarations(placement, registrations)].some(
        ([{ checks }, [declared]]) => checks !== undefined && checks.count < (declared?.checks ?? 0),
      )
    );
  }

  #reads(service: ServiceSpec): boolean {
    const rules = { consul: true, consulTenancy: this.#tenancy };
    return service.provider === "consul" && unreadReason(service, rules) === null;
  }
}

function locateKey(nodeId: string): string {
  return `consul name of ${nodeId}`;
}
