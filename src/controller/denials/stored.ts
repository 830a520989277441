import { z } from "zod";
import { DENIALS_KEPT_MS, type DenialStore } from "../../feed/denials.ts";
import { compareText } from "../../model/record.ts";
import { cutSchema, groupName, type NamedDenial, namedDenialSchema } from "../../policy/answers.ts";
import { digest } from "../../policy/compile.ts";
import { peerOf, subjectOf } from "../../policy/denials.ts";
import { fairShare } from "../../util/fair-share.ts";
import { isStranger } from "./scans.ts";

// One node's denials as they are stored, and which of them stay when there are too many.

const lineSchema = namedDenialSchema.extend({
  firstMs: z.number(),
  /** When a report last added to it. */
  notedMs: z.number(),
});

const storedSchema = z.object({
  lines: z.array(lineSchema),
  /** What the kernel's counters stood at, and when. An agent that has just started does not know. */
  counters: z.array(z.tuple([z.string(), z.number(), z.number()])),
  cut: z.array(cutSchema),
  /** The ID of the last batch. */
  batch: z.string().optional(),
});

/** Release 0.2 stored a list. */
const releasedSchema = z.array(namedDenialSchema.omit({ id: true, cause: true, policies: true }));

export type Line = z.infer<typeof lineSchema>;
export type StoredDenials = z.infer<typeof storedSchema>;

export async function readDenials(store: DenialStore, nodeId: string): Promise<StoredDenials> {
  const value = await store.get(nodeId);
  const stored = storedSchema.safeParse(value).data ?? { lines: fromRelease(value), counters: [], cut: [] };
  const isKept = (time: string): boolean => Date.now() - Date.parse(time) <= DENIALS_KEPT_MS;
  return {
    ...stored,
    lines: stored.lines.filter(({ lastSeen }) => isKept(lastSeen)),
    cut: stored.cut.filter(({ at }) => isKept(at)),
  };
}

function fromRelease(value: unknown): Line[] {
  return (releasedSchema.safeParse(value).data ?? []).map((denial) => {
    const timeMs = Date.parse(denial.lastSeen);
    const id = digest(JSON.stringify(denial));
    return { ...denial, id, cause: "unknown", policies: [], firstMs: timeMs, notedMs: timeMs };
  });
}

export function latestFirst(a: NamedDenial, b: NamedDenial): number {
  return compareText(b.lastSeen, a.lastSeen);
}

/** The governed job. A dispatched or periodic one goes by its parent. */
export function governedJob(denial: Pick<NamedDenial, "direction" | "from" | "to">): {
  namespace: string;
  job: string;
} {
  const { namespace = "", job = "", parentJob = null } = subjectOf(denial).allocation ?? {};
  return { namespace, job: parentJob ?? job };
}

/** What denials have in common that differ only in which allocations of the two jobs they were between. */
export function kindOf(denial: NamedDenial): string {
  const ends = [denial.from, denial.to].map(({ allocation, ip }) => (allocation ? groupName(allocation) : ip));
  return JSON.stringify([...ends, denial.direction, denial.mode, denial.protocol, denial.port]);
}

/**
 * Each governed job has an equal share. Within it one line of each kind comes before a second of any, so that a job that
 * runs every minute does not push a weekly one out. Unknown addresses are without number, so those that came first stay.
 */
export function withinLimit(lines: Line[], most: number): Line[] {
  if (lines.length <= most) return lines;
  const strangers = lines.filter((line) => isStranger(peerOf(line))).sort((a, b) => a.firstMs - b.firstMs);
  const known = lines.filter((line) => !isStranger(peerOf(line))).sort(latestFirst);
  const byPeer = fairShare(known, known.length, (line) => {
    const { allocation, ip } = peerOf(line);
    return allocation ? groupName(allocation) : (ip ?? "");
  });
  const byKind = fairShare([...byPeer, ...strangers], lines.length, kindOf);
  return fairShare(byKind, most, (line) => JSON.stringify([governedJob(line), line.mode]));
}
