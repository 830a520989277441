import { once } from "node:events";
import { createServer, type ServerResponse } from "node:http";
import type { Placed } from "../fleet.ts";
import type { Rig } from "../rig.ts";

/** A real agent tells of an address before Nomad does. These tell this much later, so they cannot flatter the delay. */
const LATER_MS = 50;

interface Node {
  index: number;
  /** Its allocations' addresses, by ID. */
  ips: Map<string, string>;
  checks: object[];
  parked?: ServerResponse;
}

/** One server that answers as the agent of every node, under the node's ID, and follows what the fleet reports. */
export async function standInForAgents({ fleet, lab }: Pick<Rig, "fleet" | "lab">, { checks = false } = {}) {
  const nodes = new Map<string, Node>();
  for (const { id, job, nodeId, ip } of fleet.placed) {
    const node = nodes.get(nodeId) ?? { index: 1, ips: new Map(), checks: [] };
    nodes.set(nodeId, node);
    node.ips.set(id, ip);
    if (checks) node.checks.push({ allocationId: id, task: null, service: job, status: "passing" });
  }
  const down = new Set<string>();
  const startedAt = new Date().toISOString();

  function answer({ index, ips, checks }: Node, response?: ServerResponse) {
    if (response?.writableEnded !== false) return;
    const allocations = [...ips].map(([id, ip]) => ({
      id,
      interfaces: [{ name: "eth0", addresses: [ip], scope: null }],
      tasks: [{ name: "main", startedAt, driverNetwork: null, interfaces: null }],
    }));
    const probes = [{ name: "client-state", state: "ok", message: null }];
    response.end(JSON.stringify({ index, probes, allocations, checks }));
  }
  const server = createServer((request, response) => {
    const url = new URL(request.url, "http://localhost");
    const nodeId = url.pathname.split("/")[1];
    const node = nodes.get(nodeId);
    if (down.has(nodeId)) return response.destroy();
    if (Number(url.searchParams.get("index")) !== node.index) return answer(node, response);
    node.parked = response;
    const waitMs = Number.parseInt(url.searchParams.get("wait"), 10) * (1 + Math.random() / 16);
    setTimeout(() => answer(node, response), waitMs).unref();
  });
  await once(server.listen({ port: await lab.freePort(), host: "127.0.0.1", backlog: 4096 }), "listening");
  lab.onClose(() => server.close().closeAllConnections());

  const report = fleet.report.bind(fleet);
  fleet.report = async (allocations: Placed[], extra) => {
    const reported = allocations.map((placed) => ({ ...placed }));
    await report(allocations, extra);
    setTimeout(() => {
      for (const { id, nodeId, ip } of reported) nodes.get(nodeId).ips.set(id, ip);
      for (const node of new Set(reported.map(({ nodeId }) => nodes.get(nodeId)))) {
        node.index++;
        answer(node, node.parked);
      }
    }, LATER_MS);
  };

  return {
    args: ["--agent-url", `http://127.0.0.1:${server.address().port}/{id}`],
    /** The nodes whose agents fail from now on. */
    setDown(...nodeIds: string[]) {
      down.clear();
      for (const id of nodeIds) {
        down.add(id);
        nodes.get(id).parked?.destroy();
      }
    },
  };
}
