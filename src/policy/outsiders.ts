import { parseCidr } from "../model/ip.ts";
import { type ChainRule, namesNode } from "../protocol/chain.ts";
import type { Peer } from "./overlap.ts";

export interface NodeAddresses {
  name: string;
  addresses: string[];
}

/** The addresses from `first` up to `end`, numbered with IPv6 after IPv4. */
interface Extent {
  first: bigint;
  end: bigint;
}

/** A CIDR that some rule names, as a range or as a hole. It stands for those of its addresses that no smaller one has. */
interface Block extends Extent {
  cidr: string;
  /** Itself, and each CIDR around it. */
  within: Set<string>;
  /** How many addresses it stands for. */
  size: bigint;
}

/** Finds the peers of some rules that are no allocations: one of each kind that those rules can tell apart. */
export class Outsiders {
  readonly #nodes: { name: string; at: bigint }[];
  /** Finding them takes a look at every node, and most chains have the same ranges and nodes. */
  readonly #known = new Map<string, Peer[]>();

  constructor(nodes: NodeAddresses[]) {
    this.#nodes = nodes.flatMap(({ name, addresses }) => addresses.map((ip) => ({ name, at: extentOf(ip).first })));
  }

  /** Null is given at each point where the caller may rest. */
  *of(rules: ChainRule[]): Generator<Peer | null> {
    const distinct = new Map(rules.map((rule) => [JSON.stringify([rule.ranges, rule.nodes, rule.ownNode]), rule]));
    const key = [...distinct.keys()].join();
    const peers = this.#known.get(key) ?? (yield* this.#find([...distinct.values()]));
    this.#known.set(key, peers);
    yield* peers;
  }

  /** What the rules write comes first. Holes and overlaps follow, where they are unlike all of that. */
  *#find(rules: ChainRule[]): Generator<null, Peer[]> {
    const ranges = rules.flatMap((rule) => rule.ranges);
    const blocks = yield* blocksOf(ranges.flatMap(({ cidr, except }) => [cidr, ...except]));
    const patterns = [...new Set(rules.flatMap(({ nodes }) => nodes))];
    const hasOwnNode = rules.some(({ ownNode }) => ownNode);

    const written = [peer("anyone else", () => false)];
    const unwritten: Peer[] = [];
    for (const block of blocks.filter(({ size }) => size > 0n)) {
      const alike = ranges.filter(({ cidr }) => cidr === block.cidr);
      const name = [block.cidr, ...new Set(alike.flatMap(({ except }) => except))].join(" except ");
      (alike.length > 0 ? written : unwritten).push(peer(name, (rule) => holds(rule, block)));
      yield null;
    }
    written.push(...patterns.map((pattern) => peer(`node ${pattern}`, (rule) => namesNode(rule, pattern))));
    if (hasOwnNode) written.push(peer("own-node", (rule) => rule.ownNode || rule.nodes.includes("*")));
    if (hasOwnNode || patterns.length > 0) unwritten.push(...(yield* this.#overlaps(patterns, blocks, hasOwnNode)));

    const byKind = new Map<string, Peer>();
    for (const each of unwritten.length > 0 ? [...written, ...unwritten] : []) {
      const kind = rules.map(each.isIn).join();
      if (!byKind.has(kind)) byKind.set(kind, each);
      yield null;
    }
    return [...new Set([...written, ...byKind.values()])];
  }

  /** The real nodes. They are named by what the rules write, since a team may not know of every node. */
  *#overlaps(patterns: string[], blocks: Block[], hasOwnNode: boolean): Generator<null, Iterable<Peer>> {
    const found = new Map<string, Peer>();
    for (const { name, at } of this.#nodes) {
      const names = patterns.flatMap((pattern) => (namesNode({ nodes: [pattern] }, name) ? `node ${pattern}` : []));
      const block = blocks.findLast(({ first, end }) => first <= at && at < end);
      const isIn = (rule: ChainRule): boolean => namesNode(rule, name) || (block !== undefined && holds(rule, block));
      const add = (all: string[], test: Peer["isIn"]): void => {
        const label = all.join(" that is ") + (block === undefined ? "" : ` in ${block.cidr}`);
        found.set(label, peer(label, test));
      };
      if (names.length > 0) add(names, isIn);
      if (hasOwnNode) add(["own-node", ...names], (rule) => rule.ownNode || isIn(rule));
      yield null;
    }
    return found.values();
  }
}

function peer(name: string, isIn: Peer["isIn"]): Peer {
  return { name, isIn, declared: [] };
}

function holds({ ranges }: ChainRule, { within }: Block): boolean {
  return ranges.some(({ cidr, except }) => within.has(cidr) && !except.some((hole) => within.has(hole)));
}

/** Two CIDRs are apart, or one is inside the other. Each is given after those around it. */
function* blocksOf(cidrs: string[]): Generator<null, Block[]> {
  const blocks: Block[] = [];
  for (const cidr of new Set(cidrs)) {
    const { first, end } = extentOf(cidr);
    blocks.push({ cidr, first, end, within: new Set([cidr]), size: end - first });
    yield null;
  }
  blocks.sort((a, b) => Number(a.first - b.first || b.end - a.end));
  let around: Block[] = [];
  for (const block of blocks) {
    around = around.filter(({ end }) => end > block.first);
    for (const { cidr } of around) block.within.add(cidr);
    const next = around.at(-1);
    if (next !== undefined) next.size -= block.size;
    around.push(block);
  }
  return blocks;
}

/** Empty if the text is no CIDR and no address. */
function extentOf(text: string): Extent {
  const [address, bits = 0] = parseCidr(text) ?? [];
  if (address === undefined) return { first: -1n, end: -1n };
  const bytes = address.toByteArray();
  const number = bytes.reduce((sum, byte) => sum * 256n + BigInt(byte), 0n);
  const first = address.kind() === "ipv4" ? number : 2n ** 32n + number;
  return { first, end: first + 2n ** BigInt(8 * bytes.length - bits) };
}
