import { Command } from "commander";
import { applyCommand, deleteCommand } from "./change.ts";
import { denialsCommand, suggestCommand } from "./denials.ts";
import { explainCommand } from "./explain.ts";
import { listCommand } from "./list.ts";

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
  for (const make of [applyCommand, listCommand, deleteCommand, explainCommand, denialsCommand, suggestCommand]) {
    command.addCommand(make());
  }
  return command.addHelpText("after", HELP);
}
