import { z } from "zod";
import { type Call, statusOf } from "../../http/upstream.ts";
import { Slices } from "../../loop/slices.ts";
import { anchored } from "../../util/anchor.ts";
import { LargeMap } from "../../util/large-map.ts";
import { hasOutcome, LINGERING_FILTER, LIVE_FILTER, type Stub, stubSchema } from "./allocation.ts";
import { type NomadApi, notBefore } from "./api.ts";
import type { Nodes } from "./nodes.ts";
import type { VersionTable, WantedVersion } from "./table.ts";

export interface ListOutcome {
  listIndex: number;
  /** Whether the dead were listed too. */
  whole: boolean;
  /** For each node, how many rows it has, and which of them must be read. */
  nodes: Map<string, { rows: number; wanted: string[] }>;
  /** The highest ModifyIndex among those that must be read; 0 if there are none. */
  newest: number;
  /** Nomad's index has fallen. */
  restored: boolean;
  /** Namespaces that the token has lost. Their allocations stand. */
  unreadable: string[];
}

/** If Nomad's index stays below one that it has shown us for this long, it is not lagging: it was restored. */
const RESTORE_WAIT_MS = 5_000;

export const LIST = {
  route: "/v1/allocations",
  query: { namespace: "*", task_states: "false" },
} satisfies Partial<Call>;

interface ListParts {
  api: NomadApi;
  table: VersionTable;
  nodes: Nodes;
}

/**
 * Compares Nomad's list with the table: ends what is gone, and wants what is new or changed. A `whole` list also counts
 * the dead, which tells whether a node's allocations are worth reading in one answer.
 */
export async function listAllocations(
  { api, table, nodes }: ListParts,
  whole: boolean,
  signal: AbortSignal,
): Promise<ListOutcome> {
  const { highest } = table;
  const listing: ListOutcome = { listIndex: 0, whole, nodes: new Map(), newest: 0, restored: false, unreadable: [] };
  const live = new LargeMap<true>();
  const namespaces = new Set<string | null>();
  const lingering: Stub[] = [];
  let newOutcomes = false;

  const onNode = ({ NodeID }: Stub): { rows: number; wanted: string[] } => {
    const node = listing.nodes.get(NodeID ?? "") ?? { rows: 0, wanted: [] };
    if (node.rows === 0) listing.nodes.set(NodeID ?? "", node);
    return node;
  };
  const checkHistory = (listIndex: number): void => {
    if (listing.restored || listIndex >= highest) return;
    listing.restored = true;
    table.forgetVersions(highest);
  };
  const takeLive = (stub: Stub, listIndex: number): void => {
    // The table's copy of the ID is used where there is one, so that a list leaves nothing for the old generation.
    const held = table.held(stub.ID);
    live.set(held?.id ?? stub.ID, true);
    if (!table.compare(stub, listIndex, held)) return;
    onNode(stub).wanted.push(stub.ID);
    listing.newest = Math.max(listing.newest, stub.ModifyIndex);
  };

  const query = { ...LIST.query, filter: whole ? undefined : LIVE_FILTER };
  const call = { ...LIST, query, block: notBefore(highest, RESTORE_WAIT_MS), gzip: true, signal };
  const takeRow = (json: unknown, listIndex: number): void => {
    checkHistory(listIndex);
    // A row without even an ID fails the list: it could be any of the allocations that would seem to be gone.
    const stub = stubSchema.parse(json);
    namespaces.add(stub.Namespace);
    onNode(stub).rows++;
    if (stub.ClientStatus === "lost") return;
    if (!hasOutcome(stub)) takeLive(stub, listIndex);
    else if (!whole) lingering.push(stub);
    else newOutcomes ||= table.holds(stub.ID) || table.isNews(stub.ID, stub.ModifyIndex);
  };
  const listIndex = await anchored([live, listing], api.each(call, takeRow));
  checkHistory(listIndex);
  const { rows, nomadIndex } = newOutcomes
    ? await listLingering(api, listIndex, signal)
    : { rows: lingering, nomadIndex: listIndex };
  if (rows.length > 0) await nodes.listed.wait(signal);
  for (const stub of rows) if (nodes.isUp(stub.NodeID ?? "")) takeLive(stub, nomadIndex);

  const absent = await anchored([live, listing], absentFrom(table, live, listIndex));
  for (const namespace of new Set(absent.map((each) => each.namespace))) {
    if (namespace === null || namespaces.has(namespace)) continue;
    if (!(await isEmpty(api, { ...query, namespace }, listIndex, signal))) listing.unreadable.push(namespace);
  }
  for (const { id, namespace } of absent) if (!listing.unreadable.includes(namespace ?? "")) table.end(id, listIndex);
  table.listed(listIndex);
  return { ...listing, listIndex };
}

/** What we hold or want, and the list should have had. The stream goes on meanwhile, but all that it brings is newer. */
async function absentFrom(
  table: VersionTable,
  live: LargeMap<true>,
  listIndex: number,
): Promise<Pick<WantedVersion, "id" | "namespace">[]> {
  const absent: Pick<WantedVersion, "id" | "namespace">[] = [];
  const check = (id: string): void => {
    if (live.has(id)) return;
    for (const known of [table.held(id), table.wanted.get(id)]) {
      if (known !== undefined && known.modifyIndex <= listIndex) absent.push(known);
    }
  };
  const slices = new Slices();
  // Those that are wanted go first, since they may be held by the time that it is their turn.
  await slices.each(table.wanted.keys(), check);
  await slices.each(table.heldIds(), check);
  return absent;
}

/** The allocations that have an outcome, and a task that still runs. Task states would make the whole list far larger. */
function listLingering(
  api: NomadApi,
  listIndex: number,
  signal: AbortSignal,
): Promise<{ rows: Stub[]; nomadIndex: number }> {
  const query = { ...LIST.query, filter: LINGERING_FILTER };
  return api.list({ ...LIST, query, block: notBefore(listIndex), signal }, stubSchema);
}

/** A list leaves out what the token may not read, without a word. Asking for the namespace by name tells which it was. */
async function isEmpty(api: NomadApi, query: Call["query"], listIndex: number, signal: AbortSignal): Promise<boolean> {
  try {
    const call = { ...LIST, query, gzip: true, signal };
    const { rows } = await api.list(call, z.object({ CreateIndex: z.number() }));
    // A row that the list should have had means that the token has got the namespace back since.
    return rows.every(({ CreateIndex }) => CreateIndex > listIndex);
  } catch (error) {
    if (statusOf(error) === 403) return false;
    throw error;
  }
}
