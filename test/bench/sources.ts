import { once } from "node:events";
import { createServer, type ServerResponse } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";
import { allSourcesWell, connectionsTo, fillConsul } from "./consul.ts";
import { measureDelay } from "./delay.ts";
import type { Placed } from "./fleet.ts";
import type { Rig } from "./rig.ts";

/** The delay with an agent on every node, and every allocation registered in a real Consul under one of many names. */
export async function measureSources(rig: Rig, serviceNames: number, seconds: number) {
  const consul = await fillConsul(rig, serviceNames);
  const agents = await standInForAgents(rig);

  const serve = await rig.serve({ ...rig.redis.env, ...consul.env }, ["--agent-url", `${agents.url}/{id}`]);
  await allSourcesWell(serve);

  const connections = { nomad: 0, consul: 0 };
  const count = async () => {
    for (const [name, { url }] of Object.entries({ nomad: rig.fleet.api, consul: consul.api })) {
      connections[name] = Math.max(connections[name], await connectionsTo(url, rig, serve));
    }
  };
  // Counting is slow enough to disturb the timing, so it has a run of its own. Start-up's connections are still open.
  const changed = async (placed: Placed) => {
    // A real agent tells of an address before Nomad does. These tell afterwards, so that they cannot flatter the delay.
    await sleep(50);
    agents.changed(placed.nodeId);
    await consul.register(placed);
  };
  await count();
  const delay = await measureDelay(rig, serve, seconds, changed);
  await measureDelay(rig, serve, 5, (placed) =>
    changed(placed).then(() => (Math.random() < 0.2 ? count() : undefined)),
  );

  const { allocations } = await serve.api.get("/v1/allocations");
  const whole = allocations.filter(
    ({ services, addresses }) => services.length === 1 && addresses[0].sources.includes("agent"),
  );
  await serve.process.stop();
  return { delay, connections, seenByAll: whole.length };
}

/** One server that answers as the agent of every node, under the node's ID. */
async function standInForAgents({ fleet, lab }: Rig) {
  const nodes = new Map<string, { index: number; allocations: Placed[]; parked?: ServerResponse }>();
  for (const placed of fleet.placed) {
    nodes.set(placed.nodeId, { index: 1, allocations: [...(nodes.get(placed.nodeId)?.allocations ?? []), placed] });
  }
  const startedAt = new Date().toISOString();
  const answer = (node, response?: ServerResponse) => {
    const allocations = node.allocations.map(({ id, ip }) => ({
      id,
      interfaces: [{ name: "eth0", addresses: [ip], scope: null }],
      tasks: [{ name: "main", startedAt, driverNetwork: null, interfaces: null }],
    }));
    const probes = [{ name: "client-state", state: "ok", message: null }];
    if (response?.writableEnded === false) response.end(JSON.stringify({ index: node.index, probes, allocations }));
  };
  const server = createServer((request, response) => {
    const url = new URL(request.url, "http://localhost");
    const node = nodes.get(url.pathname.split("/")[1]);
    if (Number(url.searchParams.get("index")) !== node.index) return answer(node, response);
    node.parked = response;
    const waitMs = Number.parseInt(url.searchParams.get("wait"), 10) * (1 + Math.random() / 16);
    setTimeout(() => answer(node, response), waitMs).unref();
  });
  await once(server.listen({ port: await lab.freePort(), host: "127.0.0.1", backlog: 4096 }), "listening");
  lab.onClose(() => server.close().closeAllConnections());
  return {
    url: `http://127.0.0.1:${server.address().port}`,
    changed(nodeId: string) {
      const node = nodes.get(nodeId);
      node.index++;
      answer(node, node.parked);
    },
  };
}
