import { Command } from "commander";
import { describeParty, type Explanation, type Verdict } from "../../policy/answers.ts";
import { withService } from "../consume/connection.ts";
import { columns, noteIfStale, print, printJson } from "../consume/output.ts";
import { addPolicyFlags, namespaceFlag, type PolicyFlags } from "./flags.ts";

const END = "a job, NAMESPACE/JOB, an allocation's name or ID, or an IP";
const HELP = `
It exits with 0 whatever the verdict; with --json, read \`allowed\` and \`enforced\`.

Example:
  allocwatch policy explain api db 5432`;

export function explainCommand(): Command {
  const command = new Command("explain")
    .description("tell whether a connection is allowed, by which rule, and whether that is enforced")
    .argument("<from>", END)
    .argument("<to>", "likewise")
    .argument("<port>", "the one that the receiver listens on: 5432, 53/udp, a port's label, or icmp")
    .addOption(namespaceFlag("of a job that is named without one"));
  return addPolicyFlags(command, HELP).action(explain);
}

async function explain(
  from: string,
  to: string,
  port: string,
  flags: PolicyFlags & { namespace: string },
): Promise<void> {
  const query = { from, to, port, namespace: flags.namespace };
  const answer = await withService(flags, (service, signal) =>
    service.json<Explanation>({ route: "/v1/policies/explain", query, signal }),
  );
  await (flags.json ? printJson(answer) : print(answer.verdicts.flatMap(describe).slice(0, -1)));
  noteIfStale(answer.stale);
}

function describe(answer: Verdict, _: number, all: Verdict[]): string[] {
  const { from, to, pairs, port, at, allowed, enforced, egress, ingress, notes } = answer;
  const verdict =
    allowed === null ? "cannot tell" : `${allowed ? "allowed" : "denied"}${enforced ? "" : ", but NOT ENFORCED"}`;
  const way = all.length > 1 && at.length > 0 ? `, at ${at.join(" and ")}` : "";
  const alike = pairs === 1 ? "" : `, and ${pairs - 1} more like it`;
  return [
    `${verdict}: ${describeParty(from)} to ${describeParty(to)} on ${port}${way}${alike}`,
    ...columns([
      ["  sender's egress", egress.verdict, egress.reason],
      ["  receiver's ingress", ingress.verdict, ingress.reason],
    ]),
    ...notes.map((note) => `  note: ${note}`),
    "",
  ];
}
