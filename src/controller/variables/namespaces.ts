import { blockOn, follow } from "../../loop/follow.ts";
import { NAMESPACES, readTable, type TableWriter } from "../tables.ts";
import type { Variables } from "./variables.ts";

/** A change of the token's rights moves no index, so it shows only when a poll ends. */
const POLL_MS = 30_000;

/** Keeps the feed's table of the namespaces' meta. One that the list merely leaves out stands, as its policies do. */
export function followNamespaces(variables: Variables, writer: TableWriter, signal: AbortSignal): Promise<void> {
  let known = readTable(writer, NAMESPACES) ?? new Map<string, Record<string, string>>();
  return follow(signal, {
    floorMs: () => 50,
    // The source of policies reads the same list, and reports why it fails.
    failed: () => {},
    ask: async (previous) => {
      const { nomadIndex, meta } = await variables.namespaces({ block: blockOn(previous, POLL_MS), signal });
      for (const [name, last] of known) {
        if (!meta.has(name) && !(await variables.lacksNamespace(name, signal))) meta.set(name, last);
      }
      known = meta;
      writer.setTable(NAMESPACES.name, meta);
      return nomadIndex;
    },
  });
}
