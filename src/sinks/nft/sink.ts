import { MultiMap } from "../../model/multimap.ts";
import type { Sink, SinkLog } from "../keep.ts";
import { readSets, writeSets } from "./kernel.ts";
import { type Omission, type SetSpec, type WantedSet, wantedSets } from "./sets.ts";

export interface NftOptions {
  table: string;
  specs: SetSpec[];
  node: string | undefined;
  recheckMs: number;
}

/** Keeps nftables sets equal to selectors. It compares with the kernel, not with its memory, so it also repairs. */
export function nftSink({ table, specs, node, recheckMs }: NftOptions, log: SinkLog): Sink {
  let wanted: WantedSet[] = [];
  let warned = new Set<string>();
  return {
    recheckMs,
    maxRetryMs: recheckMs,
    async apply({ allocations }, changed) {
      if (changed) {
        const { sets, omissions } = wantedSets(specs, [...allocations.values()], node);
        const key = ({ set, record, reason }: Omission): string => `${set} ${record.id} ${reason}`;
        for (const line of describeOmissions(omissions.filter((each) => !warned.has(key(each))))) log.warn(line);
        warned = new Set(omissions.map(key));
        wanted = sets;
      }
      const existing = await readSets(table);
      const differences = wanted.flatMap((set) => {
        const held = existing.get(set.name);
        const added = [...set.ips].filter((ip) => !held?.has(ip)).map((ip) => `+${ip}`);
        const removed = [...(held ?? [])].filter((ip) => !set.ips.has(ip)).map((ip) => `-${ip}`);
        const words = [...(held ? [] : ["created"]), ...removed, ...added];
        return words.length > 0 ? [{ set, line: `${set.name}: ${abridged(words, " ")}` }] : [];
      });
      if (differences.length === 0) return;
      const sets = differences.map(({ set }) => set);
      await writeSets(table, sets, existing);
      for (const { line } of differences) log.info(changed ? line : `repaired ${line}`);
    },
  };
}

/** One line for each set and reason. */
export function describeOmissions(omissions: Omission[]): string[] {
  const names = new MultiMap<string>();
  const kinds = new Map<string, Omission>();
  for (const omission of omissions) {
    const kind = `${omission.set} ${omission.reason}`;
    kinds.set(kind, omission);
    names.add(kind, `${omission.record.name} (${omission.record.id.slice(0, 8)})`);
  }
  return [...kinds].map(
    ([kind, { set, reason }]) => `${set} leaves out ${abridged([...names.get(kind)], ", ")}: ${reason}`,
  );
}

function abridged(items: string[], separator: string, most = 10): string {
  return items.slice(0, most).join(separator) + (items.length > most ? ` and ${items.length - most} more` : "");
}
