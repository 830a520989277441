import { InvalidArgumentError } from "commander";
import type { Service } from "../../client/service.ts";
import { addressMistake, loggedRange } from "../../input/logged-address.ts";
import type { Gap, HistoryPage, Holding } from "../../model/holding.ts";
import { columns, shortId } from "./output.ts";

// What `history` and `who` share.

export type HistoryQuery = Record<string, string | string[] | undefined>;

export async function* historyPages(
  service: Service,
  query: HistoryQuery,
  signal: AbortSignal,
): AsyncGenerator<HistoryPage> {
  let after: string | undefined;
  do {
    const page = await service.json<HistoryPage>({ route: "/v1/history", query: { ...query, after }, signal });
    yield page;
    after = page.next ?? undefined;
  } while (after !== undefined);
}

/** An address as a log writes it, or a CIDR. */
export function parseRange(text: string): string {
  const range = loggedRange(text);
  if (range !== null) return range;
  throw new InvalidArgumentError(`${addressMistake(text) ?? "Give an IP address, such as 10.0.0.7 or fd00::7"}.`);
}

/** It begins with the same columns as the table of allocations. */
export function holdingTable(holdings: Holding[]): string[] {
  const rows = holdings.map(({ ip, conflict, allocation, from, to }) => {
    const { namespace, name, node } = allocation;
    return [shortId(allocation), namespace, name, node.name, from, to ?? "now", conflict ? `${ip}(conflict)` : ip];
  });
  return columns([["ID", "NAMESPACE", "NAME", "NODE", "FROM", "TO", "ADDRESS"], ...rows]);
}

const REASONS: Record<string, string> = {
  stale: "Nomad was not being watched",
  partial: "Consul, an agent or an allocation could not be read",
  clock: "the service's clock was in doubt",
};

export function describeGap({ from, to, reason, nodes }: Gap): string {
  if (from === null) return to === null ? "no history has been recorded" : `the history reaches back only to ${to}`;
  const where = nodes === undefined ? "" : ` on ${nodes.map(({ name }) => name).join(", ")}`;
  return `${REASONS[reason] ?? reason}${where} ${to === null ? `since ${from}` : `from ${from} to ${to}`}`;
}
