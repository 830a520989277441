import { Command } from "commander";
import { applyCommand, deleteCommand } from "./change.ts";
import { denialsCommand, suggestCommand } from "./denials.ts";
import { diffCommand } from "./diff.ts";
import { explainCommand } from "./explain.ts";
import { listCommand } from "./list.ts";
import { matrixCommand } from "./matrix.ts";
import { validateCommand } from "./validate.ts";
import { getCommand, logCommand } from "./versions.ts";

const HELP = `
A policy says who may reach a job, and whom the job may reach. It is kept in a Nomad Variable.

Example:
  cat > db.yaml <<END
  select: { job: db }
  ingress:
    - from: [{ job: api }]
      ports: [5432]
  END
  allocwatch policy apply db.yaml --wait`;

export function policyCommand(): Command {
  const command = new Command("policy").description("say who may reach whom, and see what that does");
  const ofFiles = [validateCommand, diffCommand, applyCommand];
  const ofPolicies = [listCommand, getCommand, logCommand, deleteCommand];
  const ofTraffic = [matrixCommand, explainCommand, denialsCommand, suggestCommand];
  for (const make of [...ofFiles, ...ofPolicies, ...ofTraffic]) command.addCommand(make());
  return command.addHelpText("after", HELP);
}
