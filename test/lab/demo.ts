// `npm run demo [-- PORT]`: a small real cluster whose jobs come and go, with allocwatch beside it.
import { setTimeout as sleep } from "node:timers/promises";
import type { AllocationEvent } from "../../src/model/message.ts";
import { AGENT_URL, type Allocwatch, startAgent, startServe } from "./allocwatch.ts";
import { findByName } from "./demo-dns.ts";
import { guardDatabase, socketTo } from "./demo-policy.ts";
import { dockerTask, job, mockTask, service } from "./jobs.ts";
import { isFree, type Lab, openLab } from "./lab.ts";
import { startNode } from "./node.ts";
import { type Nomad, startNomad } from "./nomad.ts";
import { missing, type Need, program } from "./programs.ts";
import { startRedis } from "./redis.ts";

const USUAL_PORT = 4656;
/** Long enough to read what happened. */
const STEP_MS = 8_000;

const EXAMPLES: { job: ReturnType<typeof job>; about: string; needs: Need[] }[] = [
  {
    job: job("shop", { network: "cni/frontend", count: 2, ports: { http: 80 } }),
    about: "a CNI macvlan network",
    needs: ["cni"],
  },
  { job: job("search", { network: "cni/multi" }), about: "three addresses, of which Nomad knows two", needs: ["cni"] },
  {
    job: job("api", {
      network: "bridge",
      ports: { http: 8080 },
      services: [service("api", "nomad", { PortLabel: "http" })],
    }),
    about: "Nomad's bridge, with a service",
    needs: ["cni"],
  },
  {
    job: job("cache", { tasks: [dockerTask({ network_mode: "backend" })] }),
    about: "a Docker macvlan network with no service or port, seen by the agent",
    needs: ["containers"],
  },
  {
    job: job("vm", { tasks: [mockTask({ driver_ip: "10.70.0.7" })] }),
    about: "a custom driver's address (from mock_driver), seen by the agent",
    needs: ["mock_driver"],
  },
  { job: job("report", { ports: { http: 0 } }), about: "the host's network", needs: [] },
];

async function available(what: string, ...needs: Need[]) {
  const absent = await missing(...needs);
  if (absent.length > 0) console.log(`Left out: ${what}. It needs ${absent.join(", and ")}.`);
  return absent.length === 0;
}

async function startCluster(lab: Lab, port: number) {
  await program("nomad");
  const examples = [];
  for (const example of EXAMPLES) {
    if (await available(`job ${example.job.ID}, ${example.about}`, ...example.needs)) examples.push(example);
  }
  const withRedis = await available("Redis, so the feed lives in memory", "redis-server");
  const withPolicy = await available("a database that a policy guards", "cni", "nft");
  const withDns = await available("DNS", "cni", "dig", "busybox");
  const docker = examples.some(({ needs }) => needs.includes("containers"));

  console.log(`Starting Nomad, ${withRedis ? "Redis, " : ""}allocwatch and its agent...`);
  const [nomad, redis] = await Promise.all([startNomad(lab), withRedis ? startRedis(lab) : undefined]);
  const node = await startNode(nomad, { docker });
  if (docker)
    await node.docker("network", "create", "-d=macvlan", "-o=parent=eth0", "--subnet=10.60.0.0/24", "backend");
  const agent = await startAgent(
    node,
    withPolicy ? { args: ["--enforce", "--recheck", "1s"], env: { ALLOCWATCH_ADDR: socketTo(lab, port) } } : {},
  );
  const args = ["--agent-url", lab.isolated ? AGENT_URL : agent.url, ...(withPolicy ? ["--policies"] : [])];
  const serve = await startServe(lab, { port, args, env: { ...nomad.env, ...redis?.env } });
  const policyCommands = withPolicy ? await guardDatabase(nomad, node, serve) : [];
  const dnsCommands = withDns ? await findByName(nomad, node, serve) : [];

  const { index } = await serve.api.get("/v1/allocations");
  const subscribe =
    redis && `${await program("redis-cli").catch(() => "redis-cli")} -p ${redis.port} subscribe allocwatch:events`;
  const commands = [
    `curl -s ${serve.url}/v1/allocations`,
    `curl -sN -H 'Accept: text/event-stream' '${serve.url}/v1/events?index=${index}'`,
    subscribe,
    `ALLOCWATCH_ADDR=${serve.url} npx allocwatch list`,
    ...policyCommands,
    ...dnsCommands,
    `curl -s ${agent.url}/v1/client/allocations/net`,
    `${await program("nomad")} job status -address=${nomad.api.url}`,
  ];
  console.log(
    `\nJobs that come and go:\n${examples.map(({ job, about }) => `  ${job.ID.padEnd(8)}${about}`).join("\n")}`,
  );
  console.log(`\nOpen ${serve.url} or try these in another shell:\n  ${commands.filter(Boolean).join("\n  ")}`);
  console.log("\nBelow, + is an address gained and - one released. Ctrl-C stops everything and cleans up.\n");
  return { nomad, serve, index, jobs: examples.map(({ job }) => job) };
}

function summarize({ after, gained, released }: AllocationEvent) {
  const held = (after?.addresses ?? []).map(
    ({ ip, sources }) => `${gained.some((address) => address.ip === ip) ? "+" : ""}${ip} (${sources.join(", ")})`,
  );
  const addresses = [...held, ...released.map(({ ip }) => `-${ip}`)];
  if (addresses.length > 0 || after === null) return addresses.join("  ");
  if (after.addressStatus !== "host") return after.addressStatus === "known" ? "no address" : after.addressStatus;
  return ["host", after.node.address, ...after.ports.map(({ label, hostPort }) => `${label}=${hostPort}`)].join(" ");
}

async function printChanges(serve: Allocwatch, from: number) {
  for (let index = from; ; ) {
    const answer = await serve.api.get(`/v1/events?index=${index}`);
    for (const { time, events } of answer.batches) {
      for (const event of events) {
        const { type, id, before, after } = event;
        const columns = [time.slice(11, 23), type.padEnd(7), id.slice(0, 8), (after ?? before).name.padEnd(13)];
        console.log(...columns, (after?.state ?? "gone").padEnd(8), summarize(event));
      }
    }
    index = answer.index;
  }
}

async function churn(nomad: Nomad, jobs: ReturnType<typeof job>[]) {
  for (const each of jobs) await nomad.submit(each);
  for (;;) {
    for (const each of jobs) {
      await sleep(STEP_MS);
      await nomad.stop(each);
      await sleep(STEP_MS / 2);
      await nomad.submit(each);
    }
  }
}

async function demonstrate(lab: Lab) {
  const port = Number(process.argv[2] ?? ((await isFree(USUAL_PORT)) ? USUAL_PORT : await lab.freePort()));
  const { nomad, serve, index, jobs } = await startCluster(lab, port);
  await Promise.all([printChanges(serve, index), churn(nomad, jobs)]);
}

// Not `once`: npm passes on the Ctrl-C that this process has already had from the terminal.
const interrupted = new Promise((resolve) => {
  for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"]) process.on(signal, resolve);
});
const lab = await openLab();
try {
  await Promise.race([demonstrate(lab), interrupted]);
} catch (error) {
  console.error(`The demo cannot go on: ${(error as Error).message}`);
  process.exitCode = 1;
}
await lab.close();
console.log(`\nStopped everything and removed ${lab.directory}.`);
process.exit();
