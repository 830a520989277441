import type { Node } from "../model/record.ts";
import type { FeedTable } from "./tables.ts";

/** The table of every node's name, by its ID. Records show only the nodes that run something. */
export const NODE_NAMES_TABLE = "nodeNames";

export type NodeName = Pick<Node, "id" | "name">;

export function nodeNamesTable(nodes: readonly NodeName[]): FeedTable {
  return new Map(nodes.map(({ id, name }) => [id, name]));
}

export function nodeNamesIn(table: FeedTable): NodeName[] {
  return Array.from(table, ([id, name]) => ({ id, name: String(name) }));
}
