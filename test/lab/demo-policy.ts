// The demo's guarded database: one job gets in, another does not, and the commands say why.
import { connect, createServer } from "node:net";
import { join } from "node:path";
import { ALLOCWATCH, type Allocwatch } from "./allocwatch.ts";
import { PACKETS } from "./enforcing.ts";
import { job, task } from "./jobs.ts";
import type { Lab } from "./lab.ts";
import type { Node } from "./node.ts";
import type { Nomad } from "./nomad.ts";
import { until } from "./until.ts";

const PORT = 5432;
const POLICY = `select: { job: db }
ingress:
  - from: [{ job: billing }]
    ports: [${PORT}]
`;

/** The service listens on loopback, which the node has its own of. So its agent calls through a socket file. */
export function socketTo(lab: Lab, port: number) {
  const path = join(lab.directory, "service.sock");
  const server = createServer((agent) => {
    const service = connect(port, "127.0.0.1");
    agent.on("error", () => {}).on("close", () => service.destroy());
    service.on("error", () => {}).on("close", () => agent.destroy());
    agent.pipe(service).pipe(agent);
  });
  server.listen(path).unref();
  return `unix://${path}`;
}

/** Plays it through, and gives commands with which to go on. */
export async function guardDatabase(nomad: Nomad, node: Node, serve: Allocwatch) {
  const [command, ...args] = [...PACKETS, "listen", String(PORT)];
  const listening = task("raw_exec", { command, args }, { Resources: { CPU: 10, MemoryMB: 128 } });
  const [db, billing, crawler] = await Promise.all(
    ["db", "billing", "crawler"].map(async (name) => {
      const [{ ID }] = await nomad.run(job(name, { network: "bridge", ...(name === "db" && { tasks: [listening] }) }));
      return { name, enter: await node.enter(ID), ip: (await node.addresses(ID))[0]?.ip };
    }),
  );
  const getsIn = async ({ enter }: typeof db) => {
    const target = JSON.stringify([{ ip: db.ip, port: PORT }]);
    return (await node.machine.run([...enter, ...PACKETS, "probe", "2000", target])).includes("open");
  };
  async function tryBoth() {
    const results = await Promise.all([billing, crawler].map(getsIn));
    for (const [n, { name }] of [billing, crawler].entries()) {
      console.log(`${name} connects to db:${PORT}: ${results[n] ? "it gets in" : "no answer"}`);
    }
  }
  const env = { ...nomad.env, ...serve.env };
  const file = nomad.lab.host.write("db.yaml", POLICY);
  async function show(...words: string[]) {
    const output = await nomad.lab.host.run([...ALLOCWATCH, "policy", ...words], env);
    console.log(`\n$ allocwatch policy ${words.join(" ")}\n${output.trimEnd()}`);
  }

  console.log("\nA database on Nomad's bridge, with no policy:");
  await until(() => getsIn(billing), "the database to listen");
  await tryBoth();
  console.log(`\n$ cat ${file}\n${POLICY.trimEnd()}`);
  await show("apply", file, "--wait");
  await tryBoth();
  await show("explain", "billing", "db", String(PORT));
  await show("explain", "crawler", "db", String(PORT));
  await until(async () => (await serve.api.get("/v1/policies/denials")).denials.length > 0, "the denial's report");
  await show("denials");
  return [`NOMAD_ADDR=${nomad.api.url} ALLOCWATCH_ADDR=${serve.url} npx allocwatch policy delete db --dry-run`];
}
