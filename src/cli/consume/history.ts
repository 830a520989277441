import { Command } from "commander";
import type { Period } from "../../input/logged-time.ts";
import { HISTORY_KEYS, type HistoryPage, type Holding } from "../../model/holding.ts";
import { SELECTOR_KEYS } from "../../model/selector-keys.ts";
import { ConfigError } from "../../util/errors.ts";
import { EXIT, Exit } from "../exit.ts";
import { flag } from "../flags.ts";
import { addConnectionFlags, type ConnectionFlags, withService } from "./connection.ts";
import { describeGap, historyPages, holdingTable, parseRange } from "./holdings.ts";
import { jsonFlag, print, printJson, remarks } from "./output.ts";
import { selectorFlag } from "./selector-flags.ts";
import { parseTime } from "./time.ts";

const HELP = `
A time may be written as a log has it, or as how long ago (10m, 30d). Without an offset it is local.
Exits with 3 if nobody held such an address, and with 4 if nobody is known to but the time has gaps.

Examples:
  allocwatch history 10.0.10.3
  allocwatch history 10.0.10.0/24 --from 2026-01-31 --to 2026-01-31 --csv
  allocwatch history --job shop --at '31/Jan/2026:03:12:05 +0100'`;

/** More gaps than this are counted, not listed. */
const GAPS_SHOWN = 5;

type Key = (typeof HISTORY_KEYS)[number];

interface HistoryFlags extends ConnectionFlags, Partial<Record<Key | "allocation", string[]>> {
  from?: Period;
  to?: Period;
  at?: Period;
  json?: true;
  csv?: true;
}

export function historyCommand(): Command {
  const each =
    (parse: (text: string) => string) =>
    (text: string, earlier: string[] = []): string[] => [...earlier, parse(text)];
  const time = (day?: "start" | "end") => (text: string) => parseTime(text, new Date(), { day });
  const command = new Command("history")
    .description("list who held which address, from when to when")
    .argument("[ip...]", "addresses or CIDRs", each(parseRange))
    .addOption(flag("--from <time>", "only holdings that lasted until then or later").argParser(time("start")))
    .addOption(flag("--to <time>", "only holdings that had begun by then").argParser(time("end")))
    .addOption(flag("--at <time>", "only the holdings of that moment").argParser(time()).conflicts(["from", "to"]))
    .addOption(jsonFlag())
    .addOption(flag("--csv", "print CSV").conflicts("json"));
  for (const name of HISTORY_KEYS) {
    const option = selectorFlag(name, `<${name}>`, SELECTOR_KEYS[name].description);
    command.addOption(option.argParser(each(name === "ip" ? parseRange : String)));
  }
  command.addOption(
    selectorFlag("allocation", "<id>", "An allocation's ID, or the start of it").argParser(each(String)),
  );
  return addConnectionFlags(command).addHelpText("after", HELP).action(history);
}

async function history(ips: string[], flags: HistoryFlags): Promise<void> {
  const { at, allocation } = flags;
  const [from, to] = [(flags.from ?? at)?.from, (flags.to ?? at)?.to];
  if (from && to && from > to) throw new ConfigError(`--from is later than --to: ${from.toISOString()}`);
  if (from && from > new Date()) throw new ConfigError(`${from.toISOString()} is in the future: check its time zone`);
  const query = {
    ...Object.fromEntries(HISTORY_KEYS.map((name) => [name, flags[name]])),
    ip: [...ips, ...(flags.ip ?? [])],
    allocation,
    from: from?.toISOString(),
    to: to?.toISOString(),
  };

  const holdings: Holding[] = [];
  let found = 0;
  let last: Pick<HistoryPage, "gaps" | "since"> = { gaps: [], since: null };
  await withService(flags, async (service, signal) => {
    let header = [CSV_COLUMNS];
    for await (const page of historyPages(service, query, signal)) {
      // CSV goes out page by page, so that any amount can be exported.
      if (flags.csv) await print([...header, ...page.holdings.map(csvLine)]);
      else holdings.push(...page.holdings);
      header = [];
      found += page.holdings.length;
      last = page;
    }
  });
  const { gaps, since } = last;
  if (flags.json) await printJson({ holdings, gaps, since });
  else if (holdings.length > 0) await print(holdingTable(holdings));

  for (const gap of gaps.slice(0, GAPS_SHOWN)) remarks.info(`gap: ${describeGap(gap)}`);
  if (gaps.length > GAPS_SHOWN) remarks.info(`and ${gaps.length - GAPS_SHOWN} more gaps, which --json lists`);
  if (found > 0) return;
  if (gaps.length > 0) throw new Exit(EXIT.unsure, "no holding is known, but one could have been missed in a gap");
  remarks.info("nobody held such an address at that time");
  process.exitCode = EXIT.none;
}

const CSV_COLUMNS = "ip,scope,conflict,from,to,allocation,name,namespace,job,parent_job,group,node_id,node";

function csvLine({ ip, scope, conflict, from, to, allocation }: Holding): string {
  const { id, name, namespace, job, parentJob, group, node } = allocation;
  const names = [name, namespace, job, parentJob ?? "", group, node.id, node.name].map(csvCell);
  return [ip, scope, conflict, from, to ?? "", id, ...names].join();
}

/** Whoever submits a job chooses its names, and a spreadsheet would run one that looks like a formula. */
function csvCell(text: string): string {
  const inert = /^\s*[=+@-]/.test(text) ? `'${text}` : text;
  return /[",;]/.test(inert) ? `"${inert.replaceAll('"', '""')}"` : inert;
}
