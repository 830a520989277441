import { join } from "node:path";
import type { Logger } from "pino";
import { z } from "zod";
import type { Evidence } from "../evidence/evidence.ts";
import { type PackedEvidence, packEvidence, unpackEvidence } from "../evidence/packed.ts";
import { encodeEvidence, parseEvidence } from "../evidence/stored.ts";
import { Journal, piecesOf } from "../history/disk/journal.ts";
import { RELEASES_TABLE } from "../model/policy-text.ts";
import { parseAs } from "../model/stored.ts";
import type { AllocationRow } from "./store.ts";
import type { TableChange, Tables } from "./tables.ts";

// The file has one JSON value on each line, and a later line overrides an earlier one:
//   an object              an allocation's evidence
//   a string               the ID of an allocation that has none any more
//   an array [key, row]    a row of the table of releases, or with null its end

const LINES_AT_A_TIME = 100;
const otherLine = z.union([z.string(), z.tuple([z.string(), z.unknown()])]);

/**
 * For a service without Redis: keeps on disk what Nomad cannot tell the next process. If Consul or an agent is down when
 * that starts, what they last said still stands.
 */
export class EvidenceFile {
  /** Of the allocations about which Consul or an agent has said something. */
  readonly evidence = new Map<string, PackedEvidence>();
  readonly #releases = new Map<string, unknown>();
  readonly #journal: Journal;
  /** Until there is something to keep, no file is made. */
  #inUse = false;

  constructor(dataDir: string, log: Logger) {
    this.#journal = new Journal({
      path: join(dataDir, "evidence", "evidence.jsonl"),
      subject: "what Consul and the agents say",
      consequence: "the records will lack it until they answer",
      contents: () => linesOf([...this.evidence.values()], [...this.#releases]),
      log,
    });
  }

  get tables(): Tables {
    return new Map(this.#releases.size === 0 ? [] : [[RELEASES_TABLE, new Map(this.#releases)]]);
  }

  async load(): Promise<void> {
    await this.#journal.read((line) => {
      this.#inUse = true;
      const evidence = line.startsWith("{") ? parseEvidence(line) : null;
      if (evidence !== null) return void this.evidence.set(evidence.placement.id, packEvidence(evidence));
      const other = parseAs<z.infer<typeof otherLine>>(otherLine, line);
      if (typeof other === "string") this.evidence.delete(other);
      else if (other !== null) this.#setRelease(...other);
    });
  }

  /** Saves what one commit has changed, soon. */
  save(rows: readonly AllocationRow[], tables: readonly TableChange[]): void {
    let lines = "";
    for (const row of rows) {
      const wasKept = this.evidence.has(row.id);
      const kept = this.#set(row);
      if (kept !== null) lines += `${encodeEvidence(kept)}\n`;
      else if (wasKept) lines += `${JSON.stringify(row.id)}\n`;
    }
    for (const row of tables.find(({ name }) => name === RELEASES_TABLE)?.rows ?? []) {
      this.#setRelease(...row);
      lines += `${JSON.stringify(row)}\n`;
    }
    this.#inUse ||= lines !== "";
    if (this.#inUse) this.#journal.append(lines);
  }

  /** As `Store.stage`. The file changes only with `rebuild`. */
  stage(rows: readonly AllocationRow[], first: boolean): void {
    if (first) this.evidence.clear();
    for (const row of rows) this.#set(row);
  }

  rebuild(tables: Tables): void {
    this.#releases.clear();
    for (const row of tables.get(RELEASES_TABLE) ?? []) this.#setRelease(...row);
    this.#inUse ||= this.evidence.size > 0;
    if (this.#inUse) this.#journal.rewrite();
  }

  close(): Promise<void> {
    return this.#journal.close();
  }

  /** Gives the row's evidence, if it is kept. */
  #set({ id, evidence, packed }: AllocationRow): Evidence | null {
    const kept = evidence !== null && isBeyondNomad(evidence) ? evidence : null;
    if (kept === null) this.evidence.delete(id);
    else this.evidence.set(id, packed ?? packEvidence(kept));
    return kept;
  }

  #setRelease(key: string, row: unknown): void {
    if (row === null) this.#releases.delete(key);
    else this.#releases.set(key, row);
  }
}

function isBeyondNomad({ sighting, registrations, claims }: Evidence): boolean {
  const fromConsul = [...registrations.map(({ service }) => service), ...claims];
  return sighting !== null || fromConsul.some(({ provider }) => provider === "consul");
}

function* linesOf(evidence: PackedEvidence[], releases: [string, unknown][]): Generator<string> {
  for (const piece of piecesOf(evidence, LINES_AT_A_TIME)) {
    yield piece.map((packed) => `${encodeEvidence(unpackEvidence(packed))}\n`).join("");
  }
  yield releases.map((row) => `${JSON.stringify(row)}\n`).join("");
}
