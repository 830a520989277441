import { z } from "zod";
import { blockOn, follow } from "../../http/follow.ts";
import type { Monitor } from "../monitor.ts";
import type { NomadApi } from "./api.ts";

export interface NamespaceWatch {
  /** The last list, which outlives one watch. */
  known: Set<string> | null;
  /** Nomad has answered, or has failed to. */
  asked(): void;
  /** There is a namespace that the last list lacked. The first list, too, counts as one. */
  added(): void;
}

/** Follows the list of namespaces. */
export async function watchNamespaces(
  api: NomadApi,
  monitor: Monitor,
  watch: NamespaceWatch,
  signal: AbortSignal,
): Promise<void> {
  await follow(signal, {
    floorMs: () => 250,
    failed: (error) => {
      monitor.fail("namespaces", error);
      watch.asked();
    },
    ask: async (previous) => {
      const call = { route: "/v1/namespaces", block: blockOn(previous, 120_000), signal };
      const { nomadIndex, rows } = await api.list(call, z.object({ Name: z.string() }));
      if (rows.some(({ Name }) => !watch.known?.has(Name))) watch.added();
      watch.known = new Set(rows.map(({ Name }) => Name));
      monitor.ok("namespaces");
      watch.asked();
      return nomadIndex;
    },
  });
}
