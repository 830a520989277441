import { z } from "zod";
import { holdingSchema } from "../../model/holding.ts";
import { intern, internText } from "../../model/intern.ts";
import { parseJson } from "../../model/stored.ts";
import type { ClosedGap } from "../gaps.ts";
import type { HistoryContents, Part } from "../memory.ts";
import { type PolicyVersion, policyVersionShape } from "../policy-versions.ts";
import { closedGapShape, type HistoryState, position, progressShape, type StoredHolding } from "../store.ts";

// The history's file has one JSON object on each line: first `{format}`, and then any of
//   a holding   it replaces an earlier line with the same start and serial, as when the holding has ended
//   a gap
//   a version of a policy
//   the state   all that happened up to its `progress` is in the lines before it
// So a file that is cut anywhere is a true history up to its last state, and the time after that is a gap.

const FORMAT = 1;
export const FIRST_LINE = `${JSON.stringify({ format: FORMAT })}\n`;

const lineShape = z.union([
  holdingSchema.omit({ from: true, to: true }).extend({ fromMs: z.int(), toMs: z.int().nullable(), serial: z.int() }),
  z.object({ sinceMs: z.int(), progress: progressShape }),
  closedGapShape,
  policyVersionShape,
  z.object({ format: z.int() }),
]);

export function toLines(values: readonly Part[]): string {
  return values.map((value) => `${JSON.stringify(value)}\n`).join("");
}

export class LineReader {
  readonly #holdings = new Map<string, StoredHolding>();
  readonly #gaps: ClosedGap[] = [];
  readonly #policies: PolicyVersion[] = [];
  #state: HistoryState | null = null;
  /** The time of the last state before the first line that could not be read. */
  #soundUntilMs = Number.POSITIVE_INFINITY;

  /** Throws if the file is of a later format. */
  take(text: string): void {
    const line = lineShape.safeParse(parseJson(text)).data;
    if (line === undefined) this.#soundUntilMs = Math.min(this.#soundUntilMs, this.#state?.progress.notedAtMs ?? 0);
    else if ("ip" in line) this.#holdings.set(position(line), interned(line));
    else if ("progress" in line) this.#state = line;
    else if ("reason" in line) this.#gaps.push(line);
    else if ("head" in line) this.#policies.push(line);
    else if (line.format !== FORMAT) throw new Error("a later release of allocwatch has written it");
  }

  /** Null if the file has no history. */
  contents(): HistoryContents | null {
    const state = this.#state;
    if (state === null) return null;
    const entries = [...this.#holdings.values(), ...this.#gaps];
    // A lost line may have begun or ended any holding, so all that follows it is in doubt.
    const [fromMs, toMs] = [Math.max(this.#soundUntilMs, state.sinceMs), state.progress.notedAtMs];
    if (fromMs < toMs) entries.push({ fromMs, toMs, reason: "stale" });
    return { state, entries, policies: this.#policies };
  }
}

function interned(holding: StoredHolding): StoredHolding {
  const { allocation } = holding;
  for (const key of ["name", "namespace", "job", "group"] as const) allocation[key] = internText(allocation[key]);
  allocation.node = intern(allocation.node);
  return holding;
}
