import { startConsul } from "../lab/consul.ts";
import { until } from "../lab/until.ts";
import { steadily } from "./churn.ts";
import { nodeName, type Placed } from "./fleet.ts";
import type { Rig, Serve } from "./rig.ts";

/** The most operations that Consul takes in one transaction. */
const TRANSACTION = 64;

/** Starts a real Consul, in which every allocation has a service under one of many names, with a passing check. */
export async function fillConsul({ fleet, lab }: Rig, serviceNames: number) {
  const consul = await startConsul(lab);
  const names = new Map(fleet.placed.map(({ id }, n) => [id, `svc-${n % serviceNames}`]));
  const serviceId = (id: string) => `_nomad-task-${id}-group-web-${names.get(id)}-http`;
  const service = ({ id, nodeId, ip }: Placed) => {
    const Service = { ID: serviceId(id), Service: names.get(id), Address: ip, Port: 80 };
    return { Service: { Verb: "set", Node: nodeName(nodeId), Service } };
  };
  const check = ({ id, nodeId }: Placed, Status = "passing") => {
    const Check = { Node: nodeName(nodeId), CheckID: `check-${id}`, Name: "up", ServiceID: serviceId(id), Status };
    return { Check: { Verb: "set", Check } };
  };
  const nodes = [...new Set(fleet.placed.map(({ nodeId }) => nodeName(nodeId)))];
  const operations = [
    // Consul never contacts a node that has no agent.
    ...nodes.map((Node) => ({ Node: { Verb: "set", Node: { Node, Address: "127.0.0.1" } } })),
    ...fleet.placed.flatMap((placed) => [service(placed), check(placed)]),
  ];
  while (operations.length > 0) await consul.api.put("/v1/txn", operations.splice(0, TRANSACTION));
  return {
    ...consul,
    register: (placed: Placed) => consul.api.put("/v1/txn", [service(placed)]),
    setCheck: (placed: Placed, status: string) => consul.api.put("/v1/txn", [check(placed, status)]),
  };
}

export function allSourcesWell(serve: Serve) {
  const well = async () => (await serve.api.get("/v1/status")).sources.every(({ state }) => state === "ok");
  return until(well, "every source to answer", 200_000);
}

export async function connectionsTo(url: string, { lab }: Rig, serve: Serve) {
  const sockets = (await lab.host.run(["ss", "-Htnp", "state", "established"])).split("\n");
  return sockets.filter((line) => line.includes(new URL(url).host) && line.includes(`pid=${serve.process.pid},`))
    .length;
}

/**
 * From a check's result in Consul to the event in Redis, at ten results a second. Each check fails, and passes again
 * five seconds later. A service changes every second meanwhile, so the sweep of the nodes never rests.
 */
export async function measureHealth(rig: Rig, serviceNames: number, seconds: number) {
  const { placed } = rig.fleet;
  const consul = await fillConsul(rig, serviceNames);
  const serve = await rig.serve({ ...rig.redis.env, ...consul.env });
  await allSourcesWell(serve);
  let connections = await connectionsTo(consul.api.url, rig, serve);

  const sentAt = new Map<string, number>();
  const delaysMs: number[] = [];
  const subscriber = rig.redis.connect().on("message", (_, text) => {
    for (const { id, after } of JSON.parse(text).events) {
      const key = `${id} ${after?.services[0]?.health}`;
      if (sentAt.has(key)) delaysMs.push(performance.now() - sentAt.get(key));
      sentAt.delete(key);
    }
  });
  await subscriber.subscribe("allocwatch:events");

  // A prime step spreads the results over the nodes.
  const nth = (n: number) => placed[(n * 7_919) % placed.length];
  const set = (each: Placed, status: string, health: string) => {
    sentAt.set(`${each.id} ${health}`, performance.now());
    return consul.setCheck(each, status);
  };
  await steadily(5, seconds, async (n) => {
    await set(nth(n), "critical", "failing");
    if (n >= 25) await set(nth(n - 25), "passing", "passing");
    if (n % 5 > 0) return;
    await consul.register({ ...nth(n + 1), ip: rig.fleet.nextIp() });
    connections = Math.max(connections, await connectionsTo(consul.api.url, rig, serve));
  });
  await until(() => sentAt.size === 0, "every result", 30_000).catch(() => {});
  subscriber.disconnect();
  await serve.process.stop();
  delaysMs.sort((a, b) => a - b);
  const medianMs = delaysMs[delaysMs.length >> 1];
  return { results: delaysMs.length, lost: sentAt.size, medianMs, slowestMs: delaysMs.at(-1), connections };
}
