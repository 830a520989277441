import { z } from "zod";
import { POLICY_TABLES, RELEASES_TABLE } from "../model/policy-text.ts";
import { problemSchema } from "../policy/answers.ts";
import { policySchema, storedPolicySchema } from "../policy/policy.ts";
import { hostNetworkSchema } from "../protocol/enforcement-report.ts";
import { releaseRowSchema } from "../protocol/set-schemas.ts";

// What the writer decides about policy, and all replicas read at one index: some of the feed's tables.

/** A row of the table of enforcers: what the rules depend on of one node's agent. */
const enforcerSchema = z.compile(
  z.object({
    /** The rules of a `silent` node are still in its kernel. Those of one that is `off` are not. */
    state: z.enum(["enforcing", "silent", "off"]),
    gate: z.boolean(),
    addresses: z.array(z.string()),
    unenforced: z.array(z.object({ id: z.string(), reason: z.string() })),
    hostNetwork: hostNetworkSchema.optional(),
    /** Of a silent node: the allocations that it had when it fell silent. It knows nothing of later ones. */
    allocations: z.array(z.string()).optional(),
    /** The classes that have denied this node's address. It guards them, so that the next denial names the sender. */
    deniedBy: z.array(z.string()).optional(),
    /** The row comes from what other agents remember. Its own has not reported since the service lost its store. */
    recalled: z.literal(true).optional(),
  }),
);

/** A valid version of a policy, as agents keep it for a service that has lost its own. */
export const rememberedSchema = z.object({ createIndex: z.number(), policy: policySchema });

/** A node as Nomad lists it. One that is down has no address. */
const listedNodeSchema = z.object({ name: z.string(), address: z.string().nullable() });

export type ListedNode = z.infer<typeof listedNodeSchema>;
export type EnforcerRow = z.infer<typeof enforcerSchema>;
export type Remembered = z.infer<typeof rememberedSchema>;

export interface TypedTable<Row> {
  name: string;
  schema: z.ZodType<Row>;
}

/** No node is given rules until the first two are both there. */
export const POLICIES = { name: POLICY_TABLES.policies, schema: storedPolicySchema };
export const ENFORCERS = { name: "enforcers", schema: enforcerSchema };
export const PROBLEMS = { name: POLICY_TABLES.problems, schema: problemSchema };
export const NODES = { name: "nodes", schema: listedNodeSchema };
export const RELEASES = { name: RELEASES_TABLE, schema: releaseRowSchema };
/** The meta of each of Nomad's namespaces. */
export const NAMESPACES = { name: "namespaces", schema: z.record(z.string(), z.string()) };

type Rows = ReadonlyMap<string, unknown>;

/** Where the writer states its tables, and what it knows of the cluster. */
export interface TableWriter {
  table(name: string): Rows | null;
  setTable(name: string, rows: Rows): void;
  idsOnNode(nodeId: string): string[];
  /** Above 0 while the feed is behind what the sources and the agents have said. */
  readonly backlog: number;
}

/** Null if the table is unknown. One row that cannot be read makes it so, since that row may have closed a door. */
export function readTable<Row>(
  from: { table(name: string): Rows | null },
  { name, schema }: TypedTable<Row>,
): Map<string, Row> | null {
  const table = from.table(name);
  const rows = new Map<string, Row>();
  for (const [key, value] of table ?? []) {
    const row = schema.safeParse(value).data;
    if (row === undefined) return null;
    rows.set(key, row);
  }
  return table && rows;
}

/** A parsed copy of one table, which follows it by the rows that change. */
export class TableCopy<Row> {
  readonly rows = new Map<string, Row>();
  /** The rows that this release cannot read. */
  readonly damaged = new Set<string>();
  /** False while the feed lacks the table. The rows are then the last that it had. */
  known = false;
  readonly #table: TypedTable<Row>;
  #source: Rows = new Map();

  constructor(table: TypedTable<Row>) {
    this.#table = table;
  }

  /** Gives each row that has changed. Null is one that is gone, or cannot be read. */
  *follow(tables: ReadonlyMap<string, Rows>): Generator<[key: string, row: Row | null]> {
    const [before, after] = [this.#source, tables.get(this.#table.name)];
    this.known = after !== undefined;
    if (after === undefined || after === before) return;
    this.#source = after;
    for (const key of new Set([...before.keys(), ...after.keys()])) {
      if (before.get(key) === after.get(key)) continue;
      const row = this.#table.schema.safeParse(after.get(key)).data ?? null;
      if (row === null) this.rows.delete(key);
      else this.rows.set(key, row);
      if (row === null && after.has(key)) this.damaged.add(key);
      else this.damaged.delete(key);
      yield [key, row];
    }
  }
}
