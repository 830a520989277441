import type { FastifyInstance } from "fastify";
import { z } from "zod";
import { StoreError } from "../feed/store.ts";
import { mayHide } from "../history/gaps.ts";
import { readHistory } from "../history/read.ts";
import { END_OF_TIME_MS, type HistoryStore, type Search, type StoredHolding } from "../history/store.ts";
import { errorSchema, HttpError } from "../http/errors.ts";
import { addressMistake, loggedRange } from "../input/logged-address.ts";
import { type Gap, HISTORY_KEYS, type HistoryPage, historyPageSchema } from "../model/holding.ts";
import type { Allocation } from "../model/record.ts";
import { compileSelector, repeatableParameter, type SelectorQuery } from "../model/selector.ts";
import { nameSchema, SELECTOR_KEYS } from "../model/selector-keys.ts";
import type { ApiContext } from "./context.ts";
import { hasBegun, IN_THE_FUTURE, readPeriod } from "./request/period.ts";
import { ID_LENGTH } from "./request/sorted.ts";
import type { View } from "./request/view.ts";

const MOST_LIMIT = 5_000;

const range = nameSchema.transform((text, context) => {
  const found = loggedRange(text);
  if (found === null) context.addIssue(addressMistake(text) ?? "is not an IP address or CIDR");
  return found ?? z.NEVER;
});

const idPrefix = z
  .string()
  .regex(/^[\da-f-]{4,36}$/i, "must be an allocation's ID, or 4 or more characters of its start")
  .toLowerCase();

const time = z.string("must be given once").transform(readPeriod);

const selectors = Object.fromEntries(
  HISTORY_KEYS.map((name) => [name, repeatableParameter(SELECTOR_KEYS[name].description)]),
) as Record<(typeof HISTORY_KEYS)[number], ReturnType<typeof repeatableParameter>>;

const querystring = z.strictObject({
  ...selectors,
  ip: repeatableParameter("Address or CIDR. A port or brackets are dropped", range),
  allocation: repeatableParameter("An allocation's ID, or the start of it", idPrefix),
  from: time
    .refine(hasBegun, IN_THE_FUTURE)
    .describe("Only holdings that lasted until this time or later (RFC 3339)")
    .optional(),
  to: time
    .describe("Only holdings that had begun by this time. Without a fraction, by the end of that second")
    .optional(),
  order: z.enum(["oldest", "newest"], "must be oldest or newest").default("oldest").describe("Which come first"),
  limit: z.coerce.number().int().min(1).max(MOST_LIMIT).default(1_000).describe("The most holdings on a page"),
  after: z
    .string()
    .regex(/^\d{19}$/, "must be the `next` of an earlier page")
    .describe("The `next` of the page before")
    .optional(),
});

const schema = {
  summary: "Who held which address, from when to when",
  querystring,
  response: { 200: historyPageSchema, default: errorSchema },
};

export function historyRoute(app: FastifyInstance, { history }: ApiContext): void {
  app.get<{ Querystring: z.infer<typeof querystring> }>(
    "/v1/history",
    { schema, config: { costly: true } },
    async ({ query, view, work }): Promise<HistoryPage> => {
      const { allocation, from, to, order, limit, after = null, ...selector } = query;
      const fromMs = Math.max(0, from?.from.getTime() ?? 0);
      const toMs = Math.min(END_OF_TIME_MS, Math.max(0, to?.to.getTime() ?? END_OF_TIME_MS));
      if (fromMs > toMs) throw new HttpError(400, "bad_parameter", "from is later than to");
      // This refuses a namespace that the caller cannot read.
      view.select(selector);
      const selected = matcher(selector, allocation);
      const search: Search = {
        fromMs,
        toMs,
        ips: selector.ip?.some((ip) => ip.includes("/")) ? undefined : selector.ip,
        allocations: allocation?.every((id) => id.length === ID_LENGTH) ? allocation : undefined,
        jobs: selector.job?.join().includes("*") ? undefined : selector.job,
        nodes: selector.node?.join().includes("*") ? undefined : selector.node,
        matches: (entry) => view.sees(entry.allocation) && selected(entry),
        newestFirst: order === "newest",
        after,
        turn: () => work.turn(),
      };
      const page = await fromHistory(history, view, (store) => readHistory(store, search, limit, view.freshness.stale));
      return { ...page, gaps: gapsFor(page.gaps, selector, view) };
    },
  );
}

/** Reads the history, and turns its absence or a failure of its store into an answer. */
export async function fromHistory<T>(
  history: ApiContext["history"],
  { seesAll }: View,
  read: (store: HistoryStore) => Promise<T>,
): Promise<T> {
  if (!history) throw new HttpError(404, "history_off", "this service keeps no history: it runs with --history 0");
  try {
    return await read(history);
  } catch (error) {
    if (!(error instanceof StoreError)) throw error;
    // The cause names the operator's servers.
    throw new HttpError(503, "unavailable", `the history cannot be read${seesAll ? `. ${error.message}` : ""}`);
  }
}

/** The gaps that could hide a selected holding. A team is not told the names of nodes, and cannot feel for them with `*`. */
function gapsFor(gaps: Gap[], { node }: SelectorQuery, { seesAll }: View): Gap[] {
  const { mayMatch } = compileSelector(seesAll || !node?.join().includes("*") ? { node } : {});
  const hiding = gaps.filter((gap) => mayHide(gap, mayMatch));
  return seesAll ? hiding : hiding.map(({ from, to, reason }) => ({ from, to, reason }));
}

function matcher(selector: SelectorQuery, ids: string[] | undefined): (entry: StoredHolding) => boolean {
  const { matches } = compileSelector(selector);
  // The keys that this route takes look at no other field of a record.
  return ({ allocation, ip }) =>
    (ids?.some((id) => allocation.id.startsWith(id)) ?? true) &&
    matches({ ...allocation, addresses: [{ ip }] } as Allocation);
}
