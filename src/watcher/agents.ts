import { agentSeesChecks, withResults } from "../evidence/checks.ts";
import type { CheckResult, Evidence, Placement } from "../evidence/evidence.ts";
import { withChecks, withSighting } from "../evidence/sightings.ts";
import { type AgentReport, type AllocationNet, CLIENT_STATE_PROBE } from "../protocol/agent-report.ts";
import { type Inbox, PushedAgentSource } from "../sources/agents/pushed.ts";
import { type AgentOptions, AgentSource } from "../sources/agents/source.ts";
import type { ClusterNode, SourceContext } from "../sources/contract.ts";
import { MultiMap } from "../util/multimap.ts";
import { sameJson } from "../util/same-json.ts";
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

/** What a report says of one allocation. */
type Said = [net: AllocationNet | undefined, watched: boolean, checks: CheckResult[] | undefined];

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
    const { id, nodeId } = evidence.placement;
    const ahead = this.#ahead.get(nodeId);
    return ahead === undefined ? evidence : withSaid(evidence, take(ahead, id));
  }

  /** What a report proves depends on what Nomad has said, so the node's next one is filed even if it is the same. */
  placed({ nodeId }: Placement): void {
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
    for (const evidence of this.#ledger.onNode(nodeId)) {
      const filed = withSaid(evidence, take(seen, evidence.placement.id));
      // A report repeats all of a node's allocations for a change in one, and the others need not be packed again.
      if (!sameJson(filed, evidence)) this.#ledger.set(filed);
    }
    this.#ahead.set(nodeId, seen);
  }

  /** What the agent last saw stands, but nothing more is to be expected from it. */
  #failed(nodeId: string): void {
    this.#takeBack(nodeId, (evidence) => withSighting(evidence, undefined, false));
  }

  /** Nothing could ever correct what that agent saw, so it is dropped. */
  #withdrawn(nodeId: string): void {
    this.#takeBack(nodeId, (evidence) => ({ ...evidence, sighting: null }));
  }

  #takeBack(nodeId: string, change: (evidence: Evidence) => Evidence): void {
    for (const evidence of this.#ledger.onNode(nodeId)) this.#ledger.set(change(evidence));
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

/** Takes what concerns one allocation out of the report. */
function take({ nets, checks, watched, unreadable }: Seen, id: string): Said {
  const net = nets.get(id);
  nets.delete(id);
  return [net, watched && !unreadable.has(id), checks === null ? undefined : [...checks.take(id)]];
}

function withSaid(evidence: Evidence, [net, watched, checks]: Said): Evidence {
  const checked = withChecks(withSighting(evidence, net, watched), checks);
  // What Nomad's API said would be old by the time that the agent next fails.
  return agentSeesChecks(checked) ? withResults(checked, undefined) : checked;
}
