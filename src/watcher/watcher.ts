import type { Upstream } from "../http/upstream.ts";
import { together } from "../loop/together.ts";
import type { AllocationNet } from "../model/agent-report.ts";
import { claimsUnder, withRegistrations } from "../model/claims.ts";
import { type Evidence, NONE, type Placement, type Registration, runOf } from "../model/evidence.ts";
import type { SourceStatus } from "../model/health.ts";
import type { Provider } from "../model/record.ts";
import type { Rules } from "../model/resolve.ts";
import { sightingUnder, withSighting } from "../model/sightings.ts";
import { type AgentOptions, AgentSource } from "../sources/agents/source.ts";
import type { Catalog } from "../sources/consul/catalog.ts";
import { ConsulSource } from "../sources/consul/source.ts";
import type { ClusterNode, Registrations, Source, SourceContext } from "../sources/contract.ts";
import { NomadApi } from "../sources/nomad/api.ts";
import { readConsulNode } from "../sources/nomad/nodes.ts";
import { NomadSource } from "../sources/nomad/source.ts";
import { Ledger } from "./ledger.ts";

export interface WatcherOptions extends Omit<SourceContext, "statusChanged"> {
  nomad: Upstream;
  consul: Catalog | undefined;
  agents: AgentOptions | undefined;
  scopes: Rules["scopes"];
}

/** Runs the sources, tells them what to look at, and files what they find in the ledger. */
export class Watcher {
  readonly ledger: Ledger;
  readonly #nomad: NomadSource;
  readonly #consul: ConsulSource | undefined;
  readonly #agents: AgentSource | undefined;
  readonly #sources: Source[];
  /** Each agent's last word, as far as it concerns allocations that Nomad has yet to show us. */
  readonly #ahead = new Map<string, { allocations: AllocationNet[]; watched: boolean }>();
  /** Nomad's time of the oldest change that has not been published. */
  oldestChangeMs: number | null = null;

  /** `stored` is what the last writer knew. It stands until each source has answered. */
  constructor(options: WatcherOptions, region: string, stored: Iterable<Evidence>) {
    const ledger = new Ledger({ region, scopes: options.scopes, consul: options.consul !== undefined });
    this.ledger = ledger;
    const context = { log: options.log, meter: options.meter, statusChanged: () => ledger.changed.notify() };
    const api = new NomadApi(options.nomad, region);

    this.#agents = options.agents && new AgentSource(options.agents, { sighted: this.#sighted.bind(this) }, context);
    this.#consul =
      options.consul &&
      new ConsulSource(
        options.consul,
        {
          locate: (nodeId, signal) => readConsulNode(api, nodeId, signal),
          needs: (nodeId) => ledger.onNode(nodeId).some((evidence) => uses(evidence, "consul")),
          awaits: (nodeId) => ledger.onNode(nodeId).some(lacksConsulRegistrations),
          registered: this.#registeredInConsul.bind(this),
        },
        context,
      );
    for (const evidence of stored) this.#adopt(evidence);
    this.#nomad = new NomadSource(
      api,
      {
        placed: this.#placed.bind(this),
        ended: (id) => ledger.delete(id),
        nodes: this.#nodes.bind(this),
        registered: (id, registrations) => this.#registered(ledger.get(id), "nomad", registrations),
        withRegistrations: () =>
          [...ledger.all()]
            .filter((evidence) => registeredIn(evidence, "nomad") > 0)
            .map(({ placement }) => placement.id),
      },
      Array.from(ledger.all(), ({ placement }) => placement),
      context,
    );
    this.#sources = [this.#nomad, this.#consul, this.#agents].filter((source) => source !== undefined);
  }

  /** Whether Nomad has been read in full once. Until then nothing may be published. */
  get whole(): boolean {
    return this.#nomad.whole;
  }

  /** Whether some source has neither answered nor failed yet. */
  get awaited(): boolean {
    return this.#sources.some(({ monitor }) => monitor.awaited);
  }

  statuses(): SourceStatus[] {
    return this.#sources.map(({ monitor }) => monitor.status());
  }

  async run(signal: AbortSignal): Promise<void> {
    await together(
      signal,
      this.#sources.map((source) => source.run.bind(source)),
    );
  }

  /** Evidence from a source that is no longer configured could never be withdrawn, so it is dropped. */
  #adopt(stored: Evidence): void {
    const kept = (provider: Provider): boolean => provider === "nomad" || this.#consul !== undefined;
    this.ledger.set({
      placement: stored.placement,
      registrations:
        stored.registrations.length === 0 ? NONE : stored.registrations.filter(({ service }) => kept(service.provider)),
      claims: stored.claims.length === 0 ? NONE : stored.claims.filter(({ provider }) => kept(provider)),
      sighting: this.#agents === undefined ? null : stored.sighting,
    });
    if (uses(stored, "consul")) this.#consul?.look(stored.placement.nodeId);
  }

  #placed(placement: Placement, modifiedAtMs: number): void {
    const { id, nodeId } = placement;
    const old = this.ledger.get(id);
    let evidence: Evidence = {
      placement,
      registrations: old?.registrations ?? NONE,
      claims: old === undefined ? NONE : claimsUnder(placement, old),
      sighting: old === undefined ? null : sightingUnder(placement, old),
    };
    const ahead = old === undefined ? this.#ahead.get(nodeId) : undefined;
    if (ahead !== undefined) {
      evidence = withSighting(
        evidence,
        ahead.allocations.find((net) => net.id === id),
        ahead.watched,
      );
    }
    this.ledger.set(evidence);

    if (uses(evidence, "consul")) this.#consul?.look(nodeId, !this.whole);
    if (!this.whole) return;
    // Nomad announces changes to its own registrations. But a new run, or a new job, gives the same ones a new meaning.
    const newRun = placement.runs.some(({ task, endedUs }) => old && runOf(old.placement, task).endedUs !== endedUs);
    if (uses(evidence, "nomad") && (newRun || old?.placement.spec !== placement.spec)) this.#nomad.services.look(id);
    // Not every change moves Nomad's time, but one that gives an address does.
    if (placement.ips.join() !== (old?.placement.ips.join() ?? "")) this.oldestChangeMs ??= modifiedAtMs;
  }

  #nodes(nodes: ClusterNode[]): void {
    this.ledger.setNodes(nodes.map(({ node }) => node));
    this.#consul?.setNodes(nodes);
    this.#agents?.setNodes(nodes);
    const up = new Set(nodes.filter(({ down }) => !down).map(({ node }) => node.id));
    for (const nodeId of this.#ahead.keys()) if (!up.has(nodeId)) this.#ahead.delete(nodeId);
  }

  #registered(evidence: Evidence | undefined, provider: Provider, registrations: readonly Registration[]): void {
    if (evidence === undefined || (registrations.length === 0 && registeredIn(evidence, provider) === 0)) return;
    this.ledger.set(withRegistrations(evidence, provider, registrations));
  }

  // These two go through the node's own allocations, so what a node says about any other is ignored.

  #registeredInConsul(nodeId: string, registrations: Registrations): void {
    for (const evidence of this.ledger.onNode(nodeId)) {
      this.#registered(evidence, "consul", registrations.get(evidence.placement.id) ?? NONE);
    }
  }

  #sighted(nodeId: string, allocations: AllocationNet[], watched: boolean): void {
    const unmatched = new Map(allocations.map((net) => [net.id, net]));
    for (const evidence of this.ledger.onNode(nodeId)) {
      const { id } = evidence.placement;
      this.ledger.set(withSighting(evidence, unmatched.get(id), watched));
      unmatched.delete(id);
    }
    this.#ahead.set(nodeId, { allocations: [...unmatched.values()], watched });
  }
}

function registeredIn({ registrations }: Evidence, provider: Provider): number {
  return registrations.filter(({ service }) => service.provider === provider).length;
}

function declaredIn({ placement }: Evidence, provider: Provider): number {
  return placement.spec.services.filter((service) => service.provider === provider).length;
}

function uses(evidence: Evidence, provider: Provider): boolean {
  return declaredIn(evidence, provider) > 0 || registeredIn(evidence, provider) > 0;
}

function lacksConsulRegistrations(evidence: Evidence): boolean {
  return evidence.placement.state === "running" && registeredIn(evidence, "consul") < declaredIn(evidence, "consul");
}
