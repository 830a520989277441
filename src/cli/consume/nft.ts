import { Command } from "commander";
import { ConfigError } from "../../model/errors.ts";
import { compareIps } from "../../model/ip.ts";
import { keep } from "../../sinks/keep.ts";
import { NftError, readSets } from "../../sinks/nft/kernel.ts";
import { covering, parseName, parseSet, type SetSpec, wantedSets } from "../../sinks/nft/sets.ts";
import { describeOmissions, nftSink } from "../../sinks/nft/sink.ts";
import { EXIT, Exit } from "../exit.ts";
import { flag } from "../flags.ts";
import { addLogFlags, createLogger, type LogFlags } from "../logging.ts";
import { shutdownSignal } from "../shutdown.ts";
import { addConnectionFlags, type ConnectionFlags, exitFor, serviceOptions, withService } from "./connection.ts";
import { jsonFlag, noteIfStale, print, printJson, remarks } from "./output.ts";
import { timerMs } from "./time.ts";

interface NftFlags extends ConnectionFlags, LogFlags {
  set: SetSpec[];
  table: string;
  node?: string;
  recheck: number;
  dryRun?: true;
  json?: true;
}

const HELP = `
Each --set NAME=SELECTOR keeps the sets NAME_v4 and NAME_v6. A selector is written as in a URL and
must name a namespace. The sets stay as they are during an outage, and when this command ends.

Example:
  allocwatch nft --set 'web=namespace=default&job=web' --node "$(hostname)"`;

export function nftCommand(): Command {
  const command = new Command("nft")
    .description("keep nftables sets equal to the addresses of selected allocations")
    .addOption(flag("--set <name=selector>", "sets to keep (repeatable)").argParser(addSets).makeOptionMandatory())
    .addOption(
      flag("--table <name>", "their table, in the inet family")
        .argParser((text) => parseName(text, "--table"))
        .default("allocwatch"),
    )
    .addOption(flag("--node <node>", "ID or name of this Nomad node, whose node-scoped addresses then go in"))
    .addOption(
      flag("--recheck <duration>", "how often to look for changes by others").argParser(timerMs).default(5_000, "5s"),
    )
    .addOption(flag("--dry-run", "print what the sets would hold and end, without running nft"))
    .addOption(jsonFlag("with --dry-run, print JSON"));
  return addLogFlags(addConnectionFlags(command))
    .addHelpText("after", HELP)
    .action((flags: NftFlags) => (flags.dryRun ? dryRun(flags) : run(flags)));
}

/** The variable holds several, with white space between them. */
function addSets(text: string, earlier: SetSpec[] = []): SetSpec[] {
  const specs = [...earlier, ...text.split(/\s+(?=\w+=\w+=)/).map(parseSet)];
  const twice = specs.find(({ name }, i) => specs.findIndex((other) => other.name === name) !== i);
  if (twice !== undefined) throw new ConfigError(`--set ${twice.name} is given twice: repeat a key within it for or`);
  return specs;
}

async function run(flags: NftFlags): Promise<void> {
  const { set: specs, table, node, recheck: recheckMs } = flags;
  const log = createLogger(flags);
  const options = { ...serviceOptions(flags), select: covering(specs) };
  // Without nft or the right to use it, trying again cannot help.
  await readSets(table).catch((error: unknown) => {
    throw error instanceof NftError ? new Exit(EXIT.failure, error.message) : error;
  });
  log.info(`keeping ${specs.map(({ name }) => name).join(", ")} in table inet ${table}`);
  await keep(nftSink({ table, specs, node, recheckMs }, log), options, log, shutdownSignal()).catch(exitFor);
}

async function dryRun(flags: NftFlags): Promise<void> {
  const query = covering(flags.set);
  const { index, stale, allocations } = await withService(flags, (service, signal) => service.snapshot(query, signal));
  const { sets, omissions } = wantedSets(flags.set, allocations, flags.node);
  const contents = sets.map(({ name, ips }) => [name, [...ips].sort(compareIps)] as const);
  if (flags.json) await printJson({ index, stale, sets: Object.fromEntries(contents) });
  else await print(contents.map(([name, ips]) => [`${name}:`, ...ips].join(" ")));
  for (const line of describeOmissions(omissions)) remarks.warn(line);
  noteIfStale(stale);
}
