import { randomInt } from "node:crypto";
import { mkdtempSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { parseArgs } from "node:util";
import { openLab } from "../lab/lab.ts";
import { missing } from "../lab/programs.ts";
import { CHECKERS, judge } from "./checkers.ts";
import { FAULTS, inPairs, oneByOne } from "./plan.ts";
import { type Figures, runFaults } from "./run.ts";

// npm run test:faults -- [--seed N] [--pairs N] [part of a fault's name]...

const options = { seed: { type: "string" }, pairs: { type: "string" } } as const;
const { values, positionals } = parseArgs({ options, allowPositionals: true });
const seed = Number(values.seed ?? randomInt(1e6));
const faults = FAULTS.filter(({ name }) => positionals.length === 0 || positionals.some((part) => name.includes(part)));
if (faults.length === 0) throw new Error(`No fault is named like ${positionals.join(" or ")}`);
const absent = await missing("nomad", "consul", "redis-server", "cni", "mock_driver", "nft");
if (absent.length > 0) throw new Error(`The fault run needs ${absent.join(", and ")}`);

const seconds = (ms: number) => (ms / 1000).toFixed(1);
const rounds = values.pairs ? inPairs(faults, Number(values.pairs), seed) : oneByOne(faults, seed);
console.log(`${rounds.flat().length} faults, seed ${seed}`);
const lab = await openLab();
const { history, figures, changes, failure } = await runFaults(lab, rounds, seed, (name) =>
  console.log(`${seconds(performance.now()).padStart(6)} s  ${name}`),
).finally(() => lab.close());

const batches = new Map(
  history.recordings
    .flatMap(({ observations, selective }) => (selective ? [] : observations))
    .flatMap((seen) => (seen.kind === "batch" ? [[seen.index, seen.message.events] as const] : [])),
);
const events = [...batches.values()].flat();
if (!values.pairs) console.log(`\n${table(figures)}\n`);
console.log(
  `${seconds(performance.now())} s, ${changes} job changes, ${new Set(events.map(({ id }) => id)).size} allocations,`,
  `${batches.size} batches, ${events.length} events`,
);

const verdicts = judge(history);
for (const name of Object.keys(CHECKERS)) {
  const violations = verdicts[name] ?? [];
  console.log([`${name}: ${violations.length} violations`, ...violations.slice(0, 10)].join("\n  "));
}
if (failure !== null) console.log(`The run ended early, in "${history.phases.at(-1)?.name}":`, failure);
if (failure !== null || Object.keys(verdicts).length > 0) {
  const file = join(mkdtempSync(join(tmpdir(), "allocwatch-faults-")), "history.json");
  writeFileSync(file, JSON.stringify(history));
  console.log(`The history, with the logs, is in ${file}`);
  process.exitCode = 1;
}

function table(all: Figures) {
  const columns = ["stale", "lease taken", "fresh again", "at rest"];
  const cell = (name: string, column: string) =>
    all.flatMap(({ fault, figure, ms }) => (fault === name && figure === column ? seconds(ms) : [])).join(", ");
  const names = [...new Set(faults.map(({ name }) => name))];
  const rows = names.map((name) => [name, ...columns.map((column) => cell(name, column))]);
  return [["seconds", ...columns], ["---", ...columns.map(() => "---")], ...rows]
    .map((row) => `| ${row.join(" | ")} |`)
    .join("\n");
}
