import type { NamedDenial } from "../../policy/answers.ts";
import { digest } from "../../policy/compile.ts";
import { peerOf } from "../../policy/denials.ts";
import { type Denial, type EnforcementReport, MAX_DENIALS } from "../../protocol/enforcement-report.ts";
import type { PolicyIndex } from "../policy-index.ts";
import { DenyingRules } from "./denying-rules.ts";
import { type Gain, Naming, type Sighted } from "./naming.ts";
import { isScan, lineKey, withScansMarked } from "./scans.ts";
import { governedJob, kindOf, type Line, type StoredDenials, withinLimit } from "./stored.ts";

// Adds one report's denials to those that its node has. They are named now, while we still know who had each address.

/** Each node has an equal share of this, up to `MAX_DENIALS`. They take about 800 bytes each. */
const KEPT_IN_ALL = 100_000;
/** Two readings of the time of one packet differ by less than this. */
const SAME_PACKET_MS = 2_000;
/** A report can take this long to reach us. Any more is put down to the node's clock. */
const IN_TRANSIT_MS = 2_000;

export interface Merged {
  stored: StoredDenials;
  /** What the report has added, each with only its new packets. */
  added: Sighted[];
  newKinds: NamedDenial[];
}

type Counters = Map<string, { packets: number; lastMs: number }>;

export function merge(
  index: PolicyIndex,
  nodeId: string,
  earlier: StoredDenials,
  { denials = [], batch }: Pick<EnforcementReport, "denials" | "batch">,
  arrivedMs: number,
): Merged {
  if (batch !== undefined && batch.id === earlier.batch) return { stored: earlier, added: [], newKinds: [] };
  const nowMs = Date.now();
  const lateMs = batch === undefined ? 0 : arrivedMs - Date.parse(batch.sentAt);
  const skewMs = lateMs >= 0 && lateMs < IN_TRANSIT_MS ? 0 : lateMs;
  const counters: Counters = new Map(earlier.counters.map(([key, packets, lastMs]) => [key, { packets, lastMs }]));
  const naming = new Naming(index, nodeId, batch);
  const gains = new Map<Gain, Denial>();
  for (const denial of denials) {
    const gain = gainOf(denial, counters, skewMs);
    if (gain.packets > 0) gains.set(gain, denial);
  }
  const sighted = [...gains.keys()].flatMap((gain) => naming.name(gain));
  const marked = withScansMarked(sighted, earlier.lines, ({ gain }) => !gains.get(gain)?.before);

  const lines = new Map(earlier.lines.map((line) => [line.id, line]));
  const scannedUntil = new Map(earlier.lines.filter(isScan).map((line) => [line.id, Date.parse(line.lastSeen)]));
  const denying = new DenyingRules(index);
  const scanIds = new Map<string, string>();
  const newIds: string[] = [];
  const added = marked.filter((each) => {
    const { denial, gain } = each;
    const key = `${nodeId} ${lineKey(denial)}`;
    const scanId = isScan(denial) ? (scanIds.get(key) ?? digest(key)) : undefined;
    if (scanId !== undefined) {
      scanIds.set(key, scanId);
      // A scan's counters are too many to keep, so after an agent's restart its time must tell whether we have it.
      counters.delete(gain.counter);
      const isRepeat = gain.lastMs < (scannedUntil.get(scanId) ?? 0) + SAME_PACKET_MS;
      if (isRepeat && gains.get(gain)?.before === undefined) return false;
    }
    const scan = lines.get(scanId ?? "");
    const cause = scan === undefined ? denying.causeOf(each) : { cause: scan.cause, policies: scan.policies };
    const id = scanId ?? digest(key + JSON.stringify(cause));
    if (!lines.has(id)) newIds.push(id);
    lines.set(id, sum(lines.get(id), { ...denial, ...cause, id, firstMs: gain.lastMs, notedMs: nowMs }));
    return true;
  });

  const most = Math.min(MAX_DENIALS, Math.floor(KEPT_IN_ALL / index.hosts.size));
  const kept = new Set(withinLimit([...lines.values()], most));
  const lost = [
    ...[...lines.values()].filter((line) => !kept.has(line)),
    ...sighted.flatMap(({ gain, denial }) => (gain.cut ? denial : [])),
  ].map((denial) => ({ ...governedJob(denial), at: new Date(nowMs).toISOString() }));
  const cut = new Map([...earlier.cut, ...lost].map((each) => [`${each.namespace}/${each.job}`, each]));
  const newLines = newIds.flatMap((id) => lines.get(id) ?? []).filter((line) => kept.has(line));
  const knownKinds = new Set(newLines.length === 0 ? [] : earlier.lines.map(kindOf));
  const newKinds = new Map(newLines.map((line) => [kindOf(line), line]));
  return {
    stored: {
      lines: [...kept],
      counters: [...counters].slice(-2 * most).map(([key, { packets, lastMs }]) => [key, packets, lastMs]),
      cut: [...cut.values()],
      batch: batch?.id,
    },
    added,
    newKinds: [...newKinds].flatMap(([kind, line]) => (knownKinds.has(kind) ? [] : line)),
  };
}

/** What a counter has gained since we last heard of it. It notes the new count in `counters`, the latest last. */
function gainOf({ since, lastSeen, before, ...denial }: Denial, counters: Counters, skewMs: number): Gain {
  const { subject, direction, mode, peer, protocol, port, packets } = denial;
  const counter = denial.counter ?? digest(JSON.stringify([subject, direction, mode, peer, protocol, port]));
  const lastMs = Date.parse(lastSeen) + skewMs;
  const known = counters.get(counter);
  counters.delete(counter);
  counters.set(counter, { packets, lastMs });
  const hasRestarted = known !== undefined && packets <= known.packets && lastMs > known.lastMs + SAME_PACKET_MS;
  const counted = before ?? (hasRestarted ? 0 : (known?.packets ?? 0));
  const sinceMs = since === undefined ? known?.lastMs : Date.parse(since) + skewMs;
  return { ...denial, counter, packets: packets - counted, sinceMs, lastMs };
}

function sum(old: Line | undefined, line: Line): Line {
  if (old === undefined) return line;
  const total = { ...old, notedMs: line.notedMs, packets: old.packets + line.packets };
  if (line.lastSeen > old.lastSeen) total.lastSeen = line.lastSeen;
  if (old.ports !== undefined) total.ports = Math.min(65_535, old.ports + (line.ports ?? 0));
  const { addresses } = peerOf(old);
  if (addresses === undefined) return total;
  const peer = { ...peerOf(old), addresses: addresses + (peerOf(line).addresses ?? 0) };
  return { ...total, [old.direction === "ingress" ? "from" : "to"]: peer };
}
