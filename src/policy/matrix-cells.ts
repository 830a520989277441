import type { Link, Matrix } from "./matrix.ts";

// The page loads this file, so it imports no package.

export type Cell = Pick<Link, "ports" | "partly">;

/** Gives the function that tells whom one job may reach. Both ends are positions in the matrix's `jobs`. */
export function rowsOf({ jobs, sets, links }: Matrix): (from: number) => Map<number, Cell> {
  const bySender = jobs.map((): Link[] => []);
  for (const link of links) for (const from of sets[link.from] ?? []) bySender[from]?.push(link);
  return (from) => {
    const row = new Map<number, Cell>();
    for (const link of bySender[from] ?? []) {
      for (const to of sets[link.to] ?? []) row.set(to, sum(row.get(to), link));
    }
    return row;
  };
}

function sum(known: Cell | undefined, { ports, partly }: Cell): Cell {
  if (known === undefined || (ports === null && !partly)) return { ports, partly };
  if (known.ports === null && !known.partly) return known;
  return { ports: known.ports && ports && [...new Set([...known.ports, ...ports])], partly: known.partly || partly };
}
