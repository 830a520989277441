import { once } from "node:events";
import { createServer } from "node:http";
import { HEARTBEAT_MS, heartbeat } from "../../src/model/message.ts";
import { digAt } from "../dns/dig.ts";
import { instance } from "../dns/zones.ts";
import type { Lab } from "../lab/lab.ts";
import { program } from "../lab/programs.ts";
import { until } from "../lab/until.ts";
import { address } from "../model/samples.ts";
import { residentMb } from "./rig.ts";

const INSTANCES = 5;
const ROUNDS = 3;

/** Starts the compiled `allocwatch dns`, and waits until it has a snapshot. */
export async function startDns(lab: Lab, main: string, env: object) {
  const port = await lab.freePort();
  const argv = [process.execPath, main, "dns", "--listen", `127.0.0.1:${port}`];
  return { port, process: await lab.host.start(argv, { env, ready: ({ log }) => log.includes("answering") }) };
}

/** Stands in for the service, since a real Nomad takes too long to place this many small jobs. */
async function serveSnapshot(lab: Lab, allocations: object[]) {
  const server = createServer(({ url }, response) => {
    if (url.startsWith("/v1/allocations")) return response.end(JSON.stringify({ index: 1, stale: false, allocations }));
    const beating = setInterval(() => response.write(`data: ${JSON.stringify(heartbeat(1, false))}\n\n`), HEARTBEAT_MS);
    response.on("close", () => clearInterval(beating));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  lab.onClose(() => server.close().closeAllConnections());
  return `http://127.0.0.1:${server.address().port}`;
}

async function startCoreDns(lab: Lab, rows: string[]) {
  const port = await lab.freePort();
  const zone = lab.host.write(
    `zone-${port}`,
    ["nomad. 5 SOA nomad. nobody.invalid. 1 1 1 1 5", ...rows, ""].join("\n"),
  );
  const settings = lab.host.write(`Corefile-${port}`, `nomad:${port} {\n bind 127.0.0.1\n file ${zone}\n}\n`);
  return { port, process: await lab.host.start([await program("coredns"), "-conf", settings]) };
}

/** The best of three runs of dnsperf over the names of jobs of five instances, for us and for CoreDNS in turn. */
export async function measureQueryRate(lab: Lab, main: string, jobs: number, seconds: number) {
  const records = Array.from({ length: jobs * INSTANCES }, (_, n) => {
    const job = `job-${Math.floor(n / INSTANCES)}`;
    const addresses = [address(`10.${n >> 16}.${(n >> 8) & 255}.${n & 255}`)];
    return instance(n, { job, name: `${job}.web[${n % INSTANCES}]`, addresses });
  });
  const nameOf = ({ job }) => `${job}.default.job.nomad.`;
  const names = [...new Set(records.map(nameOf))];
  const queries = lab.host.write("queries", names.map((name) => `${name} A\n`).join(""));
  const servers = [
    await startDns(lab, main, { ALLOCWATCH_ADDR: await serveSnapshot(lab, records) }),
    await startCoreDns(
      lab,
      records.map((record) => `${nameOf(record)} 5 A ${record.addresses[0].ip}`),
    ),
  ];

  async function dnsperf(port: number, ...limit: string[]) {
    const report = await lab.host.run([await program("dnsperf"), "-s127.0.0.1", `-p${port}`, "-d", queries, ...limit]);
    if (!/Response codes: +NOERROR \d+ \(100\.00%\)/.test(report)) throw new Error(report);
    return Number(/Queries per second: +([\d.]+)/.exec(report)[1]);
  }
  for (const { port } of servers) {
    const dig = await digAt(lab.host, `127.0.0.1:${port}`);
    await until(async () => (await dig.short(names.at(-1))).length === INSTANCES);
  }
  // Our first answer for each name costs more, since that is when we work it out.
  const oursAtFirst = await dnsperf(servers[0].port, "-n1");
  const best = [0, 0];
  for (let round = 0; round < ROUNDS; round++) {
    for (const [n, { port }] of servers.entries()) best[n] = Math.max(best[n], await dnsperf(port, `-l${seconds}`));
  }
  const oursMb = residentMb(servers[0].process.pid, "VmHWM");
  for (const { process } of servers) await process.stop();
  return { ours: best[0], coreDns: best[1], oursAtFirst, oursMb };
}
