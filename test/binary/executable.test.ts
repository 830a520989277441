import { once } from "node:events";
import { readFileSync } from "node:fs";
import { connect, createServer } from "node:net";
import { dirname, join } from "node:path";
import { pipeline } from "node:stream";
import { afterAll, beforeAll, expect, test } from "vitest";
import { version } from "../../src/cli/version.ts";
import { digAt } from "../dns/dig.ts";
import {
  AGENT_URL,
  describeWith,
  eventually,
  job,
  openLab,
  program,
  REPO,
  startAgent,
  startNode,
  startNomad,
  startRedis,
  startServe,
  task,
  until,
} from "../lab/index.ts";
import { buildExecutable, hideNodeAndCheckout } from "./executable.ts";

const describe = await describeWith("nomad", "cni", "nft", "redis-server", "dig");

describe("the single executable, on a node with no Node and no checkout", () => {
  let lab, nomad, node, executable, serve, agent;
  beforeAll(async () => {
    lab = await openLab();
    let redis;
    [nomad, executable, redis] = await Promise.all([
      startNomad(lab),
      buildExecutable(lab),
      lab.machine("redis").then((machine) => startRedis(lab, { machine })),
    ]);
    // By its bare name, as when it is installed.
    const [gate, dataDir] = ["gate", "nomad"].map((name) => join(lab.directory, "node", name));
    await lab.host.run(["allocwatch", "gate", "--install", gate, "--nomad-data-dir", dataDir], {
      PATH: executable.directory,
    });
    const config = `client { cni_path = "${gate}:${dirname(await program("macvlan"))}" }`;
    node = await startNode(nomad, { name: "node", config });
    await hideNodeAndCheckout(node.machine);

    const argv = [executable.path];
    const args = ["--policies", "--agent-url", AGENT_URL];
    serve = await startServe(lab, { argv, args, machine: node.machine, env: { ...nomad.env, ...redis.env } });
    agent = await startAgent(node, { argv, args: ["--enforce"], env: serve.env });
  });
  afterAll(() => lab?.close());

  const allocwatch = (...args) => node.machine.run([executable.path, ...args], serve.env);

  test("matches its checksum, and has every command", async () => {
    await expect(node.machine.run([process.execPath, "--version"])).rejects.toThrow();
    const verify = `cd ${executable.directory} && sha256sum -c allocwatch.sha256`;
    expect(await lab.host.run(["sh", "-c", verify])).toBe("allocwatch: OK\n");
    expect(await allocwatch("--version")).toBe(`${version}\n`);
    const commands = readFileSync(join(REPO, "src/cli/main.ts"), "utf8").match(/^ {2}\w+(?=: async)/gm);
    expect((await allocwatch("--help")).match(/^ {2}\w+/gm)).toEqual([...commands, "  help"]);
    await expect(allocwatch("ip", "--wait", "soon")).rejects.toMatchObject({
      code: 2,
      stderr: expect.stringMatching(/^error: .*--wait.*\n$/),
    });
  });

  test("serves the page and the API's description, and writes to Redis", async () => {
    const files = [...(await serve.api.text("/")).matchAll(/(?:src|href)="([\w/.]+\.(?:js|css))"/g)];
    expect(files.length).toBeGreaterThan(1);
    for (const [, path] of files) expect(await serve.api.text(new URL(path, serve.url).pathname)).not.toBe("");
    expect((await serve.api.get("/openapi.json")).paths).toHaveProperty(["/v1/allocations"]);
    expect(await serve.api.get("/v1/status")).toMatchObject({ role: "writer", store: "redis" });
  });

  test("tells a task its address, and DNS those that only the agent sees", async () => {
    await node.machine.start([executable.path, "dns"], { env: serve.env });
    const script = `${executable.path} ip --family 6 > local/ip; echo $ALLOCWATCH_IP >> local/ip; exec sleep 86400`;
    // A macvlan cannot reach its own node, so the task asks through a socket.
    const socket = join(node.machine.directory, "service.sock");
    await relay(lab, socket, serve.url);
    const config = { command: executable.path, args: ["exec", "--", "sh", "-c", script] };
    const tasks = [task("raw_exec", config, { Env: { ALLOCWATCH_ADDR: `unix://${socket}` } })];
    const [{ ID }] = await nomad.run(job("multi", { network: "cni/multi", tasks }));

    const [first, second, v6] = (await node.addresses(ID)).map(({ ip }) => ip);
    const written = () => readFileSync(join(node.dataDir, "alloc", ID, "main/local/ip"), "utf8");
    await eventually(() => expect(written()).toBe(`${v6}\n${first}\n`));
    const dig = await digAt(node.machine, "127.0.0.1:8653");
    await eventually(async () => expect(await dig.short("multi.default.job.nomad")).toEqual([first, second]));
  });

  test("closes a governed job as its gate, with no agent running", async () => {
    await nomad.api.put("/v1/var/allocwatch/policies/db", {
      Items: { policy: "{ select: { job: db }, ingress: [] }" },
    });
    const saved = ["grep", "-rqw", "db", join(node.dataDir, "allocwatch")];
    await until(() => node.machine.run(saved).then(() => true), "the agent to save the policy");
    await agent.process.kill();

    const [{ ID }] = await nomad.run(job("db", { network: "bridge" }));
    const rules = await node.machine.run([...(await node.enter(ID)), "nft", "list", "ruleset"]);
    expect(rules).toMatch(/allocwatch_policy.*drop/s);
  });
});

async function relay(lab, path, url) {
  const { hostname, port } = new URL(url);
  const server = createServer((client) => pipeline(client, connect(Number(port), hostname), client, () => {}));
  await once(server.listen(path), "listening");
  lab.onClose(() => server.close());
}
