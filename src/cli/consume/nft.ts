import { Command } from "commander";
import { Service, ServiceError } from "../../client/service.ts";
import { compareIps } from "../../model/ip.ts";
import type { Snapshot } from "../../model/message.ts";
import type { Allocation } from "../../model/record.ts";
import { unpublishedMeta } from "../../model/selector-keys.ts";
import type { Status } from "../../model/status.ts";
import { listTable } from "../../nftables/listing.ts";
import { NftError } from "../../nftables/nft.ts";
import { keep } from "../../sinks/keep.ts";
import { covering, parseName, parseSet, type SetSpec, type Standpoint, wantedSets } from "../../sinks/nft/sets.ts";
import { describeOmissions, NftSink } from "../../sinks/nft/sink.ts";
import type { SinkLog } from "../../sinks/outage-log.ts";
import { ConfigError } from "../../util/errors.ts";
import { EXIT, Exit } from "../exit.ts";
import { flag } from "../flags.ts";
import { addLogFlags, createLogger, type LogFlags } from "../logging.ts";
import { shutdownSignal } from "../shutdown.ts";
import { addConnectionFlags, type ConnectionFlags, exitFor, serviceOptions, withService } from "./connection.ts";
import { requireNode } from "./nft-node.ts";
import { warnIfNothingMatches } from "./no-match.ts";
import { jsonFlag, noteIfStale, print, printJson, remarks } from "./output.ts";
import { timerMs } from "./time.ts";

interface NftFlags extends ConnectionFlags, LogFlags {
  set: SetSpec[];
  table: string;
  node?: string;
  shared?: true;
  recheck: number;
  once?: true;
  dryRun?: true;
  json?: true;
}

/** Changes wait for the answer, so a service that hangs must not hold them up for long. */
const STATUS_TIMEOUT_MS = 2_000;

const HELP = `
Each --set NAME=SELECTOR keeps the sets NAME_v4 and NAME_v6. A selector is written as in a URL and
must name a namespace. The sets stay as they are during an outage, and when this command ends.

Examples, outside Nomad and on one of its nodes:
  allocwatch nft --set 'web=namespace=default&job=web' --shared
  allocwatch nft --set 'web=namespace=default&job=web' --shared --node "$(hostname)"`;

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
    .addOption(flag("--shared", "for an allocation that sends from its node's address, put that address in"))
    .addOption(
      flag("--recheck <duration>", "how often to look for changes by others").argParser(timerMs).default(5_000, "5s"),
    )
    .addOption(flag("--once", "fill the sets and end, so that rules which use them can be loaded next"))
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
  const { set: specs, table, node, shared, recheck: recheckMs } = flags;
  const log = createLogger(flags);
  const options = { ...serviceOptions(flags), select: covering(specs) };
  // Without nft or the right to use it, trying again cannot help.
  await listTable(table).catch(exitForNft);
  log.info(`${flags.once ? "filling" : "keeping"} ${specs.map(({ name }) => name).join(", ")} in table inet ${table}`);
  const signal = shutdownSignal();
  const service = new Service(options);
  // While the service is away, what it last said stands.
  let status = await statusOf(service, signal);
  const isNameShared = async (): Promise<boolean> => {
    if (node !== undefined) status = (await statusOf(service, signal)) ?? status;
    return namesSeveralNodes(node, status);
  };
  const wholeSelection = async (): Promise<Snapshot | null> =>
    (await isAnyShort(service, specs, signal)) ? null : service.snapshot(options.select, signal).catch(() => null);
  try {
    await checkSelectors(flags, status, log, signal);
    const sink = new NftSink({ table, specs, node, shared, isNameShared, wholeSelection, recheckMs }, log);
    let started = false;
    // Only the first filling can fail the command. To end later on would leave the sets with nobody to empty them.
    const apply: NftSink["apply"] = async (update, changed, ids) => {
      if (!started) await requireNode(service, node, signal);
      await sink.apply(update, changed, ids);
      if (!started) requireSomeAddress(flags, [...update.allocations.values()], status);
      started = true;
    };
    if (!flags.once) {
      const checked = {
        apply,
        maxRetryMs: sink.maxRetryMs,
        get recheckMs() {
          return sink.recheckMs;
        },
      };
      return await keep(checked, options, log, signal).catch(exitFor);
    }
    const { stale, allocations } = await service.snapshot(options.select, signal).catch(exitFor);
    const records = new Map(allocations.map((record) => [record.id, record]));
    await apply({ allocations: records }, true, []).catch(exitForNft).catch(exitFor);
    noteIfStale(stale);
  } finally {
    await service.close();
  }
}

function exitForNft(error: unknown): never {
  throw error instanceof NftError ? new Exit(EXIT.failure, error.message) : error;
}

async function dryRun(flags: NftFlags): Promise<void> {
  const [{ index, stale, allocations }, status] = await withService(flags, (service, signal) =>
    Promise.all([
      service.snapshot(covering(flags.set), signal),
      statusOf(service, signal),
      requireNode(service, flags.node, signal),
    ]),
  );
  await checkSelectors(flags, status, remarks);
  const { sets, omissions } = wantedSets(flags.set, allocations, standpoint(flags, status));
  const contents = sets.map(({ name, ips }) => [name, [...new Set(ips)].sort(compareIps)] as const);
  if (flags.json) await printJson({ index, stale, sets: Object.fromEntries(contents) });
  else await print(contents.map(([name, ips]) => [`${name}:`, ...ips].join(" ")));
  for (const line of describeOmissions(omissions)) remarks.warn(line);
  noteIfStale(stale);
  requireSomeAddress(flags, allocations, status);
}

function standpoint({ node, shared }: NftFlags, status: Status | null): Standpoint {
  return { node, shared, nameIsShared: namesSeveralNodes(node, status) };
}

/** A set that is empty although its job runs refuses that job, which must not pass for success. */
function requireSomeAddress(flags: NftFlags, records: Allocation[], status: Status | null): void {
  for (const spec of flags.set) {
    const { sets, omissions } = wantedSets([spec], records, standpoint(flags, status));
    if (omissions.length === 0 || sets.some(({ ips }) => ips.length > 0)) continue;
    const reasons = describeOmissions(omissions).join("; ");
    throw new ConfigError(`--set ${spec.name} is empty, since everything that it selects is left out. ${reasons}`);
  }
}

/** Null if the service cannot be asked, which following the feed reports. */
function statusOf(service: Service, signal: AbortSignal): Promise<Status | null> {
  return service.json<Status>({ route: "/v1/status", timeoutMs: STATUS_TIMEOUT_MS, signal }).catch(() => null);
}

/** `/v1/addresses` knows which failure could hide an address. So could one of the service itself. */
async function isAnyShort(service: Service, specs: SetSpec[], signal: AbortSignal): Promise<boolean> {
  const isShort = ({ query }: SetSpec): Promise<boolean> =>
    service.text({ route: "/v1/addresses", query, timeoutMs: STATUS_TIMEOUT_MS, signal }).then(
      () => false,
      (error: unknown) => !(error instanceof ServiceError && error.refused),
    );
  return (await Promise.all(specs.map(isShort))).includes(true);
}

/** The other node may run nothing that we select, so only the service can tell. */
function namesSeveralNodes(node: string | undefined, status: Status | null): boolean {
  return status?.sources.some(({ sharedNodeNames }) => sharedNodeNames?.some((name) => name === node)) ?? false;
}

/** The service sees only the one selector that covers all sets, so it cannot object to a mistake in one of them. */
async function checkSelectors(
  flags: NftFlags,
  status: Status | null,
  log: SinkLog,
  signal?: AbortSignal,
): Promise<void> {
  if (status === null) return;
  const metaKeys = status.sources.find(({ name }) => name === "nomad")?.metaKeys;
  for (const { name, query } of flags.set) {
    const mistake = unpublishedMeta(query, metaKeys);
    if (mistake !== null) throw new ConfigError(`--set ${name}: ${mistake}`);
    await warnIfNothingMatches(flags, query, log, `--set ${name}`, signal);
  }
}
