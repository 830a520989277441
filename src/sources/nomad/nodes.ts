import { z } from "zod";
import { blockOn, follow } from "../../loop/follow.ts";
import { Latch } from "../../loop/latch.ts";
import { canonicalIp } from "../../model/ip.ts";
import type { Node } from "../../model/record.ts";
import type { ClusterNode } from "../contract.ts";
import type { Monitor } from "../monitor.ts";
import type { NomadApi } from "./api.ts";

/** One odd field of one node must not fail the list of all. */
const text = z.string().catch("");
const stubSchema = z.object({
  ID: z.string(),
  Name: text,
  Address: text,
  Datacenter: text,
  Status: text,
  ModifyIndex: z.number().catch(0),
});

export interface NodesSink {
  nodes(nodes: ClusterNode[]): void;
  /** A node that was up is down or gone. */
  wentDown(): void;
}

/** Follows the list of nodes, which has all that a record says of one. */
export class Nodes {
  readonly listed = new Latch();
  readonly #api: NomadApi;
  readonly #monitor: Monitor;
  readonly #sink: NodesSink;
  #up = new Set<string>();

  constructor(api: NomadApi, monitor: Monitor, sink: NodesSink) {
    this.#api = api;
    this.#monitor = monitor;
    this.#sink = sink;
    monitor.expect("nodes");
  }

  /** Until the first list, no node is known to be down. */
  isUp(id: string): boolean {
    return !this.listed.isOpen || this.#up.has(id);
  }

  async run(signal: AbortSignal): Promise<void> {
    let count = 0;
    await follow(signal, {
      // Each answer holds every node, so a larger cluster is asked less often.
      floorMs: () => 100 + 2 * count,
      failed: (error) => this.#monitor.fail("nodes", error),
      ask: async (previous) => {
        const call = { route: "/v1/nodes", block: blockOn(previous), timeoutMs: 30_000, gzip: true, signal };
        const { nomadIndex, rows } = await this.#api.list(call, stubSchema);
        count = rows.length;
        this.#report(rows.map((row) => ({ node: toNode(row), down: row.Status === "down", version: row.ModifyIndex })));
        return nomadIndex;
      },
    });
  }

  #report(nodes: ClusterNode[]): void {
    const before = this.#up;
    this.#up = new Set(nodes.filter(({ down }) => !down).map(({ node }) => node.id));
    this.listed.open();
    this.#sink.nodes(nodes);
    this.#monitor.ok("nodes");
    if ([...before].some((id) => !this.#up.has(id))) this.#sink.wentDown();
  }
}

function toNode({ ID, Name, Address, Datacenter }: z.infer<typeof stubSchema>): Node {
  return { id: ID, name: Name, address: Address ? (canonicalIp(Address) ?? Address) : null, datacenter: Datacenter };
}
