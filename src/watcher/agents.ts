import { agentSeesChecks, withResults } from "../evidence/checks.ts";
import type { CheckResult, Evidence, Placement } from "../evidence/evidence.ts";
import { withChecks, withSighting } from "../evidence/sightings.ts";
import { type AgentReport, type AllocationNet, CLIENT_STATE_PROBE } from "../protocol/agent-report.ts";
import { type Inbox, PushedAgentSource } from "../sources/agents/pushed.ts";
import { type AgentOptions, AgentSource } from "../sources/agents/source.ts";
import type { ClusterNode, SourceContext } from "../sources/contract.ts";
import { sameJson } from "../util/same-json.ts";
import type { Ledger } from "./ledger.ts";

/** What a report says of one allocation. */
interface Said {
  net?: AllocationNet;
  /** The agent sees the tasks of every driver there. */
  watched: boolean;
  /** Absent when the agent does not see Nomad's checks. */
  checks?: CheckResult[];
}

/** An agent's report, by allocation. */
interface Seen<T> {
  mentioned: Map<string, T>;
  others: Said;
}

/** Files what the nodes' agents report in the ledger. */
export class AgentIntake {
  readonly source: AgentSource | PushedAgentSource;
  readonly #ledger: Ledger;
  /**
   * Each agent's last report, as far as it concerns allocations that Nomad has yet to show us. At a cold start that is
   * the whole cluster, so it is held as JSON: the objects would take twice the memory.
   */
  readonly #ahead = new Map<string, Seen<string>>();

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
    if (ahead === undefined) return evidence;
    const json = ahead.mentioned.get(id);
    ahead.mentioned.delete(id);
    return withSaid(evidence, json === undefined ? ahead.others : (JSON.parse(json) as Said));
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
    const { mentioned, others } = byAllocation(report);
    for (const evidence of this.#ledger.onNode(nodeId)) {
      const { id } = evidence.placement;
      const filed = withSaid(evidence, mentioned.get(id) ?? others);
      mentioned.delete(id);
      // A report repeats all of a node's allocations for a change in one, and the others need not be packed again.
      if (!sameJson(filed, evidence)) this.#ledger.set(filed);
    }
    const ahead = new Map(Array.from(mentioned, ([id, said]) => [id, JSON.stringify(said)]));
    this.#ahead.set(nodeId, { mentioned: ahead, others });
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

function byAllocation({ probes, allocations, unreadable = [], checks }: AgentReport): Seen<Said> {
  const watched = probes.some(({ name, state }) => name === CLIENT_STATE_PROBE && state !== "off");
  const nothing = (): Said => (checks === undefined ? { watched } : { watched, checks: [] });
  const mentioned = new Map<string, Said>();
  const about = (id: string): Said => {
    const said = mentioned.get(id) ?? nothing();
    mentioned.set(id, said);
    return said;
  };
  for (const net of allocations) about(net.id).net = net;
  for (const id of unreadable) about(id).watched = false;
  for (const { allocationId, ...check } of checks ?? []) about(allocationId).checks?.push(check);
  return { mentioned, others: nothing() };
}

function withSaid(evidence: Evidence, { net, watched, checks }: Said): Evidence {
  const checked = withChecks(withSighting(evidence, net, watched), checks);
  // What Nomad's API said would be old by the time that the agent next fails.
  return agentSeesChecks(checked) ? withResults(checked, undefined) : checked;
}
