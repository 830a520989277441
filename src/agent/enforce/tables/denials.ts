import type { Listing } from "../../../nftables/listing.ts";
import type { Direction, Mode } from "../../../protocol/chain.ts";
import type { Denial } from "../../../protocol/enforcement-report.ts";
import { numberIn } from "./marks.ts";

// The kernel counts what no rule allowed in sets of its own, which takes no daemon and no log.

/** A policy is drafted from an audit, so that remembers a whole day's traffic. */
const REMEMBERED_S = { enforce: 3_600, audit: 86_400 };
/** A full set counts on, but takes in nothing new until something expires. */
const SIZE = 2_048;
const NAME = /^(?:denied|refused)_(ingress|egress)_(enforce|audit)_v[46]$/;
const PROTOCOLS: Record<string, string> = { 1: "icmp", 6: "tcp", 17: "udp", 58: "icmp", 132: "sctp" };

/** A denial as the kernel has it, before anyone is named. */
export interface Counted extends Omit<Denial, "subject" | "peer" | "sender"> {
  /** See marks.ts. */
  senderNumber: number;
  source: string;
  destination: string;
}

/** The set's name, and its definition after the type of the source's address. */
export function denialSet(
  direction: Direction,
  mode: Mode,
  address: string,
  sender: boolean,
): { name: string; rest: string } {
  return {
    name: `${sender ? "refused" : "denied"}_${direction}_${mode}`,
    rest: ` . ${address} . inet_proto . inet_service${sender ? " . mark" : ""}; flags dynamic, timeout; timeout ${REMEMBERED_S[mode]}s; size ${SIZE}`,
  };
}

/** `before` is the previous result. nft counts in whole seconds, so without it `lastSeen` would differ at each reading. */
export function denialsIn({ sets }: Listing, before: readonly Counted[]): Counted[] {
  const keyOf = ({ lastSeen: _, ...rest }: Counted): string => JSON.stringify(rest);
  const known = new Map(before.map((counted) => [keyOf(counted), counted]));
  return [...sets].flatMap(([name, { elements }]) => {
    const [, direction, mode] = (NAME.exec(name) ?? []) as [string?, Direction?, Mode?];
    if (direction === undefined || mode === undefined) return [];
    return elements.map(({ text, packets = 0, expiresS = 0 }) => {
      const [source = "", destination = "", number = "", port, mark = "0"] = text.split(" . ");
      const protocol = PROTOCOLS[number] ?? number;
      const counted = {
        direction,
        mode,
        source,
        destination,
        protocol,
        port: ["tcp", "udp", "sctp"].includes(protocol) ? Number(port) : null,
        senderNumber: numberIn(mark),
        packets,
        lastSeen: new Date(Date.now() - Math.max(0, REMEMBERED_S[mode] - expiresS - 1) * 1000).toISOString(),
      };
      return known.get(keyOf(counted)) ?? counted;
    });
  });
}
