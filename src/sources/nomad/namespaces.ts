import { z } from "zod";
import { blockOn, follow } from "../../loop/follow.ts";
import type { Monitor } from "../monitor.ts";
import type { NomadApi } from "./api.ts";

const WAIT_MS = 120_000;
/**
 * The list comes from the leader, and the stream from a server that hears of a new namespace later: usually by a tenth
 * of a second. A subscription made at once may therefore still lack it, so another follows after this long.
 */
const FOLLOWER_LAG_MS = 3_000;

export interface NamespaceWatch {
  /** The index and names of the last list, which outlive one watch. */
  known: string | null;
  /** When to tell of the last change again, on the monotonic clock. */
  repeatAt?: number | undefined;
  /** Nomad has answered, or has failed to. */
  asked(): void;
  /** There may be a new namespace. The first list counts too. */
  changed(): void;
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
      const waitMs = Math.max(1, Math.min(WAIT_MS, Math.ceil((watch.repeatAt ?? Infinity) - performance.now())));
      const call = { route: "/v1/namespaces", block: blockOn(previous, waitMs), signal };
      const { nomadIndex, rows } = await api.list(call, z.object({ Name: z.string() }));
      // The names alone would not do: a blocked query is answered with the rights that the token had when it began.
      const list = JSON.stringify([nomadIndex, rows]);
      if (list !== watch.known) {
        if (watch.known !== null) watch.repeatAt = performance.now() + FOLLOWER_LAG_MS;
        watch.changed();
      } else if (performance.now() >= (watch.repeatAt ?? Infinity)) {
        watch.repeatAt = undefined;
        watch.changed();
      }
      watch.known = list;
      monitor.ok("namespaces");
      watch.asked();
      return nomadIndex;
    },
  });
}
