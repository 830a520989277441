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

function describe({ from, to, pairs, port, allowed, enforced, egress, ingress, notes }: Verdict): string[] {
  const verdict = `${allowed ? "allowed" : "denied"}${enforced ? "" : ", but NOT ENFORCED"}`;
  const alike = pairs === 1 ? "" : `, and ${pairs - 1} more like it`;
  return [
    `${verdict}: ${describeParty(from)} to ${describeParty(to)} on ${port}${alike}`,
    ...columns([
      ["  sender's egress", egress.verdict, egress.reason],
      ["  receiver's ingress", ingress.verdict, ingress.reason],
    ]),
    ...notes.map((note) => `  note: ${note}`),
    "",
  ];
}
