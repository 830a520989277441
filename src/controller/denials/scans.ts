import type { NamedDenial, Party } from "../../policy/answers.ts";
import { peerOf, subjectOf } from "../../policy/denials.ts";
import { TRANSPORTS } from "../../protocol/without-zod.ts";

import { MultiMap } from "../../util/multimap.ts";
import type { Sighted } from "./naming.ts";

// A scan gets one line, so that it cannot push other denials out. What had a line before the scan keeps it.

/** One peer that is denied on more ports than this is scanning. */
const SCAN_PORTS = 32;
/** So are more unknown addresses than this, on one port of one allocation. */
const SCAN_ADDRESSES = 100;
/** Older lines do not count towards a scan, so a peer that has scanned once gets lines of its own again. */
const SCAN_MS = 3_600_000;

type Line = Sighted["denial"];

/** All that tells lines apart but their cause. */
export function lineKey(denial: Line): string {
  return `${flowOf(denial)} ${peerKey(peerOf(denial))} ${portKey(denial)}`;
}

export function isScan(denial: Line): boolean {
  return denial.ports !== undefined || peerOf(denial).addresses !== undefined;
}

/** Marks the lines of each scan alike. `ports` and `addresses` count those that are new. */
export function withScansMarked(
  sighted: Sighted[],
  stored: NamedDenial[],
  isNew: (each: Sighted) => boolean,
): Sighted[] {
  const hasLine = new Set(stored.map(lineKey));
  if (sighted.every(({ denial }) => hasLine.has(lineKey(denial)))) return sighted;
  const recent = stored.filter(({ lastSeen }) => Date.now() - Date.parse(lastSeen) < SCAN_MS);
  const mark = (
    all: Sighted[],
    most: number,
    groupOf: (denial: Line) => string | null,
    marked: (denial: Line, count: number) => Line,
    /** How many a line stands for. */
    countOf: (denial: Line) => number | undefined,
  ): Sighted[] => {
    const members = new MultiMap<string>();
    const scanning = new Set<string>();
    const file = (denial: Line): [group: string, key: string] | null => {
      const group = groupOf(denial);
      if (group === null) return null;
      const key = lineKey(denial);
      members.add(group, key);
      if (countOf(denial) !== undefined) scanning.add(group);
      return [group, key];
    };
    for (const denial of recent) file(denial);
    const filed = all.map(({ denial }) => file(denial));
    for (const group of members.keys()) if ([...members.get(group)].length > most) scanning.add(group);
    const counted = new Set<string>();
    return all.map((each, i) => {
      const [group = "", key = ""] = filed[i] ?? [];
      if (!scanning.has(group) || hasLine.has(key) || countOf(each.denial) !== undefined) return each;
      const count = Number(isNew(each) && !counted.has(key));
      counted.add(key);
      return { ...each, denial: marked(each.denial, count) };
    });
  };
  // The kernel leaves the port out once a peer tries new ones too fast.
  const portless = sighted.map((each) =>
    each.denial.port === null && TRANSPORTS.some((protocol) => protocol === each.denial.protocol)
      ? { ...each, denial: { ...each.denial, ports: 0 } }
      : each,
  );
  const byPort = mark(
    portless,
    SCAN_PORTS,
    (denial) => `${flowOf(denial)} ${peerKey(peerOf(denial))}`,
    (denial, ports) => ({ ...denial, port: null, label: null, ports }),
    ({ ports }) => ports,
  );
  return mark(
    byPort,
    SCAN_ADDRESSES,
    (denial) => (isStranger(peerOf(denial)) ? `${flowOf(denial)} ${portKey(denial)}` : null),
    (denial, addresses) => ({
      ...denial,
      [denial.direction === "ingress" ? "from" : "to"]: { ip: null, allocation: null, node: null, addresses },
    }),
    (denial) => peerOf(denial).addresses,
  );
}

export function isStranger({ allocation, node, among }: Party): boolean {
  return allocation === null && node === null && among === undefined;
}

function flowOf(denial: Line): string {
  return [subjectOf(denial).allocation?.id, denial.direction, denial.mode, denial.protocol].join(" ");
}

function peerKey({ allocation, ip, among = [] }: Party): string {
  return [ip, allocation?.id, ...among.map(({ id }) => id)].join();
}

function portKey({ port, ports }: Line): string {
  return ports === undefined ? String(port) : "scan";
}
