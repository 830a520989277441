// The page's copy of the feed: a snapshot, then blocking queries. EventSource could not send the token.

const WAIT_S = 10;
const RETRY_MS = 1_000;
const STATUS_MS = 2_000;
/** A snapshot of 100,000 records is some 60 MB. */
const SNAPSHOT_TIMEOUT_S = 300;
const LATEST_CHANGES = 30;

export const feed = {
  /** By ID; null until there is a snapshot. */
  records: null,
  /** The IDs that have changed since the view last emptied this; null after a new snapshot. */
  touched: null,
  /** The newest first. */
  changes: [],
  stale: false,
  /** Why the service cannot be asked. */
  problem: null,
  unauthorized: false,
  status: null,
};

const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

async function get(path, timeoutS) {
  const token = sessionStorage.getItem("token");
  const response = await fetch(path, {
    headers: token ? { authorization: `Bearer ${token}` } : {},
    cache: "no-store",
    signal: AbortSignal.timeout(timeoutS * 1000),
  });
  if (response.ok) return response.json();
  const body = await response.json().catch(() => null);
  throw Object.assign(new Error(body?.error?.message ?? `status ${response.status}`), { status: response.status });
}

/** Calls `changed` after each answer or failure. */
export async function followRecords(changed) {
  let index = null;
  for (;;) {
    try {
      // A warning should come down soon, and a recovery between two queries wakes neither.
      const wait = feed.problem !== null ? 0 : feed.stale ? 1 : WAIT_S;
      const answer = await (index === null
        ? get("v1/allocations", SNAPSHOT_TIMEOUT_S)
        : get(`v1/events?index=${index}&wait=${wait}s`, 2 * WAIT_S));
      if (index === null) {
        feed.records = new Map(answer.allocations.map((record) => [record.id, record]));
        feed.touched = null;
      }
      for (const batch of answer.batches ?? []) apply(batch);
      Object.assign(feed, { stale: answer.stale, problem: null, unauthorized: false });
      changed();
      index = answer.index;
    } catch (error) {
      if (error.status === 410) {
        index = null;
        continue;
      }
      feed.problem =
        error.status === undefined ? "The service cannot be reached." : `The service says: ${error.message}`;
      feed.unauthorized = error.status === 401;
      changed();
      await sleep(RETRY_MS);
    }
  }
}

function apply({ time, events }) {
  for (const { id, after } of events) {
    feed.touched?.add(id);
    if (after === null) feed.records.delete(id);
    else feed.records.set(id, after);
  }
  const latest = events.slice(-LATEST_CHANGES).map((event) => ({ ...event, time }));
  feed.changes = [...latest.reverse(), ...feed.changes].slice(0, LATEST_CHANGES);
}

export async function followStatus(changed) {
  for (;;) {
    feed.status = await get("v1/status", WAIT_S).catch(() => null);
    changed();
    await sleep(STATUS_MS);
  }
}
