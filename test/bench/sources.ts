import { setTimeout as sleep } from "node:timers/promises";
import { allSourcesWell, connectionsTo, fillConsul } from "./consul.ts";
import { measureDelay } from "./delay.ts";
import type { Placed } from "./fleet.ts";
import type { Rig } from "./rig.ts";
import { standInForAgents } from "./stand-in/agents.ts";

/** The delay with an agent on every node, and every allocation registered in a real Consul under one of many names. */
export async function measureSources(rig: Rig, serviceNames: number) {
  const consul = await fillConsul(rig, serviceNames);
  const agents = await standInForAgents(rig);

  const serve = await rig.serve({ ...rig.redis.env, ...consul.env }, agents.args);
  await allSourcesWell(serve);

  const connections = { nomad: 0, consul: 0 };
  const count = async () => {
    for (const [name, { url }] of Object.entries({ nomad: rig.fleet.api, consul: consul.api })) {
      connections[name] = Math.max(connections[name], await connectionsTo(url, rig, serve));
    }
  };
  // Counting is slow enough to disturb the timing, so it has a run of its own. Start-up's connections are still open.
  const changed = async (placed: Placed) => {
    // Consul hears after Nomad does, so that it cannot flatter the delay.
    await sleep(50);
    await consul.register(placed);
  };
  await count();
  const delay = await measureDelay(rig, serve, { reconcile: true, also: changed });
  const also = (placed) => changed(placed).then(() => (Math.random() < 0.2 ? count() : undefined));
  await measureDelay(rig, serve, { ticks: 80, perTick: 1, also });

  const { allocations } = await serve.api.get("/v1/allocations");
  const whole = allocations.filter(
    ({ services, addresses }) => services.length === 1 && addresses[0].sources.includes("agent"),
  );
  await serve.process.stop();
  return { delay, connections, seenByAll: whole.length };
}
