import type { FastifyInstance } from "fastify";
import { z } from "zod";
import { errorSchema, HttpError } from "../http/errors.ts";
import { blockingParameters, INDEX_HEADER, staleParameter } from "../http/parking.ts";
import type { Slices } from "../loop/slices.ts";
import { type PackedRecord, unpackEach } from "../model/packed-record.ts";
import type { Allocation } from "../model/record.ts";
import { selectorWith } from "../model/selector.ts";
import { selectorKey } from "../model/selector-keys.ts";
import { SenderList, ShortListError, sendsAsNode } from "../model/senders.ts";
import type { SourceStatus } from "../model/status.ts";
import type { ApiContext } from "./context.ts";
import type { Selection } from "./request/selection.ts";
import type { View } from "./request/view.ts";

const STALE_HEADER = "x-allocwatch-stale";
/** The sources that can know an address which Nomad does not. */
const ADDRESS_SOURCES: SourceStatus["name"][] = ["consul", "agents"];

const querystring = selectorWith({
  ...blockingParameters,
  stale: staleParameter,
  family: z
    .enum(["4", "6"], "must be 4 or 6")
    .transform((text) => (text === "4" ? 4 : 6))
    .optional(),
  shared: z
    .enum(["true", "false"], "must be true or false")
    .transform((text) => text === "true")
    .describe("Also list the node's address for an allocation that sends from it. Without this, that is a 409")
    .optional(),
});

const schema = {
  summary: "The addresses that the selected allocations send from, one a line. The token may be a Basic password",
  querystring,
  response: {
    200: { description: "The addresses", content: { "text/plain": { schema: z.string() } } },
    default: errorSchema,
  },
};

export function addressesRoute(app: FastifyInstance, { policies }: ApiContext): void {
  const options = { schema, config: { basicAuth: true } };
  app.get<{ Querystring: z.infer<typeof querystring> }>("/v1/addresses", options, async (request, reply) => {
    const { query, view, work } = request;
    const { index: after, wait, stale: sawStale, family, shared, ...selector } = query;
    const selected = view.select(selector);
    if (after !== undefined) await view.follow(selected, after, sawStale).next(wait);

    const { index, stale, allocations } = await view.snapshot(selected);
    reply.header(INDEX_HEADER, index).header(STALE_HEADER, String(stale));
    const slices = work.slices();
    await requireNothingHidden(view, selected, allocations, slices);
    const list = new SenderList({ family, shared });
    await slices.each(unpackEach(allocations), (record) => {
      if (policies?.awaitsAgent(record.node.id) && awaits(record, "agents"))
        throw hidden(`an agent has yet to report, and may know an address of ${record.name}`);
      list.add(record);
    });
    reply.type("text/plain");
    return asText(list);
  });
}

function asText(list: SenderList): string {
  try {
    return [...list.finish(), ""].join("\n");
  } catch (error) {
    throw error instanceof ShortListError ? new HttpError(409, error.code, error.message) : error;
  }
}

/**
 * While Nomad is away nothing changes, so the last list is given. While another source fails, Nomad's removals go on
 * but their replacements may not show, and the list would drain. A firewall keeps its last list when it gets an error.
 */
async function requireNothingHidden(
  view: View,
  selected: Selection,
  records: readonly PackedRecord[],
  slices: Slices,
): Promise<void> {
  for (const { name, nodes, unread } of view.failingSources(selected)) {
    if (name === "nomad") {
      if (unread?.some((each) => selected.mayMatch(each) && view.record(each.id) === undefined))
        throw hidden("an allocation that may match cannot be read from Nomad");
      continue;
    }
    const failure = `the source "${name}" is failing`;
    const key = Object.keys(selected.query).find((each) => selectorKey(each).sources.includes(name));
    if (key !== undefined) throw hidden(`${failure}, and \`${key}\` depends on it`);
    await slices.each(unpackEach(records), (record) => {
      if (nodes?.includes(record.node.id) !== false && awaits(record, name))
        throw hidden(`${failure}, and may know an address of ${record.name}`);
    });
  }
}

function hidden(cause: string): HttpError {
  return new HttpError(503, "incomplete", `the list could be short, so keep your last one: ${cause}. See /v1/status`);
}

/** Whether this source could tell of an address that the list would otherwise lack. */
function awaits(record: Allocation, name: SourceStatus["name"]): boolean {
  const { addressStatus, addresses } = record;
  if (!ADDRESS_SOURCES.includes(name) || sendsAsNode(record)) return false;
  if (addressStatus !== "known") return true;
  // Nomad and Consul show one address of a network. Only the agent sees them all.
  return name === "agents" && addresses.some(({ sources }) => !sources.includes("agent"));
}
