import { canonicalIp } from "../../model/ip.ts";
import { runShell } from "../shell.ts";
import type { WantedSet } from "./sets.ts";

// nft is spoken to in JSON on its standard input, so that no name or address is ever parsed as its syntax.

const TIMEOUT_MS = 60_000;
/** A service's PATH often lacks the sbin directories, and we read one of nft's messages. */
const NFT = 'PATH="$PATH:/usr/sbin:/sbin" LC_ALL=C nft --json --file -';

export class NftError extends Error {}

type Element = string | { elem?: { val?: unknown } };

/** Runs the commands as one transaction. */
async function nft(commands: object[]): Promise<string> {
  const { failure, stdout, stderr } = await runShell(NFT, JSON.stringify({ nftables: commands }), TIMEOUT_MS, true);
  if (failure === null) return stdout;
  const reason = (stderr.trim().split("\n", 1)[0] ?? "").replace(/^.*Error: /, "");
  if (reason.includes("not found")) throw new NftError("nft is not installed: install the package nftables");
  const fix = reason.includes("not permitted") ? "; it takes root or CAP_NET_ADMIN" : "";
  throw new NftError(`nft ${failure}: ${reason}${fix}`);
}

/** The elements of each set in an `inet` table; no sets if there is no such table. */
export async function readSets(table: string): Promise<Map<string, Set<string>>> {
  const text = await nft([{ list: { table: { family: "inet", name: table } } }]).catch((error: Error) => {
    if (error.message.includes("No such file or directory")) return '{"nftables":[]}';
    throw error;
  });
  const { nftables } = JSON.parse(text) as { nftables: { set?: { name: string; elem?: Element[] } }[] };
  return new Map(nftables.flatMap(({ set }) => (set ? [[set.name, new Set(set.elem?.map(spell))]] : [])));
}

function spell(element: Element): string {
  // An element with a counter or a comment is wrapped.
  const value = typeof element === "string" ? element : (element.elem?.val ?? element);
  return (typeof value === "string" && canonicalIp(value)) || JSON.stringify(value);
}

/** Replaces the content of these sets, atomically. A set that exists keeps the flags that the ruleset gave it. */
export async function writeSets(table: string, sets: WantedSet[], existing: Map<string, unknown>): Promise<void> {
  const commands = sets.flatMap(({ name, family, ips }) => {
    const set = { family: "inet", table, name };
    return [
      ...(existing.has(name) ? [] : [{ add: { set: { ...set, type: `ipv${family}_addr` } } }]),
      { flush: { set } },
      // nft would look up anything else as a host name.
      ...(ips.size > 0
        ? [{ add: { element: { ...set, elem: [...ips].flatMap((ip) => canonicalIp(ip) ?? []) } } }]
        : []),
    ];
  });
  await nft([{ add: { table: { family: "inet", name: table } } }, ...commands]);
}
