import { existsSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import { gone, jobAt, published } from "../client/rig.ts";
import {
  describeWith,
  job,
  mockTask,
  openLab,
  REPO,
  startAgent,
  startConsul,
  startNode,
  startNomad,
  startRedis,
  startServe,
  until,
} from "../lab/index.ts";
import { SEARCH_PATH } from "../lab/programs.ts";
import { commandLine } from "./cli.ts";

const describe = await describeWith("mock_driver", "redis-server", "consul", "jq");

describe("the consumer commands", () => {
  let lab, nomad, consul, node, redis, serve, cli, shop, blind, plain, began, serveEnv;
  const run = async (spec, ...ips) => {
    const [allocation] = await nomad.run(spec);
    await published(serve, allocation.ID, ...ips);
    return allocation;
  };

  beforeAll(async () => {
    began = new Date();
    lab = await openLab();
    [nomad, redis, consul] = await Promise.all([startNomad(lab, { acl: true }), startRedis(lab), startConsul(lab)]);
    serveEnv = { ...nomad.env, ...redis.env, NOMAD_TOKEN: nomad.token, ALLOCWATCH_TOKEN: "s3cret" };
    [node, serve] = await Promise.all([startNode(nomad, { consul }), startServe(lab, { env: serveEnv })]);
    // What Nomad, `exec` and `nft` leave in an environment must narrow nothing.
    const bystanders = { NOMAD_NAMESPACE: "other", ALLOCWATCH_IP: "10.9.9.9", ALLOCWATCH_NODE: "elsewhere" };
    [cli, shop, blind, plain] = await Promise.all([
      commandLine(lab, { ...serveEnv, ...serve.env, ...bystanders }),
      run(jobAt("shop", "10.0.10.2", { ports: { http: 80 } }), "10.0.10.2"),
      run(job("blind", { tasks: [mockTask({ driver_ip: "10.0.10.99" })] })),
      run(job("plain")),
    ]);
  });
  afterAll(() => lab?.close());

  test("list prints a table, or the service's own JSON", async () => {
    const rows = (await cli.run(["list"])).stdout.trim().split("\n");
    expect(rows.map((row) => row.split(/ +/)).map((cells) => [cells[2], cells[6]])).toEqual([
      ["NAME", "ADDRESSES"],
      ["blind.web[0]", "(unobserved)"],
      ["plain.web[0]", "(host)"],
      ["shop.web[0]", "10.0.10.2"],
    ]);
    const { allocations } = await serve.api.get("/v1/allocations?job=shop&job=plain");
    const listed = async (...args) => JSON.parse((await cli.run(...args)).stdout).allocations;
    expect(await listed(["list", "--json", "--job", "shop", "--job", "pl*"])).toEqual(allocations);
    expect(await listed(["list", "--json"], { ALLOCWATCH_SELECT_JOB: "shop" })).toMatchObject([{ id: shop.ID }]);
  });

  test("status shows the real address, and the reason and fix for a missing or disputed one", async () => {
    const { stdout } = await cli.run(["status", shop.ID.slice(0, 8)]);
    // Nomad has reserved a port on the host, but this driver maps nothing to it.
    expect(stdout).toMatch(/^http +10.0.10.2:80 +-$/m);
    expect(stdout).toMatch(/^10.0.10.2 +task main +- +cluster +nomad$/m);
    expect((await cli.run(["status", blind.ID])).stdout).toMatch(
      new RegExp(`run .allocwatch agent .* on ${node.name}`),
    );

    const rival = await run(jobAt("rival", "10.0.10.2"), "10.0.10.2");
    const disputed = await cli.run(["status", shop.ID]);
    expect(disputed.stdout).toContain(`10.0.10.2 is also claimed by rival.web[0] (${rival.ID.slice(0, 8)}`);
    expect(await cli.run(["ip", "--alloc", shop.ID, "--wait", "0"])).toMatchObject({ code: 3, stdout: "" });
    await nomad.purge({ ID: "rival" });
    await gone(serve, rival.ID);
    expect(await cli.run(["ip", "--alloc", shop.ID])).toMatchObject({ code: 0, stdout: "10.0.10.2\n" });
  });

  test("who remembers a past holder, and never says nobody of a time that it does not remember", async () => {
    const { ID } = await run(jobAt("brief", "10.0.10.7"), "10.0.10.7");
    const then = new Date().toISOString();
    await nomad.purge({ ID: "brief" });
    await gone(serve, ID);
    expect((await cli.run(["who", "10.0.10.7", "--at", then])).stdout).toContain("brief.web[0]");
    expect(await cli.run(["who", "10.0.10.7"])).toMatchObject({ code: 3, stdout: "" });
    const before = await cli.run(["who", "10.0.10.7", "--at", began.toISOString()]);
    expect(before).toMatchObject({ code: 4, stdout: "", stderr: expect.stringContaining("cannot tell") });
  });

  test("who cannot tell about a time when no replica was watching, even if nothing had changed after it", async () => {
    await serve.process.stop();
    const then = new Date().toISOString();
    await serve.process.start();
    await until(async () => !(await serve.api.get("/v1/allocations")).stale);
    expect(await cli.run(["who", "10.0.10.7", "--at", then])).toMatchObject({ code: 4, stdout: "" });
  });

  test("watch prints each change, and ends quietly when its reader does", async () => {
    const selector = ["--job", "shop", "--job", "next"];
    const [text, json] = await Promise.all([
      cli.start(["watch", ...selector]),
      cli.start(["watch", "--json", ...selector]),
    ]);
    const head = await lab.host.start(["bash", "-o", "pipefail", "-c", '"$@" watch | head -1', "-", ...cli.argv], {
      env: text.options.env,
    });
    await until(() => text.stdout && json.stdout && head.stdout);
    await run(jobAt("next", "10.0.10.8"), "10.0.10.8");
    await nomad.purge({ ID: "next" });
    await until(() => text.stdout.includes("-10.0.10.8") && json.stdout.includes('"removed"'));
    expect(text.stdout).toMatch(/^\S+Z +added +\w{8} +default\/shop.web\[0\] +running +10.0.10.2 +\+10.0.10.2\n/);
    const events = json.stdout
      .trim()
      .split("\n")
      .flatMap((line) => JSON.parse(line).events);
    expect(events.flatMap(({ gained }) => gained.map(({ ip }) => ip))).toEqual(["10.0.10.2", "10.0.10.8"]);
    expect(await Promise.all([text.stop(), json.stop(), head.exited])).toEqual([0, 0, 0]);
    expect(head.log).toBe(head.stdout);
  });

  test("the hosts file example follows a job, and passes over an ID that is no host name", async () => {
    const file = join(lab.directory, "hosts");
    const watcher = await cli.start(["watch", "--exec", `${join(REPO, "deploy/examples/hosts.sh")} ${file}`]);
    const holds = (text) => watcher.until(() => existsSync(file) && readFileSync(file, "utf8") === text);
    await holds("10.0.10.2 shop.default.alloc\n");
    await run(jobAt("a\tb", "10.0.10.9"), "10.0.10.9");
    expect((await cli.run(["list"])).stdout).toContain("a\uFFFDb.web[0]");
    await nomad.purge({ ID: "shop" });
    await holds("");
    await watcher.stop();
  });

  test("doctor passes a sound set-up, and says what to change in a broken one", async () => {
    const agent = await startAgent(node, { env: { ALLOCWATCH_TOKEN: "s3cret" } });
    const doctor = async (env) => {
      const { code, stdout } = await cli.run(
        ["doctor", "--json", "--local", "--agent-url", `http://{address}:${agent.port}`],
        env,
      );
      const { findings } = JSON.parse(stdout);
      return { code, stdout, ...Object.fromEntries(findings.map(({ check, result }) => [check, result])) };
    };
    const token = async (name, Rules) => {
      await nomad.api.put(`/v1/acl/policy/${name}`, { Name: name, Rules });
      return (await nomad.api.put("/v1/acl/token", { Type: "client", Policies: [name] })).SecretID;
    };
    const policy = readFileSync(join(REPO, "deploy/policies/nomad.hcl"), "utf8");
    await nomad.createNamespace("other");
    await until(() => consul.api.get(`/v1/catalog/node/consul-${node.name}`));
    const { findings } = JSON.parse((await doctor({})).stdout);
    const [, setting] = /^set (\w+)$/.exec(findings.find(({ check }) => check === "consul").fix);
    const sound = await doctor({ [setting]: consul.env.CONSUL_HTTP_ADDR, NOMAD_TOKEN: await token("least", policy) });
    expect(sound).toMatchObject({ code: 0, nomad: "ok", acl: "ok", stream: "ok", consul: "ok", redis: "ok" });
    // Without root, the agent cannot look into network namespaces.
    expect(sound).toMatchObject({ agents: lab.isolated ? "ok" : "warn", service: "ok", addresses: "warn" });
    await agent.process.stop();

    node.machine.write("unshare", "#!/bin/sh\necho 'Operation not permitted' >&2\nexit 1\n", 0o755);
    const env = { ALLOCWATCH_TOKEN: "s3cret", PATH: `${node.machine.directory}:${process.env.PATH}` };
    const unprivileged = await startAgent(node, { port: agent.port, env });
    expect(await doctor({})).toMatchObject({ agents: "warn", stdout: expect.stringContaining("kernel probe is off") });
    await unprivileged.process.stop();

    const closed = `127.0.0.1:${await lab.freePort()}`;
    const narrow = await token("narrow", policy.replace('"*"', '"default"'));
    const [broken, away] = await Promise.all([
      doctor({ NOMAD_TOKEN: narrow, CONSUL_HTTP_ADDR: closed, REDIS_URL: `redis://:hush@${closed}` }),
      doctor({ NOMAD_ADDR: closed, ALLOCWATCH_ADDR: closed }),
    ]);
    expect(broken).toMatchObject({
      code: 1,
      acl: "fail",
      stream: "warn",
      consul: "fail",
      redis: "fail",
      agents: "fail",
    });
    expect(broken.stdout).toContain("deploy/policies/nomad.hcl");
    expect(broken.stdout).not.toMatch(new RegExp(`hush|s3cret|${narrow}`));
    expect(away).toMatchObject({ code: 1, nomad: "fail", acl: "skip", service: "fail" });
  });

  test("doctor checks the service that it is pointed at, whatever this shell's variables are", async () => {
    const results = async (env) => {
      const { findings } = JSON.parse((await cli.run(["doctor", "--json"], env)).stdout);
      return Object.fromEntries(findings.map(({ check, result }) => [check, result]));
    };
    const closed = `127.0.0.1:${await lab.freePort()}`;
    expect(await results({ NOMAD_ADDR: closed, REDIS_URL: `redis://${closed}` })).toMatchObject({
      acl: "ok",
      redis: "ok",
    });

    const Rules = 'node { policy = "read" }\nnamespace "default" { policy = "read" }';
    await nomad.api.put("/v1/acl/policy/blinkered", { Name: "blinkered", Rules });
    const { SecretID } = await nomad.api.put("/v1/acl/token", { Type: "client", Policies: ["blinkered"] });
    const blinkered = await startServe(lab, { env: { ...nomad.env, NOMAD_TOKEN: SecretID } });
    expect(await results(blinkered.env)).toMatchObject({ nomad: "ok", acl: "fail", redis: "skip" });
    await blinkered.process.stop();
    const away = await results(blinkered.env);
    expect([away.service, away.nomad]).toEqual(["fail", undefined]);
  });

  /** One of doctor's findings, with the words of its advice that stand in backquotes. */
  async function findingOn(name, ...args) {
    const { findings } = JSON.parse((await cli.run(["doctor", "--json", "--local", ...args])).stdout);
    const { result, fix } = findings.find(({ check }) => check === name);
    return { result, words: [...(fix ?? "").matchAll(/`([^`]+)`/g)].map(([, words]) => words) };
  }

  test("doctor's advice on Redis, typed as it is written, gives a feed and then a writer", async () => {
    const ask = () => findingOn("redis", "--redis-prefix", "advised");
    for (const trouble of ["warn", "fail"]) {
      const { result, words } = await ask();
      expect(result).toBe(trouble);
      const started = await cli.start(words[0].split(" ").slice(1), { ALLOCWATCH_LISTEN: "127.0.0.1:0" });
      await started.until(async () => (await ask()).result === "ok");
      await started.stop();
    }
  });

  test("doctor's advice on the event stream, written into the server's settings, opens it", async () => {
    const deaf = await startNomad(lab, { config: "server { enable_event_broker = false }" });
    const ask = async () => {
      const { stdout } = await cli.run(["doctor", "--json", "--local"], { ...deaf.env, NOMAD_TOKEN: "" });
      return JSON.parse(stdout).findings.find(({ check }) => check === "stream");
    };
    const [, setting] = /^set (.*?) on the servers/.exec((await ask()).fix);
    const [{ process: server }] = deaf.servers;
    server.argv.push(`-config=${lab.host.write("advised.hcl", `server { ${setting} }`)}`);
    await server.restart();
    await until(async () => (await ask()).result === "ok");
    await server.stop();
  });

  test("doctor's advice on the agent's probes makes them work", async ({ skip }) => {
    skip(!lab.isolated, "the advice is to run it as root");
    const ask = () => findingOn("agents", "--agent-url", "http://{address}:4657");
    const bin = dirname(node.machine.write("advised/made", ""));
    async function adviceWith(args, PATH) {
      const argv = ["env", `PATH=${PATH}`, ...cli.argv, "agent", "--listen", "0.0.0.0:4657", ...args];
      const agent = await node.machine.start(argv, {
        env: { ALLOCWATCH_TOKEN: "s3cret" },
        ready: async () => (await fetch(`http://${node.address}:4657/readyz`)).ok,
      });
      return ask().finally(() => agent.stop());
    }
    const lost = await adviceWith(["--nomad-data-dir", bin], SEARCH_PATH);
    const flags = lost.words[0].replace("DATA_DIR", node.dataDir).split(" ");
    const bare = await adviceWith(flags, bin);
    await node.machine.run([
      "sh",
      "-ec",
      `for each in ${bare.words.join(" ")}; do ln -s $(command -v $each) ${bin}; done`,
    ]);
    expect([lost.result, bare.result, (await adviceWith(flags, bin)).result]).toEqual(["warn", "warn", "ok"]);
  });

  test.each([
    [["list", "--job", ""], {}, 2, "job is empty"],
    [["list"], { ALLOCWATCH_TOKEN: "wrong" }, 2, "ALLOCWATCH_TOKEN"],
    [["watch"], { ALLOCWATCH_TOKEN: "" }, 2, "ALLOCWATCH_TOKEN"],
    [["status", "shop"], {}, 2, "allocation's ID"],
    [["status", "00000000"], {}, 3, "no live allocation"],
    [["who", "10.0.0.0/8"], {}, 2, "one IP address"],
    [["ip"], {}, 2, "NOMAD_ALLOC_ID"],
    [["nft", "--dry-run", "--set", "web=job=web"], {}, 2, "must name a namespace"],
  ])("%j %j exits with %i and one line", async (args, env, code, message) => {
    const result = await cli.run(args, env);
    expect(result).toMatchObject({ code, stdout: "", stderr: expect.stringMatching(/^error: .*\n$/) });
    expect(result.stderr).toContain(message);
  });

  test("ip does not wait for an allocation on the host's network", async () => {
    const result = await cli.run(["ip", "--wait", "1h"], { NOMAD_ALLOC_ID: plain.ID });
    expect(result).toMatchObject({ code: 3, stderr: expect.stringContaining("shares the network") });
  });

  test("a stale answer is printed but exits with 4, and an outage prints nothing", async () => {
    await redis.process.kill();
    await until(async () => (await serve.api.get("/v1/allocations")).stale);
    expect(await cli.run(["list"])).toMatchObject({ code: 4, stdout: expect.stringContaining("plain.web[0]") });
    expect(await cli.run(["who", "10.0.10.7"])).toMatchObject({
      code: 4,
      stderr: expect.stringContaining("cannot tell"),
    });
    await serve.process.kill();
    expect(await cli.run(["list"])).toMatchObject({ code: 1, stdout: "" });
  });
});
