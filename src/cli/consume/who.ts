import { Command, InvalidArgumentError } from "commander";
import { canonicalIp } from "../../model/ip.ts";
import { EXIT, Exit } from "../exit.ts";
import { flag } from "../flags.ts";
import { addConnectionFlags, type ConnectionFlags, withService } from "./connection.ts";
import { allocationTable, jsonFlag, noteIfStale, print, printJson, remarks } from "./output.ts";
import { parseTime } from "./time.ts";

const HELP = `
Exits with 3 if nobody had it, and with 4 if that time is not remembered or the answer is stale.

Example:
  allocwatch who 10.0.10.3 --at 03:12`;

export function whoCommand(): Command {
  const command = new Command("who")
    .description("tell which allocation has an address, or had it")
    .argument("<ip>", "an IPv4 or IPv6 address", parseIp)
    .addOption(
      flag("--at <time>", "03:12 (local), a date and time, or how long ago (10m)").argParser((text) => parseTime(text)),
    )
    .addOption(jsonFlag());
  return addConnectionFlags(command).addHelpText("after", HELP).action(who);
}

function parseIp(text: string): string {
  const ip = canonicalIp(text);
  if (ip === null) throw new InvalidArgumentError("Give one IP address; `allocwatch list --ip` takes a range.");
  return ip;
}

async function who(ip: string, flags: ConnectionFlags & { at?: Date; json?: true }): Promise<void> {
  const at = flags.at?.toISOString();
  const snapshot = await withService(flags, (service, signal) => service.snapshot({ ip: [ip], at }, signal));
  const { allocations, stale } = snapshot;
  if (flags.json) await printJson(snapshot);
  if (allocations.length > 0) {
    if (at !== undefined) remarks.info(`at ${at}:`);
    if (!flags.json) await print(allocationTable(allocations));
    return noteIfStale(stale);
  }
  if (stale)
    throw new Exit(EXIT.unsure, `cannot tell: the feed ${at === undefined ? "is stale" : `was stale at ${at}`}`);
  remarks.info(`no allocation is known to ${at === undefined ? `have ${ip}` : `have had ${ip} at ${at}`}`);
  process.exitCode = EXIT.none;
}
