import { Command, InvalidArgumentError } from "commander";
import { type Service, ServiceError } from "../../client/service.ts";
import { type Period, periodText } from "../../input/logged-time.ts";
import { castsDoubt, type Gap, type Holding } from "../../model/holding.ts";
import type { Snapshot } from "../../model/message.ts";
import { EXIT, Exit } from "../exit.ts";
import { flag } from "../flags.ts";
import { addConnectionFlags, type ConnectionFlags, withService } from "./connection.ts";
import { describeGap, historyPages, holdingTable, parseRange } from "./holdings.ts";
import { allocationTable, jsonFlag, noteIfStale, print, printJson, remarks } from "./output.ts";
import { parseTime } from "./time.ts";

const HELP = `
The address and the time may be written as a log has them. Without an offset, the time is local.
Exits with 3 if nobody had it, and with 4 if that time is not remembered or the answer is stale.

Examples:
  allocwatch who 10.0.10.3 --at 03:12
  allocwatch who 10.0.10.3:51234 --at '31/Jan/2026:03:12:05 +0100'`;

interface WhoFlags extends ConnectionFlags {
  at?: Period;
  json?: true;
}

/** What is known of an address at a past time. */
interface Past {
  /** The records of that time; null if the log, which keeps them, no longer reaches it or cannot be trusted for it. */
  snapshot: Snapshot | null;
  holdings: Holding[];
  gaps: Gap[];
  /** The history does not have that time, and the log's answer is stale. It names no gap. */
  logIsStale: boolean;
}

export function whoCommand(): Command {
  const command = new Command("who")
    .description("tell which allocation has an address, or had it")
    .argument("<ip>", "an IPv4 or IPv6 address", parseIp)
    .addOption(
      flag("--at <time>", "03:12 (local), a date and time, or how long ago (10m)").argParser((text) => parseTime(text)),
    )
    .addOption(jsonFlag());
  return addConnectionFlags(command)
    .addHelpText("after", HELP)
    .action((ip: string, flags: WhoFlags) => (flags.at ? whoThen(ip, periodText(flags.at), flags) : who(ip, flags)));
}

function parseIp(text: string): string {
  const ip = parseRange(text);
  if (ip.includes("/")) throw new InvalidArgumentError("Give one IP address; `allocwatch history` takes a range.");
  return ip;
}

async function who(ip: string, flags: WhoFlags): Promise<void> {
  const snapshot = await withService(flags, (service, signal) => service.snapshot({ ip: [ip] }, signal));
  const { allocations, stale } = snapshot;
  if (flags.json) await printJson(snapshot);
  else if (allocations.length > 0) await print(allocationTable(allocations));
  if (allocations.length > 0) return noteIfStale(stale);
  if (stale) throw new Exit(EXIT.unsure, "cannot tell: the feed is stale");
  nobody(`have ${ip}`);
}

async function whoThen(ip: string, at: string, flags: WhoFlags): Promise<void> {
  const past = await withService(flags, (service, signal) => askPast(service, ip, at, signal));
  const { snapshot, holdings, gaps, logIsStale } = past;
  const allocations =
    snapshot?.allocations ??
    holdings.map(({ allocation, scope, conflict }) => ({ ...allocation, addresses: [{ ip, scope, conflict }] }));
  const doubt = gaps.find((gap) => castsDoubt(gap, allocations));
  const stale = doubt !== undefined || logIsStale;
  const why = doubt === undefined ? `the feed was stale at ${at}` : describeGap(doubt);

  if (flags.json) await printJson({ index: snapshot?.index ?? null, stale, allocations, holdings, gaps });
  if (allocations.length === 0) {
    if (stale) throw new Exit(EXIT.unsure, `cannot tell: ${why}`);
    return nobody(`have had ${ip} at ${at}`);
  }
  remarks.info(`at ${at}:`);
  if (!flags.json) await print(snapshot ? allocationTable(snapshot.allocations) : holdingTable(holdings));
  if (!stale) return;
  remarks.warn(`this is the last holder that was known: ${why}`);
  process.exitCode = EXIT.unsure;
}

/** The history reaches further back, and the log has whole records. Either may lack that time, but not both. */
async function askPast(service: Service, ip: string, at: string, signal: AbortSignal): Promise<Past> {
  const past: Past = { snapshot: null, holdings: [], gaps: [], logIsStale: false };
  let recorded = false;
  try {
    for await (const { holdings, gaps } of historyPages(service, { ip, from: at, to: at }, signal)) {
      past.holdings.push(...holdings);
      past.gaps = gaps;
    }
    recorded = past.gaps.every(({ reason }) => reason !== "unrecorded");
  } catch (error) {
    // The service keeps no history, or cannot read it now.
    if (!(error instanceof ServiceError && (error.code === "history_off" || error.status === 503))) throw error;
  }
  try {
    const snapshot = await service.snapshot({ ip: [ip], at }, signal);
    if (!recorded) return { snapshot, holdings: [], gaps: [], logIsStale: snapshot.stale };
    const ids = (holders: { id: string }[]): string => String([...new Set(holders.map(({ id }) => id))].sort());
    const agree = ids(snapshot.allocations) === ids(past.holdings.map(({ allocation }) => allocation));
    return agree ? { ...past, snapshot } : past;
  } catch (error) {
    if (error instanceof ServiceError && error.status === 410 && (recorded || past.gaps.length > 0)) return past;
    throw error;
  }
}

function nobody(what: string): void {
  remarks.info(`no allocation is known to ${what}`);
  process.exitCode = EXIT.none;
}
