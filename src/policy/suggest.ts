import { familyOf } from "../model/ip.ts";
import { compareText } from "../model/record.ts";
import { type ChainRule, DIRECTIONS, type Direction } from "../protocol/chain.ts";
import type { PolicyPort } from "../protocol/ports.ts";
import { describeParty, type Named, type NamedDenial, type Party, type Suggestion } from "./answers.ts";
import { describeDeniedPort } from "./denials.ts";
import { isRecorded, keptRules } from "./kept-rules.ts";
import type { Outsiders } from "./outsiders.ts";
import { type Policy, policyKey } from "./policy.ts";
import { describePort, isLabel } from "./ports.ts";
import { describePeers, describeRange, describeSelector, yamlList } from "./write.ts";

export interface Draft {
  namespace: string;
  job: string;
  /** The policies that govern each of the job's groups now. */
  groups: Policy[][];
  /** Of the job's ports. Null if it does not run. */
  labels: ReadonlySet<string> | null;
  asWritten(policy: Policy): Policy;
  outsiders: Outsiders;
  /** What their rules did not allow. */
  denials: NamedDenial[];
  /** Whether some are missing. */
  isCut: boolean;
  hasOtherGroups(peer: Named): boolean;
  /** The admin rule that denies the same traffic now, which no team's rule can open. */
  adminRuleAgainst(denial: NamedDenial): Pick<ChainRule, "policy" | "line"> | null;
}

/**
 * A team's policy that allows what a job may do now, and the traffic that was seen to be denied. It has only the
 * directions in which traffic is recorded. Null if there is none.
 */
export function suggest(draft: Draft): Suggestion | null {
  const { namespace, job, groups, denials } = draft;
  const directions = DIRECTIONS.filter((direction) => groups.some((policies) => isRecorded(policies, direction)));
  if (directions.length === 0) return null;
  const lines = [
    "# Drafted from the traffic that was seen. Read it first: it allows whoever has tried.",
    ...(draft.isCut ? ["# Some traffic is missing: there were more denials than can be kept."] : []),
    `select: ${describeSelector({ namespace: [namespace], job: [job] }, namespace)}`,
  ];
  const maxStale: number[] = [];
  for (const direction of directions) {
    const [kept, seen] = [keptRules(groups, direction, draft.asWritten, draft.outsiders), seenRules(draft, direction)];
    const repeated = kept.rules.flatMap(({ rule, policy }) => {
      // A rule for many jobs can have a label that this job lacks. It allows nothing, and `apply` would refuse it.
      const isLacking = (port: PolicyPort): boolean =>
        direction === "ingress" && "label" in port && draft.labels?.has(port.label) === false;
      const ports = rule.ports?.filter((port) => !isLacking(port)).map(describePort) ?? null;
      if (ports?.length === 0) return [];
      return ruleLines(direction, describePeers(rule, namespace), ports, `as in ${policyKey(policy)}`);
    });
    const rules = [...repeated, ...seen.rules];
    const leftOut = [...kept.leftOut, ...seen.leftOut].map((what) => comment(`Left out: ${what}`));
    lines.push(...leftOut, `${direction}:${rules.length === 0 ? " []" : ""}`, ...rules);
    maxStale.push(...kept.rules.flatMap(({ policy }) => policy.maxStaleMs ?? []));
  }
  if (maxStale.length > 0) lines.push(`maxStale: ${maxStale.reduce((a, b) => Math.min(a, b)) / 1_000}s`);
  const flows = denials.filter(({ direction }) => directions.includes(direction)).length;
  return { text: `${lines.join("\n")}\n`, flows };
}

function seenRules(draft: Draft, direction: Direction): { rules: string[]; leftOut: string[] } {
  const flows = draft.denials.filter((denial) => denial.direction === direction);
  const byPeer = new Map<string, { ports: Set<string>; packets: number; dropped: boolean }>();
  const skipped = new Set<string>();
  for (const denial of flows) {
    const party = direction === "ingress" ? denial.from : denial.to;
    const port = portOf(denial, party);
    const obstacle = whyNoPeer(party);
    const admin = draft.adminRuleAgainst(denial);
    if (denial.ports !== undefined) skipped.add(`a scan of ${describeDeniedPort(denial)} with ${describeParty(party)}`);
    else if (admin !== null) {
      const rule = `the admin rule on line ${admin.line} of ${admin.policy}`;
      skipped.add(`${port} with ${describeParty(party)}, which ${rule} denies before any team's policy`);
    } else if (direction === "ingress" && party.allocation === null && party.node !== null) {
      // The receiver sees only the node of a masqueraded sender. That node's own report names it.
      const isNamed = flows.some(
        ({ from, port }) => from.allocation && from.node === party.node && port === denial.port,
      );
      if (!isNamed) skipped.add(`${describeParty(party)} to ${port}, since its address stands for all that runs there`);
    } else if (port === null)
      skipped.add(`${denial.protocol} with ${describeParty(party)}, which \`ports\` cannot name`);
    else if (obstacle !== null) skipped.add(`${port} with ${describeParty(party)}, ${obstacle}`);
    else {
      const peer = peerOf(party, draft);
      const seen = byPeer.get(peer) ?? { ports: new Set(), packets: 0, dropped: false };
      seen.ports.add(port);
      byPeer.set(peer, {
        ...seen,
        packets: seen.packets + denial.packets,
        dropped: seen.dropped || denial.mode === "enforce",
      });
    }
  }
  const rules = [...byPeer]
    .sort(([a], [b]) => compareText(a, b))
    .flatMap(([peer, { ports, packets, dropped }]) => {
      const remark = `packets ${dropped ? "DROPPED" : "seen"}: ${packets}`;
      return ruleLines(direction, [peer], [...ports].sort(compareText), remark);
    });
  return { rules, leftOut: [...skipped].sort(compareText) };
}

/** Why no peer would stand for this end alone. */
function whyNoPeer({ allocation, node, scope, among, addresses }: Party): string | null {
  if (addresses !== undefined) return "which are too many to list";
  if (among !== undefined) return "since it is not certain who had that address";
  if (allocation === null)
    return scope === "node" && node === null ? "since that address is someone else's on every node" : null;
  return `${allocation.job}${allocation.group}`.includes("*") ? "whose name would match other jobs too" : null;
}

function peerOf({ allocation, ip, scope }: Party, { namespace, hasOtherGroups }: Draft): string {
  if (allocation === null && scope === "node") return "own-node";
  if (allocation === null) return describeRange({ cidr: `${ip}/${familyOf(ip ?? "") === 4 ? 32 : 128}`, except: [] });
  const job = [allocation.parentJob ?? allocation.job];
  const group = hasOtherGroups(allocation) && { group: [allocation.group] };
  return describeSelector({ namespace: [allocation.namespace], job, ...group }, namespace);
}

/** A label holds when a dynamic port gets another number. */
function portOf({ direction, protocol, port, label }: NamedDenial, peer: Party): string | null {
  if (protocol === "icmp") return "icmp";
  if ((protocol !== "tcp" && protocol !== "udp" && protocol !== "sctp") || !port) return null;
  const usable = label !== null && (direction === "ingress" || peer.allocation !== null) && isLabel(label);
  return describePort(usable ? { protocol, label, line: 0 } : { protocol, from: port, to: port });
}

function ruleLines(direction: Direction, peers: string[], ports: string[] | null, remark: string): string[] {
  return [
    `  - ${direction === "ingress" ? "from" : "to"}: [${peers.join(", ")}] ${comment(remark)}`,
    ...(ports === null ? [] : [`    ports: ${yamlList(ports)}`]),
  ];
}

/** A job's name must not end the comment, and so add a rule. */
function comment(text: string): string {
  return `# ${text.replace(/[\p{Cc}\p{Zl}\p{Zp}]/gu, " ")}`;
}
