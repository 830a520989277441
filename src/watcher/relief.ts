import type { Feed } from "../feed/feed.ts";
import { nomadIsAway } from "../history/gaps.ts";
import { pause } from "../loop/pause.ts";
import type { NomadApi } from "../sources/nomad/api.ts";
import { LIST } from "../sources/nomad/list.ts";

const ASK_MS = 1_000;
/** A writer that Nomad answers has shown that within a poll and a heartbeat, which are 5 s each. */
const ANSWERS = 12;

/** For a standby. Resolves once Nomad has kept answering us while it has not answered the writer, or the signal aborts. */
export async function untilWriterIsCutOff(feed: Feed, api: NomadApi, signal: AbortSignal): Promise<void> {
  let lastHeardByWriter: string | null | undefined;
  for (let answers = 0; answers < ANSWERS && !signal.aborted; await pause(ASK_MS, signal)) {
    const source = feed.freshness.sources.find(nomadIsAway);
    const isCutOff = source?.state === "failing" && source.answeredAt === lastHeardByWriter;
    lastHeardByWriter = source?.answeredAt;
    answers = isCutOff && (await isAnswering(api, signal)) ? answers + 1 : 0;
  }
}

/** It asks what the writer's poll does, so a failure that we would have too moves no lease. */
async function isAnswering(api: NomadApi, signal: AbortSignal): Promise<boolean> {
  try {
    await api.index({ ...LIST, query: { ...LIST.query, per_page: 1 }, signal }, undefined);
    return true;
  } catch {
    if (!signal.aborted) await api.upstream.moveOn();
    return false;
  }
}
