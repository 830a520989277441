#!/usr/bin/env node
import { Command, CommanderError } from "commander";
import { ConfigError } from "../util/errors.ts";
import { EXIT, Exit } from "./exit.ts";
import { tidyVariables } from "./flags.ts";
import { version } from "./version.ts";

/** Only the command that is asked for is loaded: the agent runs on every node, and `ip` at every start of a task. */
const COMMANDS: Record<string, () => Promise<Command>> = {
  serve: async () => (await import("./serve/command.ts")).serveCommand(),
  agent: async () => (await import("./agent.ts")).agentCommand(),
  list: async () => (await import("./consume/list.ts")).listCommand(),
  status: async () => (await import("./consume/status.ts")).statusCommand(),
  watch: async () => (await import("./consume/watch.ts")).watchCommand(),
  who: async () => (await import("./consume/who.ts")).whoCommand(),
  history: async () => (await import("./consume/history.ts")).historyCommand(),
  ip: async () => (await import("./consume/ip.ts")).ipCommand(),
  exec: async () => (await import("./consume/exec.ts")).execCommand(),
  nft: async () => (await import("./consume/nft.ts")).nftCommand(),
  dns: async () => (await import("./dns.ts")).dnsCommand(),
  policy: async () => (await import("./policy/command.ts")).policyCommand(),
  gate: async () => (await import("./gate.ts")).gateCommand(),
  install: async () => (await import("./install/install.ts")).installCommand(),
  uninstall: async () => (await import("./install/uninstall.ts")).uninstallCommand(),
  doctor: async () => (await import("./doctor/command.ts")).doctorCommand(),
};

const program = new Command("allocwatch")
  .description("The real network addresses of every Nomad allocation")
  .version(version)
  .enablePositionalOptions()
  .exitOverride();

async function run(): Promise<void> {
  const asked = Object.entries(COMMANDS).filter(([name]) => name === process.argv[2]);
  for (const [, load] of asked.length > 0 ? asked : Object.entries(COMMANDS)) {
    const command = await load();
    for (const each of [command, ...command.commands]) {
      if (asked.length > 0) tidyVariables(each.options);
      // Commander puts its "Did you mean" on a second line.
      each.configureOutput({ outputError: (text, write) => write(`${text.trim().replaceAll("\n", " ")}\n`) });
      each.exitOverride();
    }
    program.addCommand(command);
  }
  await program.parseAsync();
}

// Not awaited, because the single executable is a script and not a module.
run().catch((error: unknown) => {
  if (error instanceof CommanderError) process.exitCode = error.exitCode === 0 ? 0 : EXIT.usage;
  else if (error instanceof ConfigError || error instanceof Exit) {
    console.error(`error: ${error.message}`);
    process.exitCode = error instanceof Exit ? error.code : EXIT.usage;
  } else throw error;
});
