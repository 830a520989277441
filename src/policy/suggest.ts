import { familyOf } from "../model/ip.ts";
import { compareText } from "../model/record.ts";
import { DIRECTIONS, type Direction } from "../protocol/chain.ts";
import { describeParty, type NamedDenial, type Party, type Suggestion } from "./answers.ts";
import { type Policy, policyKey } from "./policy.ts";
import { describePort, isLabel } from "./ports.ts";
import { describePeers, describeRange, describeSelector, yamlList } from "./write.ts";

export interface Draft {
  namespace: string;
  job: string;
  /** The policies that govern the job now. */
  policies: Policy[];
  /** What their rules did not allow. */
  denials: NamedDenial[];
}

/**
 * A policy that allows what a job's policies allow now, and the traffic that they were seen to deny. It has only the
 * directions that those policies have, since nothing is recorded in the others.
 */
export function suggest(draft: Draft): Suggestion {
  const { namespace, job, policies, denials } = draft;
  const lines = [
    "# Drafted from the traffic that was seen. Read it first: it allows whoever has tried.",
    `select: ${describeSelector({ namespace: [namespace], job: [job] }, namespace)}`,
  ];
  for (const direction of DIRECTIONS.filter((each) => policies.some((policy) => policy[each] !== null))) {
    const { rules, skipped } = seenRules(draft, direction);
    const all = [...keptRules(draft, direction), ...rules];
    lines.push(...skipped, `${direction}:${all.length === 0 ? " []" : ""}`, ...all);
  }
  return { text: `${lines.join("\n")}\n`, flows: denials.length };
}

function keptRules({ namespace, policies }: Draft, direction: Direction): string[] {
  return policies.flatMap((policy) =>
    (policy[direction] ?? []).flatMap((rule) => {
      return ruleLines(
        direction,
        describePeers(rule, namespace),
        rule.ports?.map(describePort) ?? null,
        `as in ${policyKey(policy)}`,
      );
    }),
  );
}

function seenRules({ namespace, denials }: Draft, direction: Direction): { rules: string[]; skipped: string[] } {
  const flows = denials.filter((denial) => denial.direction === direction);
  const byPeer = new Map<string, { ports: Set<string>; packets: number; dropped: boolean }>();
  const skipped = new Set<string>();
  for (const denial of flows) {
    const party = direction === "ingress" ? denial.from : denial.to;
    const port = portOf(denial, party);
    if (denial.ports !== undefined) skipped.add(`a scan of ${denial.ports} ports with ${describeParty(party)}`);
    else if (direction === "ingress" && party.allocation === null && party.node !== null) {
      // The receiver sees only the node of a masqueraded sender. That node's own report names it.
      const isNamed = flows.some(
        ({ from, port }) => from.allocation && from.node === party.node && port === denial.port,
      );
      if (!isNamed) skipped.add(`${describeParty(party)} to ${port}, since its address stands for all that runs there`);
    } else if (port === null)
      skipped.add(`${denial.protocol} with ${describeParty(party)}, which \`ports\` cannot name`);
    else {
      const peer = peerOf(party, namespace);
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
  return { rules, skipped: [...skipped].sort(compareText).map((what) => comment(`Left out: ${what}`)) };
}

function peerOf({ allocation, ip }: Party, home: string): string {
  if (allocation === null) return describeRange({ cidr: `${ip}/${familyOf(ip ?? "") === 4 ? 32 : 128}`, except: [] });
  return describeSelector({ namespace: [allocation.namespace], job: [allocation.parentJob ?? allocation.job] }, home);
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
