import { Command } from "commander";
import { addConnectionFlags, type ConnectionFlags, withService } from "./connection.ts";
import { warnIfNothingMatches } from "./no-match.ts";
import { allocationTable, jsonFlag, noteIfStale, print, printJson, remarks } from "./output.ts";
import { addSelectorFlags, type SelectorFlags, selectorFrom } from "./selector-flags.ts";

const HELP = `
Example:
  allocwatch list --namespace default --job 'shop*'`;

export function listCommand(): Command {
  const command = new Command("list").description("list allocations and their addresses").addOption(jsonFlag());
  return addSelectorFlags(addConnectionFlags(command)).addHelpText("after", HELP).action(list);
}

async function list(flags: ConnectionFlags & SelectorFlags & { json?: true }): Promise<void> {
  const query = selectorFrom(flags);
  const snapshot = await withService(flags, (service, signal) => service.snapshot(query, signal));
  await (flags.json ? printJson(snapshot) : print(allocationTable(snapshot.allocations)));
  if (snapshot.allocations.length === 0) await warnIfNothingMatches(flags, query, remarks);
  noteIfStale(snapshot.stale);
}
