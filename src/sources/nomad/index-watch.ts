import type { Call } from "../../http/upstream.ts";
import { blockOn, follow } from "../../loop/follow.ts";
import { pause } from "../../loop/pause.ts";
import type { NomadApi } from "./api.ts";

/** Short, because a frozen server shows only by not answering. */
const WAIT_MS = 5_000;
const TIMEOUT_MS = 5_000;
/** The poll can beat the stream's frame for the same change. */
const GRACE_MS = 250;

export interface IndexWatch {
  call: Pick<Call, "route" | "query" | "gzip">;
  /** Whether the stream or a full read has accounted for this index. */
  explained(nomadIndex: number): boolean;
  /** Whether the stream is open, and so worth waiting for. */
  streaming(): boolean;
  floorMs(): number;
  /** `fell` when the index is below an earlier one. */
  unexplained(fell: boolean): void;
  answered?(): void;
  failed(error: unknown): void | Promise<void>;
}

/** Long-polls the index of one of Nomad's tables, and tells when it has moved for a reason that we do not know. */
export async function watchIndex(api: NomadApi, watch: IndexWatch, signal: AbortSignal): Promise<void> {
  await follow(signal, {
    floorMs: watch.floorMs,
    failed: watch.failed,
    ask: async (previous) => {
      const call = { ...watch.call, block: blockOn(previous, WAIT_MS), timeoutMs: TIMEOUT_MS, signal };
      const nomadIndex = await api.each(call, () => {});
      watch.answered?.();
      if (previous !== undefined && Math.max(1, nomadIndex) < previous) watch.unexplained(true);
      else if (Math.max(1, nomadIndex) !== previous) {
        if (watch.streaming()) await pause(GRACE_MS, signal);
        if (!watch.explained(nomadIndex)) watch.unexplained(false);
      }
      return nomadIndex;
    },
  });
}
