import ipaddr from "ipaddr.js";
import type { AddressRange } from "../protocol/chain.ts";
import { addressesOf } from "./live-peers.ts";
import type { Identity } from "./member.ts";
import type { Steps } from "./shared-set.ts";

/** A block is 256 addresses. */
const BLOCK_BITS = 8n;
/** Puts every IPv6 address above every IPv4 one. */
const IPV6 = 1n << 128n;

type Interval = [first: bigint, last: bigint];

export interface InRanges {
  /** Those with any address in the ranges, and those with all of them. */
  some: Set<Identity>;
  all: Set<Identity>;
}

/** Finds who has addresses in some ranges, at a cost that follows the answer and not the cluster. */
export class AddressBook {
  readonly #blocks = new Map<bigint, [address: bigint, holder: Identity][]>();
  readonly #counts = new Map<Identity, number>();

  *add(identity: Identity, dialled: boolean): Steps {
    const ips = new Set(addressesOf(identity, dialled));
    this.#counts.set(identity, ips.size);
    for (const ip of ips) {
      const address = numberOf(ip);
      const block = this.#blocks.get(address >> BLOCK_BITS) ?? [];
      block.push([address, identity]);
      yield void this.#blocks.set(address >> BLOCK_BITS, block);
    }
  }

  *inRanges(ranges: readonly AddressRange[]): Steps<InRanges> {
    const inside = new Map<Identity, Set<bigint>>();
    for (const { cidr, except } of ranges) {
      const [range, holes] = [intervalOf(cidr), except.map(intervalOf)];
      const blocks: Interval = [range[0] >> BLOCK_BITS, range[1] >> BLOCK_BITS];
      for (const number of blocks[0] === blocks[1] ? [blocks[0]] : this.#blocks.keys()) {
        if (!holds(blocks, number)) continue;
        for (const [address, holder] of this.#blocks.get(number) ?? []) {
          if (!holds(range, address) || holes.some((hole) => holds(hole, address))) continue;
          yield void inside.set(holder, (inside.get(holder) ?? new Set<bigint>()).add(address));
        }
      }
      yield;
    }
    const all = [...inside].flatMap(([holder, { size }]) => (size === this.#counts.get(holder) ? holder : []));
    return { some: new Set(inside.keys()), all: new Set(all) };
  }
}

function holds([first, last]: Interval, number: bigint): boolean {
  return first <= number && number <= last;
}

function numberOf(ip: string): bigint {
  if (!ip.includes(":")) return BigInt(ip.split(".").reduce((sum, part) => sum * 256 + Number(part), 0));
  return IPV6 + ipaddr.IPv6.parse(ip).parts.reduce((sum, part) => (sum << 16n) + BigInt(part), 0n);
}

function intervalOf(cidr: string): Interval {
  const [start = "", bits] = cidr.split("/");
  const first = numberOf(start);
  return [first, first + (1n << BigInt((first >= IPV6 ? 128 : 32) - Number(bits))) - 1n];
}
