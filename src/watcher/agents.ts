import { agentSeesChecks, withResults } from "../evidence/checks.ts";
import type { CheckResult, Evidence } from "../evidence/evidence.ts";
import { withChecks, withSighting } from "../evidence/sightings.ts";
import { type AgentReport, type AllocationNet, CLIENT_STATE_PROBE } from "../protocol/agent-report.ts";
import { type Inbox, PushedAgentSource } from "../sources/agents/pushed.ts";
import { type AgentOptions, AgentSource } from "../sources/agents/source.ts";
import type { ClusterNode, SourceContext } from "../sources/contract.ts";
import { MultiMap } from "../util/multimap.ts";
import type { Ledger } from "./ledger.ts";

/** An agent's report, by allocation. */
interface Seen {
  nets: Map<string, AllocationNet>;
  /** Null when the agent does not see Nomad's checks. */
  checks: MultiMap<CheckResult> | null;
  /** The agent sees the tasks of every driver, except in the `unreadable` allocations. */
  watched: boolean;
  unreadable: ReadonlySet<string>;
}

/** Files what the nodes' agents report in the ledger. */
export class AgentIntake {
  readonly source: AgentSource | PushedAgentSource;
  readonly #ledger: Ledger;
  /** Each agent's last report, as far as it concerns allocations that Nomad has yet to show us. */
  readonly #ahead = new Map<string, Seen>();

  /** The agents are asked at their URLs, or else leave their reports in an inbox. */
  constructor(from: AgentOptions | Inbox, ledger: Ledger, context: SourceContext) {
    this.#ledger = ledger;
    const sink = {
      reported: this.#reported.bind(this),
      failed: this.#failed.bind(this),
      withdrawn: this.#withdrawn.bind(this),
      backlog: () => ledger.backlog,
    };
    this.source =
      "urlTemplate" in from ? new AgentSource(from, sink, context) : new PushedAgentSource(from, sink, context);
  }

  /** Adds what the node's agent has already said of an allocation that Nomad shows for the first time. */
  withEarlySighting(evidence: Evidence): Evidence {
    const ahead = this.#ahead.get(evidence.placement.nodeId);
    return ahead === undefined ? evidence : take(ahead, evidence);
  }

  /** What a report proves depends on what Nomad has said, so the node's next one is filed even if it is the same. */
  placed(nodeId: string): void {
    this.source.look(nodeId);
  }

  /** An agent that is asked at its URL shows for itself whether it answers. */
  setSilent(nodeId: string, silent: boolean): void {
    if (this.source instanceof PushedAgentSource) this.source.setSilent(nodeId, silent);
  }

  setNodes(nodes: ClusterNode[]): void {
    this.source.setNodes(nodes);
    const up = new Set(nodes.filter(({ down }) => !down).map(({ node }) => node.id));
    for (const nodeId of this.#ahead.keys()) if (!up.has(nodeId)) this.#ahead.delete(nodeId);
  }

  /** Goes through the node's own allocations, so what a node says about any other is ignored. */
  #reported(nodeId: string, report: AgentReport): void {
    const seen = byAllocation(report);
    for (const evidence of this.#ledger.onNode(nodeId)) this.#ledger.set(take(seen, evidence));
    this.#ahead.set(nodeId, seen);
  }

  /** What the agent last saw stands, but nothing more is to be expected from it. */
  #failed(nodeId: string): void {
    for (const evidence of this.#ledger.onNode(nodeId)) this.#ledger.set(withSighting(evidence, undefined, false));
    this.#ahead.delete(nodeId);
  }

  /** Nothing could ever correct what that agent saw, so it is dropped. */
  #withdrawn(nodeId: string): void {
    for (const evidence of this.#ledger.onNode(nodeId)) this.#ledger.set({ ...evidence, sighting: null });
    this.#ahead.delete(nodeId);
  }
}

function byAllocation({ probes, allocations, unreadable, checks }: AgentReport): Seen {
  const seen: Seen = {
    nets: new Map(allocations.map((net) => [net.id, net])),
    checks: checks === undefined ? null : new MultiMap(),
    watched: probes.some(({ name, state }) => name === CLIENT_STATE_PROBE && state !== "off"),
    unreadable: new Set(unreadable),
  };
  for (const { allocationId, ...check } of checks ?? []) seen.checks?.add(allocationId, check);
  return seen;
}

/** Moves what concerns one allocation from the report into its evidence. */
function take({ nets, checks, watched, unreadable }: Seen, evidence: Evidence): Evidence {
  const { id } = evidence.placement;
  const sighted = withSighting(evidence, nets.get(id), watched && !unreadable.has(id));
  const results = [...(checks?.get(id) ?? [])];
  nets.delete(id);
  for (const result of results) checks?.delete(id, result);
  const checked = withChecks(sighted, checks === null ? undefined : results);
  // What Nomad's API said would be old by the time that the agent next fails.
  return agentSeesChecks(checked) ? withResults(checked, undefined) : checked;
}
