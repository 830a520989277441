import type { Feed } from "../../feed/feed.ts";
import { HttpError } from "../../http/errors.ts";
import type { Freshness } from "../../model/status.ts";

export function currentIndex(feed: Feed): number {
  if (feed.index === null) throw notReady(feed.freshness);
  return feed.index;
}

export function notReady({ problem, sources }: Freshness): HttpError {
  const failing = sources.find(({ state }) => state === "failing");
  const reason = problem ?? (failing ? (failing.message ?? `${failing.name} is failing`) : "it is being read");
  return new HttpError(503, "not_ready", `there is no whole snapshot yet: ${reason}`);
}
