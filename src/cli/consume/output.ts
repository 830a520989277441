import type { Option } from "commander";
import type { Address, Allocation } from "../../model/record.ts";
import type { SinkLog } from "../../sinks/outage-log.ts";
import { EXIT } from "../exit.ts";
import { flag } from "../flags.ts";

// A reader that has had enough, such as `head`, is no failure.
process.stdout.on("error", (error: NodeJS.ErrnoException) => {
  if (error.code !== "EPIPE") throw error;
  process.exit();
});

export function jsonFlag(description = "print JSON"): Option {
  return flag("--json", description);
}

/** Whoever submits a job chooses its names, and must not get to steer a terminal or forge a line. */
function printable(text: string): string {
  return text.replace(/[\p{Cc}\p{Bidi_Control}]/gu, "\uFFFD");
}

/** Resolves once the reader has taken the lines. */
export function print(lines: string[]): Promise<void> {
  return write(lines.map((line) => `${printable(line)}\n`).join(""));
}

export function printJson(value: unknown): Promise<void> {
  return write(`${JSON.stringify(value)}\n`);
}

function write(text: string): Promise<void> {
  return new Promise((resolve) => process.stdout.write(text, () => resolve()));
}

/** Remarks go to standard error, so that standard output carries only data. */
export const remarks: SinkLog = {
  info: (message) => console.error(printable(message)),
  warn: (message) => console.error(`warning: ${printable(message)}`),
};

export function noteIfStale(stale: boolean): void {
  if (!stale) return;
  remarks.warn("this answer is stale: it is the last that was known. `allocwatch doctor` says why");
  process.exitCode = EXIT.unsure;
}

export function columns(rows: string[][]): string[] {
  const widths: number[] = [];
  for (const row of rows) for (const [i, cell] of row.entries()) widths[i] = Math.max(widths[i] ?? 0, cell.length);
  return rows.map((row) =>
    row
      .map((cell, i) => cell.padEnd(widths[i] ?? 0))
      .join("  ")
      .trimEnd(),
  );
}

export function shortId({ id }: { id: string }): string {
  return id.slice(0, 8);
}

/** One word with no spaces, so that `awk` can count columns. */
export function addressesOf({ addresses, addressStatus }: Allocation): string {
  const word = ({ ip, conflict }: Address): string => (conflict ? `${ip}(conflict)` : ip);
  return [...addresses.map(word), ...(addressStatus === "known" ? [] : [`(${addressStatus})`])].join(",") || "-";
}

export function allocationTable(records: Allocation[]): string[] {
  const { compare } = new Intl.Collator("en", { numeric: true });
  const rows = records
    .toSorted((a, b) => compare(a.namespace, b.namespace) || compare(a.name, b.name))
    .map((record) => {
      const { namespace, name, node, state, network } = record;
      return [shortId(record), namespace, name, node.name, state, network ?? "-", addressesOf(record)];
    });
  return columns([["ID", "NAMESPACE", "NAME", "NODE", "STATE", "NETWORK", "ADDRESSES"], ...rows]);
}
