#!/usr/bin/env node
import { Command, CommanderError } from "commander";
import { ConfigError } from "../model/errors.ts";
import { tidyVariables } from "./flags.ts";
import { version } from "./version.ts";

/** A wrong flag or setting, as opposed to a failure at work. */
const EXIT_USAGE = 2;

/** Only the command that is asked for is loaded: the agent runs on every node, and `ip` at every start of a task. */
const COMMANDS: Record<string, () => Promise<Command>> = {
  serve: async () => (await import("./serve.ts")).serveCommand(),
  agent: async () => (await import("./agent.ts")).agentCommand(),
};

const program = new Command("allocwatch")
  .description("The real network addresses of every Nomad allocation")
  .version(version)
  .enablePositionalOptions()
  .exitOverride();

try {
  const asked = Object.entries(COMMANDS).filter(([name]) => name === process.argv[2]);
  for (const [, load] of asked.length > 0 ? asked : Object.entries(COMMANDS)) {
    const command = await load();
    if (asked.length > 0) tidyVariables(command.options);
    // Commander puts its "Did you mean" on a second line.
    command.configureOutput({ outputError: (text, write) => write(`${text.trim().replaceAll("\n", " ")}\n`) });
    program.addCommand(command.exitOverride());
  }
  await program.parseAsync();
} catch (error) {
  if (error instanceof ConfigError) console.error(`error: ${error.message}`);
  else if (!(error instanceof CommanderError)) throw error;
  process.exitCode = error instanceof CommanderError && error.exitCode === 0 ? 0 : EXIT_USAGE;
}
