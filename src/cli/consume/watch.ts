import { Command, InvalidArgumentError } from "commander";
import type { AllocationEvent } from "../../client/index.ts";
import { commandSink } from "../../sinks/command.ts";
import { keep, watchAloud } from "../../sinks/keep.ts";
import { flag } from "../flags.ts";
import { shutdownSignal } from "../shutdown.ts";
import { addConnectionFlags, type ConnectionFlags, exitFor, serviceOptions } from "./connection.ts";
import { warnIfNothingMatches } from "./no-match.ts";
import { addressesOf, jsonFlag, print, printJson, remarks, shortId } from "./output.ts";
import { addSelectorFlags, type SelectorFlags, selectorFrom } from "./selector-flags.ts";
import { timerMs } from "./time.ts";

interface WatchFlags extends ConnectionFlags, SelectorFlags {
  json?: true;
  exec?: string;
  execTimeout: number;
}

const HELP = `
Examples:
  allocwatch watch --job shop
  allocwatch watch --namespace default --exec 'deploy/examples/hosts.sh /var/lib/allocwatch/hosts'`;

export function watchCommand(): Command {
  const command = new Command("watch")
    .description("print the allocations and then each change, or run a command after each")
    .addOption(jsonFlag("print each update as a line of JSON"))
    .addOption(
      flag("--exec <command>", "shell command to run, with the whole selection as JSON on its input").argParser(filled),
    )
    .addOption(flag("--exec-timeout <duration>", "when to kill a run").argParser(timerMs).default(60_000, "1m"));
  return addSelectorFlags(addConnectionFlags(command))
    .addHelpText("after", HELP)
    .action((flags: WatchFlags) => watch(flags).catch(exitFor));
}

function filled(text: string): string {
  if (text.trim() === "") throw new InvalidArgumentError("Give a command.");
  return text;
}

async function watch(flags: WatchFlags): Promise<void> {
  const options = { ...serviceOptions(flags), select: selectorFrom(flags) };
  const signal = shutdownSignal();
  await warnIfNothingMatches(flags, options.select, remarks, "the selector", signal);
  if (flags.exec !== undefined) return keep(commandSink(flags.exec, flags.execTimeout), options, remarks, signal);
  for await (const { index, time, stale, events } of watchAloud({ ...options, signal }, remarks)) {
    await (flags.json ? printJson({ index, time, stale, events }) : print(events.map((event) => line(time, event))));
  }
}

function line(time: string, { type, id, before, after, gained, released }: AllocationEvent): string {
  const record = after ?? before;
  const words = [time, type.padEnd(7), shortId({ id }), `${record?.namespace}/${record?.name}`];
  if (after !== null) words.push(after.state, addressesOf(after));
  if (after !== null && after.health !== "none") words.push(`health=${after.health}`);
  if (after?.canary) words.push("canary");
  return [...words, ...released.map(({ ip }) => `-${ip}`), ...gained.map(({ ip }) => `+${ip}`)].join("  ");
}
