import { z } from "zod";
import { blockOn, follow } from "../../loop/follow.ts";
import { canonicalIp } from "../../model/ip.ts";
import type { Node } from "../../model/record.ts";
import type { ClusterNode } from "../contract.ts";
import type { Monitor } from "../monitor.ts";
import type { NomadApi } from "./api.ts";

const text = z.string().nullish();
const stubSchema = z.object({
  ID: z.string(),
  Name: text,
  Address: text,
  Datacenter: text,
  Status: text,
  ModifyIndex: z.number().default(0),
});

/** Follows the list of nodes, which has all that a record says of one. */
export async function watchNodes(
  api: NomadApi,
  monitor: Monitor,
  report: (nodes: ClusterNode[]) => void,
  signal: AbortSignal,
): Promise<void> {
  let count = 0;
  await follow(signal, {
    // Each answer holds every node, so a larger cluster is asked less often.
    floorMs: () => 100 + 2 * count,
    failed: (error) => monitor.fail("nodes", error),
    ask: async (previous) => {
      const call = { route: "/v1/nodes", block: blockOn(previous, 120_000), timeoutMs: 30_000, gzip: true, signal };
      const { nomadIndex, rows } = await api.list(call, stubSchema);
      count = rows.length;
      report(rows.map((row) => ({ node: toNode(row), down: row.Status === "down", version: row.ModifyIndex })));
      monitor.ok("nodes");
      return nomadIndex;
    },
  });
}

function toNode({ ID, Name, Address, Datacenter }: z.infer<typeof stubSchema>): Node {
  const address = Address ? (canonicalIp(Address) ?? Address) : null;
  return { id: ID, name: Name ?? "", address, datacenter: Datacenter ?? "" };
}
