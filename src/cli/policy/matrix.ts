import { Command } from "commander";
import { groupName } from "../../policy/answers.ts";
import type { Matrix } from "../../policy/matrix.ts";
import { rowsOf } from "../../policy/matrix-cells.ts";
import { withService } from "../consume/connection.ts";
import { noteIfStale, print, printJson, remarks } from "../consume/output.ts";
import { EXIT, Exit } from "../exit.ts";
import { addPolicyFlags, namespaceFilter, type PolicyFlags, SURVEY_TIMEOUT_MS } from "./flags.ts";
import { counted, describePorts } from "./wording.ts";

const HELP = `
Each line is a pair that the enforced policies of both ends allow; any other pair is denied.
Jobs that are registered and do not run are there too. \`explain\` tells whether a verdict is in force.

Example:
  allocwatch policy matrix --job db`;

export function matrixCommand(): Command {
  const command = new Command("matrix")
    .description("show which jobs may reach which, on which ports")
    .addOption(namespaceFilter())
    .option("--job <name>", "only the pairs with this job at one end");
  return addPolicyFlags(command, HELP).action(matrix);
}

async function matrix(flags: PolicyFlags & { namespace?: string; job?: string }): Promise<void> {
  const query = { namespace: flags.namespace || undefined, job: flags.job };
  const answer = await withService(flags, (service, signal) =>
    service.json<Matrix>({ route: "/v1/policies/matrix", query, timeoutMs: SURVEY_TIMEOUT_MS, signal }),
  );
  for (const warning of answer.warnings) remarks.warn(warning);
  if (flags.job !== undefined && answer.jobs.length === 0) throw new Exit(EXIT.none, `there is no job ${flags.job}`);
  await (flags.json ? printJson(answer) : printPairs(answer));
  const open = answer.jobs.reduce((sum, { ungoverned }) => sum + ungoverned, 0);
  if (open > 0) {
    remarks.warn(`no rules govern ${counted(open, "allocation")} of these jobs; \`allocwatch policy list\` says why`);
  }
  noteIfStale(answer.stale);
}

/** One sender at a time, since an open cluster has millions of pairs. */
async function printPairs(answer: Matrix): Promise<void> {
  const { jobs, sets, outside } = answer;
  const names = jobs.map((job) => groupName({ ...job, parentJob: null }));
  const width = [...names, ...outside.map(({ peer }) => peer)].reduce((most, { length }) => Math.max(most, length), 4);
  const line = (from = "", to = "", ports = ""): string => `${from.padEnd(width)}  ${to.padEnd(width)}  ${ports}`;
  await print([line("FROM", "TO", "PORTS")]);
  const rowOf = rowsOf(answer);
  for (const [from, name] of names.entries()) {
    const cells = [...rowOf(from)].sort(([a], [b]) => a - b);
    await print(
      cells.map(([to, { ports, partly }]) =>
        line(name, names[to], describePorts(ports) + (partly ? " (at some addresses)" : "")),
      ),
    );
  }
  for (const { jobs, direction, peer, ports } of outside) {
    const ends = (job: number): (string | undefined)[] =>
      direction === "ingress" ? [peer, names[job]] : [names[job], peer];
    await print((sets[jobs] ?? []).map(ends).map(([from, to]) => line(from, to, describePorts(ports))));
  }
}
