import type { Listing } from "../../../nftables/listing.ts";
import { digest } from "../../../nftables/table.ts";
import type { Direction, Mode } from "../../../protocol/chain.ts";
import type { Denial } from "../../../protocol/enforcement-report.ts";
import { TRANSPORTS } from "../../../protocol/without-zod.ts";

import { numberIn } from "./marks.ts";

// The kernel counts what no rule allowed in sets of its own, which takes no daemon and no log. A full set takes in
// nothing new. So each peer may add ports only at a limited rate, and a set is emptied once it has been read half full.

/** How long a count waits for an agent that is away. */
const REMEMBERED_S = { enforce: 3_600, audit: 86_400 };
const SIZE = 2_048;
/** In the three minutes for which a busy node may leave a table unread, one peer fills less than half of a set. */
export const TOO_MANY_PORTS = "limit rate over 2/second burst 512 packets";
/** Long enough for that burst to have come back. */
const RATE_S = 300;
const NAME = /^(?:denied|refused)_(ingress|egress)_(enforce|audit)(?:_portless)?_v[46]$/;
const PROTOCOLS: Record<string, string> = { 1: "icmp", 6: "tcp", 17: "udp", 58: "icmp", 132: "sctp" };

/** A counter that has moved between two readings, before anyone is named. */
export interface Counted
  extends Pick<Denial, "direction" | "mode" | "protocol" | "port" | "packets" | "before" | "cut"> {
  counter: string;
  /** See marks.ts. */
  senderNumber: number;
  source: string;
  destination: string;
  sinceMs: number | undefined;
  lastMs: number;
}

/** A set's name, and its definition after the type of its first address. */
type Declared = [name: string, rest: string];

/** The sets that count by port; that count what has no port, or came too fast; and that hold each peer's rate. */
export function denialSets(
  direction: Direction,
  mode: Mode,
  address: string,
  sender: boolean,
): Record<"ports" | "portless" | "rates", Declared> {
  const name = `${sender ? "refused" : "denied"}_${direction}_${mode}`;
  const end = (seconds: number): string =>
    `${sender ? " . mark" : ""}; flags dynamic, timeout; timeout ${seconds}s; size ${SIZE}`;
  const counts = ` . ${address} . inet_proto . inet_service${end(REMEMBERED_S[mode])}`;
  return { ports: [name, counts], portless: [`${name}_portless`, counts], rates: [`${name}_rates`, end(RATE_S)] };
}

export function countsDenials(set: string): boolean {
  return NAME.test(set);
}

/** What one table's counters stood at when they were last read. */
export class DenialCounters {
  /** By set, and then by element. */
  #counts = new Map<string, Map<string, number>>();
  /** Undefined while we do not know what an earlier agent has reported of them. */
  #readAtMs: number | undefined;

  /** The table is gone, or has been made anew. */
  reset(): void {
    this.#counts.clear();
    this.#readAtMs = Date.now();
  }

  /** The set is gone, or has been emptied. */
  forget(set: string): void {
    this.#counts.delete(set);
  }

  /** Gives the counters that have moved, and the sets that should be emptied. The listing began at `startedMs`. */
  read({ sets }: Listing, startedMs: number): { moved: Counted[]; crowded: string[] } {
    const [earlier, sinceMs, nowMs] = [this.#counts, this.#readAtMs, Date.now()];
    [this.#counts, this.#readAtMs] = [new Map(), startedMs];
    const moved: Counted[] = [];
    const crowded: string[] = [];
    for (const [name, { elements }] of sets) {
      const [, direction, mode] = (NAME.exec(name) ?? []) as [string?, Direction?, Mode?];
      if (direction === undefined || mode === undefined) continue;
      if (elements.length > SIZE / 2) crowded.push(name);
      this.#counts.set(name, new Map(elements.map(({ text, packets = 0 }) => [text, packets])));
      for (const { text, packets = 0, expiresS = 0 } of elements) {
        const before = earlier.get(name)?.get(text) ?? 0;
        if (packets === before) continue;
        const [source = "", destination = "", number = "", port, mark = "0"] = text.split(" . ");
        const protocol = PROTOCOLS[number] ?? number;
        const hasPort = !name.includes("portless") && TRANSPORTS.some((each) => each === protocol);
        moved.push({
          counter: digest(`${name} ${text}`),
          direction,
          mode,
          source,
          destination,
          protocol,
          port: hasPort ? Number(port) : null,
          senderNumber: numberIn(mark),
          packets,
          before: sinceMs === undefined ? undefined : before < packets ? before : 0,
          sinceMs,
          lastMs: nowMs - Math.max(0, REMEMBERED_S[mode] - expiresS - 1) * 1000,
          ...(elements.length >= SIZE && { cut: true }),
        });
      }
    }
    return { moved, crowded };
  }
}
