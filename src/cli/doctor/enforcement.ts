import { existsSync } from "node:fs";
import { pino } from "pino";
import { gateInUseSince } from "../../agent/enforce/gate/check.ts";
import { observeOnce } from "../../agent/enforce/observe-once.ts";
import type { Rules } from "../../agent/enforce/rules/rules.ts";
import { directoriesOf, loadRules, rulesPath } from "../../agent/enforce/rules/saved-rules.ts";
import { GUARD_TABLE } from "../../agent/enforce/tables/guards.ts";
import { WORKLOAD_TABLE } from "../../agent/enforce/tables/workload.ts";
import { Observer } from "../../agent/observer.ts";
import type { Finding } from "../../model/finding.ts";
import { gateFix } from "../../model/reasons.ts";
import { type Listing, listTable, skimTable } from "../../nftables/listing.ts";
import { NamespaceGone } from "../../nftables/nft.ts";
import { type ProbeFlags, probeOptions } from "../probe-flags.ts";
import { attempt, finding } from "./finding.ts";

const RUN_AGENT = "start `allocwatch agent --enforce` on this node, and read its log";

/** What can be seen only on a node that enforces. The service's own check covers all nodes, from their reports. */
export async function checkEnforcement(flags: ProbeFlags, signal: AbortSignal): Promise<Finding[]> {
  const { own } = directoriesOf(flags);
  if (!existsSync(own)) {
    return [finding("node rules", "skip", `no agent enforces on this machine: there is no ${own}`)];
  }
  const nft = await attempt("node nftables", "install nftables, and run doctor as root", async () => {
    await listTable(GUARD_TABLE);
    return "nft works";
  });
  if (nft.result === "fail") return [nft];
  return [nft, await attempt("node rules", RUN_AGENT, () => checkRules(flags, own, signal)), checkGate(own)];
}

async function checkRules(flags: ProbeFlags, own: string, signal: AbortSignal): Promise<string | Finding> {
  const rules = loadRules(own)?.rules;
  if (rules === undefined) {
    const fix =
      "point the agent's ALLOCWATCH_ADDR at a service that runs with --policies, and give both one ALLOCWATCH_AGENT_TOKEN";
    return finding("node rules", "fail", `the agent has never had any: there is no ${rulesPath(own)}`, fix);
  }
  if (rules.index === 0) return finding("node rules", "skip", "enforcement has been switched off");
  if (rules.index === null) {
    return finding("node rules", "warn", "they are still those of an earlier release", "upgrade the service too");
  }
  const { namespaces } = await observeOnce(new Observer(probeOptions(flags, pino({ level: "silent" }))), signal);
  const governed = namespaces.filter(({ allocationId }) => filtersOf(rules, allocationId).length > 0);
  const open: string[] = [];
  for (const namespace of governed) {
    try {
      if (!isIntact(await skimTable(WORKLOAD_TABLE, [], namespace))) open.push(namespace.allocationId.slice(0, 8));
    } catch (error) {
      if (!(error instanceof NamespaceGone)) throw error;
    }
  }
  if (open.length > 0) throw new Error(`the kernel lacks the rules of the allocations ${open.join(", ")}`);
  const guards = governed.some(({ allocationId }) => filtersOf(rules, allocationId).includes("ingress"));
  if (guards && !isIntact(await listTable(GUARD_TABLE))) throw new Error("the kernel lacks the node's guards");
  return `${governed.length} governed namespaces have their table, as of index ${rules.index}`;
}

function filtersOf({ allocations }: Rules, id: string): ("ingress" | "egress")[] {
  const allocation = allocations.find((each) => each.id === id);
  return (["ingress", "egress"] as const).filter((direction) => allocation?.[direction]);
}

function isIntact(listing: Listing | null): boolean {
  return listing !== null && !listing.dormant && [...listing.chains.values()].every((rules) => rules.length > 0);
}

function checkGate(own: string): Finding {
  if (gateInUseSince(own) !== null) return finding("node gate", "ok", "Nomad runs it");
  return finding(
    "node gate",
    "warn",
    "Nomad has not run it, so a task can lose its first packets, and on macvlan a governed one starts open",
    gateFix("on this node"),
  );
}
