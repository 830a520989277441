import { createSocket } from "node:dgram";
import { once } from "node:events";
import { createServer } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";
import { edns, queryFor } from "../dns/zones.ts";
import { AGENT_URL, startAgent, startServe } from "../lab/allocwatch.ts";
import { startConsul } from "../lab/consul.ts";
import { job, mockTask, SECOND_NS, service } from "../lab/jobs.ts";
import type { Lab } from "../lab/lab.ts";
import { startNode } from "../lab/node.ts";
import { startNomad } from "../lab/nomad.ts";
import { measureDelay } from "./delay.ts";
import { startDns } from "./dns-rate.ts";
import type { Rig } from "./rig.ts";

const GIVE_UP_MS = 30_000;

/** Asks for a name every millisecond, until the reply is as wanted. Resolves with the time of that reply. */
async function poll(port: number, name: string, wanted: (reply: Buffer) => boolean) {
  const query = queryFor(name, "A", { additionals: [edns({ udpPayloadSize: 8192 })] });
  const socket = createSocket("udp4");
  let seenAt: number | undefined;
  socket.on("message", (reply) => {
    if (wanted(reply)) seenAt ??= performance.now();
  });
  for (const giveUpAt = performance.now() + GIVE_UP_MS; !seenAt && performance.now() < giveUpAt; await sleep(1)) {
    socket.send(query, port, "127.0.0.1");
  }
  socket.close();
  if (seenAt === undefined) throw new Error(`${name} did not change in ${GIVE_UP_MS / 1000} s`);
  return seenAt;
}

const median = (values: number[]) => values.toSorted((a, b) => a - b)[Math.floor(values.length / 2)];

/** From a node's report of an address to a job's name having it, beside a bare reader of Nomad's stream. */
export async function measureReportToAnswer(rig: Rig, seconds: number) {
  const serve = await rig.serve();
  const dns = await startDns(
    rig.lab,
    serve.process.argv.find((word) => word.endsWith("main.js")),
    { ALLOCWATCH_ADDR: serve.api.url },
  );
  const { fleet } = rig;
  const { report } = fleet;
  const delays: Promise<number>[] = [];
  fleet.report = (allocations) => {
    const [{ job, ip }] = allocations;
    const sentAt = performance.now();
    const data = Buffer.from([0, 4, ...ip.split(".").map(Number)]);
    delays.push(poll(dns.port, `${job}.default.job.nomad`, (reply) => reply.includes(data)).then((at) => at - sentAt));
    return report.call(fleet, allocations);
  };
  const { limit } = await measureDelay(rig, serve, { ticks: 10 * seconds, tickMs: 100, perTick: 1 });
  fleet.report = report;
  const oursMs = median(await Promise.all(delays));
  await Promise.all([dns.process.stop(), serve.process.stop()]);
  return { oursMs, streamMs: limit.p50 };
}

/** From the moment that a real check gets its first other answer to the DNS answer following it, for each provider. */
export async function measureCheckToAnswer(lab: Lab, main: string, changes: number) {
  const [nomad, consul] = await Promise.all([startNomad(lab), startConsul(lab)]);
  const node = await startNode(nomad, { consul });
  await startAgent(node);
  const serve = await startServe(lab, { env: { ...nomad.env, ...consul.env }, args: ["--agent-url", AGENT_URL] });
  const dns = await startDns(lab, main, serve.env);

  async function measure(provider: "nomad" | "consul") {
    let status = 200;
    const checked = createServer((_, response) => response.writeHead(status).end());
    await once(checked.listen(0, lab.hostAddress), "listening");
    lab.onClose(() => checked.close().closeAllConnections());
    const Checks = [{ Name: "page", Type: "http", Path: "/", Interval: SECOND_NS, Timeout: SECOND_NS }];
    await nomad.run(
      job(provider, {
        tasks: [mockTask()],
        services: [service(provider, provider, { Address: lab.hostAddress, PortLabel: "http", Checks })],
        group: { Networks: [{ ReservedPorts: [{ Label: "http", Value: checked.address().port }] }] },
      }),
    );
    const follows = () =>
      poll(dns.port, `${provider}.default.job.nomad`, (reply) => reply[7] === Number(status === 200));
    await follows();

    const delays: number[] = [];
    while (delays.length < changes) {
      status = status === 200 ? 500 : 200;
      await once(checked, "request");
      const resultAt = performance.now();
      delays.push((await follows()) - resultAt);
    }
    return { provider, medianMs: median(delays), slowestMs: Math.max(...delays) };
  }
  return [await measure("nomad"), await measure("consul")];
}
