import { PolicyIntake, type PolicyOptions } from "../controller/policy-intake.ts";
import { withResults } from "../evidence/checks.ts";
import { claimsUnder } from "../evidence/claims.ts";
import { type Evidence, type Placement, type ResolveSettings, runOf } from "../evidence/evidence.ts";
import { type PackedEvidence, unpackEvidence } from "../evidence/packed.ts";
import { sightingUnder } from "../evidence/sightings.ts";
import { NODE_NAMES_TABLE, nodeNamesTable } from "../feed/node-names.ts";
import type { Inheritance } from "../feed/store.ts";
import type { WriterSettings } from "../feed/writer-settings.ts";
import type { Upstream } from "../http/upstream.ts";
import { together } from "../loop/together.ts";
import { NONE } from "../model/intern.ts";
import type { Provider } from "../model/record.ts";
import type { SourceStatus } from "../model/status.ts";
import type { AgentOptions } from "../sources/agents/source.ts";
import type { Catalog } from "../sources/consul/catalog.ts";
import type { ClusterNode, Source, SourceContext } from "../sources/contract.ts";
import { NomadApi } from "../sources/nomad/api.ts";
import type { JobReader } from "../sources/nomad/job.ts";
import { NomadSource } from "../sources/nomad/source.ts";
import { sameJson } from "../util/same-json.ts";
import { AgentIntake } from "./agents.ts";
import { ChecksIntake } from "./checks.ts";
import { ConsulIntake } from "./consul.ts";
import { Ledger } from "./ledger.ts";
import { fileRegistrations, uses } from "./registrations.ts";

export interface WatcherOptions extends Omit<SourceContext, "statusChanged"> {
  nomad: Upstream;
  consul: Catalog | undefined;
  agents: AgentOptions | undefined;
  scopes: ResolveSettings["scopes"];
  jobs: JobReader;
  policies: PolicyOptions | undefined;
}

/** Runs the sources, tells them what to look at, and files what they find in the ledger. */
export class Watcher {
  readonly ledger: Ledger;
  readonly settings: WriterSettings;
  readonly #jobs: JobReader;
  readonly #nomad: NomadSource;
  readonly #checks: ChecksIntake;
  readonly #consul: ConsulIntake | undefined;
  readonly #agents: AgentIntake | undefined;
  readonly #policies: PolicyIntake | undefined;
  readonly #sources: Source[];
  readonly #remembered: ReadonlyMap<string, PackedEvidence>;
  /** The inherited allocations whose jobs were read with other settings, or by another release. */
  readonly #outdated = new Set<string>();
  #sharedNodeNames: string[] = [];
  /** Nomad's time of the oldest change that has not been published. */
  oldestChangeMs: number | null = null;

  constructor(options: WatcherOptions, region: string, remembered: Inheritance["remembered"] = new Map()) {
    this.#remembered = remembered;
    this.#jobs = options.jobs;
    const { scopes, consul } = options;
    const ledger = new Ledger({ region, scopes, consul: consul !== undefined, consulTenancy: consul?.tenancy });
    this.ledger = ledger;
    const { metaKeys } = options.jobs;
    this.settings = {
      metaKeys,
      policies: options.policies !== undefined,
      ...(options.policies && { operatorNamespace: options.policies.operatorNamespace }),
    };
    const context = { log: options.log, meter: options.meter, statusChanged: () => ledger.changed.notify() };
    const api = new NomadApi(options.nomad, region);

    this.#checks = new ChecksIntake(api, ledger, context);
    const agents = options.agents ?? options.policies?.reports;
    this.#agents = agents && new AgentIntake(agents, ledger, context);
    this.#consul = options.consul && new ConsulIntake(options.consul, api, ledger, context);
    const { policies, nomad, log } = options;
    const silenceChanged = (nodeId: string, silent: boolean): void => this.#agents?.setSilent(nodeId, silent);
    this.#policies = policies && new PolicyIntake(policies, ledger, { nomad, region, metaKeys, log, silenceChanged });
    this.#nomad = new NomadSource(
      api,
      options.jobs,
      {
        placed: this.#placed.bind(this),
        ended: this.#ended.bind(this),
        nodes: this.#nodes.bind(this),
        registered: (id, registrations) => fileRegistrations(ledger, id, "nomad", registrations),
      },
      { has: (id) => ledger.has(id), get: (id) => ledger.version(id), keys: () => ledger.ids() },
      context,
    );
    this.#sources = [this.#nomad, this.#consul?.source, this.#agents?.source, this.#checks.source].filter(
      (source) => source !== undefined,
    );
  }

  /** Whether Nomad has been read in full once. Until then nothing may be published. */
  get listed(): boolean {
    return this.#nomad.listed;
  }

  /** Whether some source has neither answered nor failed yet. */
  get awaited(): boolean {
    return this.#sources.some(({ monitor }) => monitor.awaited);
  }

  /** Whether some allocation has yet to be read with our `settings`. */
  get outdated(): boolean {
    return this.#outdated.size > 0;
  }

  /** Nomad's also names the nodes that share a name, which no record shows. */
  statuses(): SourceStatus[] {
    const facts = this.#sharedNodeNames.length > 0 && { sharedNodeNames: this.#sharedNodeNames };
    const inUse = this.#sources.filter((source) => source !== this.#checks.source || !this.#checks.source.idle);
    return inUse.map((source) => ({ ...source.monitor.status(), ...(source === this.#nomad && facts) }));
  }

  async run(signal: AbortSignal): Promise<void> {
    await together(
      signal,
      [...this.#sources, ...(this.#policies ? [this.#policies] : [])].map((source) => source.run.bind(source)),
    );
  }

  /** Before `run`, takes in what the last writer knew of an allocation, which stands until each source has answered. */
  adopt(packed: PackedEvidence): void {
    const stored = unpackEvidence(packed);
    const kept = withResults(this.#inherit(stored, ["nomad", "consul"]), stored.checks);
    this.ledger.set(kept, sameJson(kept, stored) ? packed : undefined);
    this.#nomad.adopt(stored.placement);
    if (!this.#jobs.isCurrent(stored.placement.spec)) this.#outdated.add(stored.placement.id);
    this.#consul?.placed(stored, true);
  }

  /** Evidence from a source that is no longer configured could never be withdrawn, so it is dropped. */
  #inherit({ placement, registrations, claims, sighting }: Evidence, providers: Provider[]): Evidence {
    const kept = (provider: Provider): boolean =>
      providers.includes(provider) && (provider === "nomad" || this.#consul !== undefined);
    if (sighting !== null) this.#policies?.enforcers.expect(placement.nodeId);
    return {
      placement,
      registrations: registrations.filter(({ service }) => kept(service.provider)),
      claims: claims.filter(({ provider }) => kept(provider)),
      sighting: this.#agents === undefined ? null : sighting,
    };
  }

  /** What Consul and the agents had said of an allocation before a restart. Nomad is asked anew. */
  #recall(id: string): Evidence | undefined {
    const packed = this.#remembered.get(id);
    return packed && this.#inherit(unpackEvidence(packed), ["consul"]);
  }

  #placed(placement: Placement, modifiedAtMs: number): void {
    const { id } = placement;
    const isNew = !this.ledger.has(id);
    const old = isNew ? this.#recall(id) : this.ledger.get(id);
    this.#outdated.delete(id);
    let evidence: Evidence = {
      placement,
      registrations: old?.registrations ?? NONE,
      claims: old === undefined ? NONE : claimsUnder(placement, old),
      sighting: old === undefined ? null : sightingUnder(placement, old),
    };
    evidence =
      old === undefined && this.listed ? this.#checks.justPlaced(evidence) : withResults(evidence, old?.checks);
    if (isNew) evidence = this.#agents?.withEarlySighting(evidence) ?? evidence;
    this.ledger.set(evidence);

    this.#agents?.placed(placement);
    this.#consul?.placed(evidence, !this.listed);
    if (!this.listed) return;
    // Nomad announces changes to its own registrations. But a new run, or a new job, gives the same ones a new meaning.
    const newRun = placement.runs.some(({ task, endedUs }) => old && runOf(old.placement, task).endedUs !== endedUs);
    if (uses(evidence, "nomad") && (newRun || old?.placement.spec !== placement.spec)) this.#nomad.services.look(id);
    // Not every change moves Nomad's time, but one that gives an address does.
    if (placement.ips.join() !== (old?.placement.ips.join() ?? "")) this.oldestChangeMs ??= modifiedAtMs;
  }

  #ended(id: string): void {
    const nodeId = this.ledger.get(id)?.placement.nodeId;
    this.ledger.delete(id);
    this.#outdated.delete(id);
    if (nodeId !== undefined) this.#consul?.ended(nodeId);
  }

  #nodes(nodes: ClusterNode[]): void {
    this.#sharedNodeNames = sharedNames(nodes);
    this.ledger.setNodes(nodes.map(({ node }) => node));
    this.ledger.setTable(NODE_NAMES_TABLE, nodeNamesTable(nodes.map(({ node }) => node)));
    this.#consul?.setNodes(nodes);
    this.#agents?.setNodes(nodes);
    this.#policies?.setNodes(nodes);
  }
}

/** The names that more than one node goes by. A node that is down was usually replaced by the one with its name. */
function sharedNames(nodes: ClusterNode[]): string[] {
  const names = nodes.flatMap(({ node, down }) => (down ? [] : node.name)).sort();
  return [...new Set(names.filter((name, position) => name === names[position - 1]))];
}
