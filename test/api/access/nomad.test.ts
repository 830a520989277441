import { randomUUID } from "node:crypto";
import { readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import { commandLine } from "../../cli/cli.ts";
import { consume } from "../../client/rig.ts";
import {
  describeWith,
  eventually,
  job,
  mockTask,
  openLab,
  program,
  service,
  startNomad,
  task,
  until,
} from "../../lab/index.ts";
import { REPO } from "../../lab/programs.ts";
import { nomadToken } from "../../security/cluster.ts";
import { AGENT_TOKEN, plantPolicies, reading, SERVICE_TOKEN, SHARED_IP, startShared } from "./cluster.ts";
import { routesOf, send, walk } from "./walk.ts";

const describe = await describeWith("mock_driver", "redis-server", "curl");
const NAMESPACES = ["default", "hush", "team-a", "team-b"];

describe("serve --accept-nomad-tokens", () => {
  let lab, nomad, node, redis, serve, ownToken, run, cli, began;
  let web, peer, secret, ended, caller;
  /** Every token that the service has been shown. */
  const shown = new Set();

  async function ask(token, path) {
    shown.add(token);
    const response = await fetch(serve.url + path, { headers: { "x-nomad-token": token } });
    return { status: response.status, body: await response.json() };
  }
  const tokenFor = async (rules) => (await nomadToken(nomad, rules)).secret;
  const newToken = async (fields) => (await nomad.api.put("/v1/acl/token", { Type: "client", ...fields })).SecretID;
  const putPolicy = (Name, Rules, more = {}) => nomad.api.put(`/v1/acl/policy/${Name}`, { Name, Rules, ...more });

  beforeAll(async () => {
    lab = await openLab();
    let cluster;
    [cluster, cli] = await Promise.all([startShared(lab), commandLine(lab)]);
    ({ nomad, node, redis, serve, ownToken, run } = cluster);
    began = { index: (await serve.api.get("/v1/allocations")).index };
    await putPolicy("for-peer", reading("team-a"), { JobACL: { Namespace: "team-b", JobID: "peer" } });
    [web, peer, secret, ended, caller] = await Promise.all([
      run("web", "10.50.0.1", "team-a"),
      run("peer", "10.50.0.2", "team-b"),
      run("hush-job", "10.77.77.77", "hush"),
      run("hush-ended", "10.77.77.78", "hush"),
      run("hush-caller", "10.50.0.8", "hush"),
      run("plain", "10.50.0.3", "default"),
      run("rival", SHARED_IP, "team-a"),
      run("hush-rival", SHARED_IP, "hush"),
    ]);
    await plantPolicies(cluster, web, caller);
    began.time = new Date().toISOString();
    await nomad.stop({ ID: "hush-ended", Namespace: "hush" });
    await until(async () => (await ask(SERVICE_TOKEN, `/v1/allocation/${ended.id}`)).status === 404);
  });
  afterAll(() => lab?.close());

  test("each kind of token sees the allocations that Nomad shows it, and is refused where Nomad refuses it", async () => {
    await putPolicy("of-role", reading("team-b"));
    const role = await nomad.api.put("/v1/acl/role", { Name: "role", Policies: [{ Name: "of-role" }] });
    const deny = (name) => `namespace "${name}" { policy = "deny" }`;
    const tokens = {
      management: nomad.token,
      "the service's": ownToken,
      "one namespace": await tokenFor(reading("team-a")),
      "a glob": await tokenFor(reading("team-*")),
      "a glob and a deny": await tokenFor(`${reading("team-*")}\n${deny("team-b")}`),
      "all but one": await tokenFor(`${reading("*")}\n${deny("hush")}\nnode { policy = "read" }`),
      "all, but no nodes": await tokenFor(reading("*")),
      "another capability": await tokenFor('namespace "*" { capabilities = ["list-jobs"] }'),
      "a role": await newToken({ Roles: [{ ID: role.ID }] }),
      "a policy that does not exist": await newToken({ Policies: ["absent"] }),
      "an identity": web.identity,
      "an identity with its job's policy": peer.identity,
    };
    const ownAllocation = { [web.identity]: [web.id], [peer.identity]: [peer.id] };
    const counts = [];
    for (const [kind, token] of Object.entries(tokens)) {
      const expected = [...(ownAllocation[token] ?? [])];
      for (const namespace of NAMESPACES) {
        const theirs = await nomad.api.fetch(`/v1/allocations?namespace=${namespace}`, {
          headers: { "X-Nomad-Token": token },
        });
        const text = await theirs.text();
        const stubs = theirs.ok ? JSON.parse(text) : [];
        expected.push(...stubs.map(({ ID }) => ID).filter((id) => id !== ended.id));
        expect((await ask(token, `/v1/allocations?namespace=${namespace}`)).status, `${kind}, ${namespace}`).toBe(
          theirs.status,
        );
      }
      const { body } = await ask(token, "/v1/allocations");
      expect(
        body.allocations.map(({ id }) => id),
        kind,
      ).toEqual(expected.sort());
      counts.push(expected.length);
    }
    expect(counts).toEqual([7, 7, 2, 3, 2, 4, 7, 0, 1, 0, 1, 3]);

    const seesAll = async (token) => {
      const response = await fetch(`${serve.url}/metrics`, { headers: { "x-nomad-token": token } });
      return (await response.text()).includes("allocwatch_events_total");
    };
    const privileged = [];
    for (const [kind, token] of Object.entries(tokens)) if (await seesAll(token)) privileged.push(kind);
    expect(privileged).toEqual(["management", "the service's"]);

    for (const [kind, token] of Object.entries({ ...tokens, readers: SERVICE_TOKEN })) {
      const headers = { authorization: `Bearer ${token}` };
      expect((await fetch(`${serve.url}/v1/node/${node.id}/rules`, { headers })).status, kind).toBe(403);
    }
  });

  test("a token that Nomad does not know, a forged identity and an ended one are refused", async () => {
    const [header, , signature] = web.identity.split(".");
    const forged = [header, secret.identity.split(".")[1], signature].join(".");
    await until(async () => (await nomad.allocation(ended.id)).ClientStatus === "complete");
    for (const token of [randomUUID(), "anonymous", forged, ended.identity]) {
      expect(await ask(token, "/v1/allocations")).toMatchObject({
        status: 401,
        body: { error: { message: expect.stringContaining("the token was refused") } },
      });
    }
    shown.delete("anonymous");
  });

  test("no route tells a tenant, a task or nobody anything about another namespace", async () => {
    const tenant = await tokenFor(reading("team-a"));
    // It starts alike, so that an answer which sorts by a name puts the two in the same place.
    const decoyId = secret.id.slice(0, 4) + randomUUID().slice(4);
    const planted = {
      marks: new RegExp(`hush|10\\.77\\.77\\.|${secret.id}|${ended.id}|${caller.id}`),
      secrets: [
        ...["", "-job", "-job-service", "-job-tag", "-job-role", "-policy", "/hush-job"].map((end) => [
          `hush${end}`,
          `nobody${end.replace("hush", "nobody")}`,
        ]),
        ["10.77.77.77", "10.88.88.88"],
        ["10.77.77.78", "10.88.88.88"],
        [secret.id, decoyId],
        // Past the second hyphen, since a shorter one may happen to read as a number or a range of ports.
        [secret.id.slice(0, 15), decoyId.slice(0, 15)],
      ],
      async own(token, { path }) {
        // The index from before anything was planted, as this view counts it.
        const reader = token === AGENT_TOKEN ? SERVICE_TOKEN : token;
        const [its, ours] = [await ask(reader, "/v1/allocations"), await ask(SERVICE_TOKEN, "/v1/allocations")];
        const index = began.index + its.body.index - ours.body.index;
        const policy = 'select: {}\ningress: [{ from: [{ namespace: "*" }] }]';
        return {
          index,
          wait: "0",
          id: path.startsWith("/v1/node/") ? node.id : web.id,
          namespace: "team-a",
          job: "web",
          ip: SHARED_IP,
          q: SHARED_IP,
          port: "80",
          shared: "true",
          text: policy,
          other: "10.50.0.1",
        };
      },
    };
    const routes = routesOf(await serve.api.get("/openapi.json"));
    const open = [];
    const showMarks = [];
    for (const route of routes) {
      const name = `${route.method} ${route.path}`;
      for (const [who, token] of Object.entries({ tenant, task: web.identity })) {
        expect((await walk(serve.url, route, token, planted)).leaks, `${name} as a ${who}`).toEqual([]);
      }
      const nobody = await send(serve.url, route, { id: secret.id });
      expect(nobody.text).not.toMatch(planted.marks);
      if (nobody.status !== 401) open.push(route.path);
      // The same walk, by one who may see everything, shows that it reaches the route and would notice a leak.
      const [entitled, other] = route.path.startsWith("/v1/node/")
        ? [AGENT_TOKEN, SERVICE_TOKEN]
        : [SERVICE_TOKEN, AGENT_TOKEN];
      if (nobody.status === 401) {
        expect((await send(serve.url, route, { id: secret.id }, other)).status, `${name} with ${other}`).toBe(403);
      }
      const { leaks, answered } = await walk(serve.url, route, entitled, planted);
      if (leaks.length > 0) showMarks.push(route.path);
      if (route.method === "GET") expect(answered, `${name} needs a value in \`own\``).toBeGreaterThan(0);
    }
    // As the agent, the walk has sent an observation that cannot be read, which would leave the node stale.
    const nothing = JSON.stringify({ index: 1, allocations: [], probes: [] });
    const request = { method: "PUT", headers: { "content-type": "application/json" }, body: nothing };
    await (await serve.asAgent.fetch(`/v1/node/${node.id}/observed`, request)).text();
    await until(async () => !(await ask(SERVICE_TOKEN, "/v1/allocations")).body.stale);
    expect(open.sort()).toEqual(["/healthz", "/openapi.json", "/readyz"]);
    expect(showMarks).toEqual(
      expect.arrayContaining([
        "/v1/allocations",
        "/v1/addresses",
        "/v1/allocation/{id}",
        "/v1/events",
        "/v1/sd/prometheus",
        "/v1/sd/traefik",
        "/v1/history",
        "/v1/policies",
        "/v1/policies/denials",
        "/v1/policies/explain",
        "/v1/policies/log",
        "/v1/policies/matrix",
        "/v1/status",
      ]),
    );

    const past = `/v1/allocations?at=${began.time}`;
    expect(JSON.stringify(await ask(SERVICE_TOKEN, past))).toContain(ended.id);
    expect((await ask(tenant, past)).body.allocations.map(({ job }) => job).sort()).toEqual(["rival", "web"]);
    expect((await ask(tenant, `/v1/allocations?ip=${SHARED_IP}`)).body.allocations).toMatchObject([
      { job: "rival", addresses: [{ conflict: true }] },
    ]);
  });

  test("commands use NOMAD_TOKEN, and say which token is missing or was refused", async () => {
    const inTask = { ...serve.env, NOMAD_TOKEN: web.identity, NOMAD_ALLOC_ID: web.id, NOMAD_TASK_NAME: "main" };
    const [ip, exec, other, refused, none] = await Promise.all([
      cli.run(["ip", "--outside"], inTask),
      cli.run(["exec", "--outside", "--", "printenv", "ALLOCWATCH_IP"], inTask),
      cli.run(["list", "--namespace", "hush"], inTask),
      cli.run(["list"], { ...inTask, NOMAD_TOKEN: randomUUID() }),
      cli.run(["list"], serve.env),
    ]);
    // A task may see its own allocation, but not its namespace's policies.
    const [byTeam, byTask] = await Promise.all(
      [await tokenFor(reading("team-a")), web.identity].map((NOMAD_TOKEN) =>
        cli.run(["status", web.id], { ...serve.env, NOMAD_TOKEN }),
      ),
    );
    expect(byTeam.stdout).toMatch(
      /^Health +none \(ready\)$.*^meta.role +web-role$.*^closed +enforce +ingress$.*^not enforced: /ms,
    );
    expect(byTask).toMatchObject({ code: 0, stdout: expect.not.stringMatching(/polic/i) });
    expect([ip, exec]).toMatchObject(Array(2).fill({ code: 0, stdout: "10.50.0.1\n" }));
    expect(other).toMatchObject({ code: 2, stderr: expect.stringContaining("no read-job") });
    expect(refused).toMatchObject({ code: 2, stderr: expect.stringMatching(/the token was refused.*NOMAD_TOKEN/) });
    expect(none).toMatchObject({ code: 2, stderr: expect.stringContaining("set NOMAD_TOKEN") });
  });

  test("a real task finds an address with nothing but its identity", async () => {
    const main = mockTask(
      { driver_ip: "10.50.0.7" },
      { Services: [service("asked", "nomad", { AddressMode: "driver" })] },
    );
    const script = `${cli.argv.join(" ")} ip --task main > "$NOMAD_ALLOC_DIR/ip" 2>&1; exec sleep 86400`;
    const asker = task(
      "raw_exec",
      { command: "/bin/sh", args: ["-c", script] },
      { Name: "asker", Identity: { Env: true }, Env: serve.env, Resources: { CPU: 100, MemoryMB: 256 } },
    );
    const [{ ID }] = await nomad.run(job("asker", { namespace: "hush", tasks: [main, asker] }));
    expect(await until(() => readFileSync(join(node.dataDir, "alloc", ID, "alloc/ip"), "utf8"))).toBe("10.50.0.7\n");
  });

  test("the manual's example lets a team in", async () => {
    const [, example] = /```sh\n(.*?)```/s.exec(readFileSync(join(REPO, "docs/access.md"), "utf8"));
    const shim = lab.host.write("allocwatch", `#!/bin/sh\nexec ${cli.argv.join(" ")} "$@"\n`, 0o755);
    const PATH = [dirname(shim), dirname(await program("nomad")), process.env.PATH].join(":");
    const printed = await lab.host.run(["sh", "-ec", example], {
      ...nomad.env,
      ...serve.env,
      NOMAD_TOKEN: nomad.token,
      PATH,
    });
    expect(printed.match(/\bweb\.web\[0\]/g)).toHaveLength(2);
    expect(printed).not.toMatch(/hush|team-b/);
  });

  test("revoking, expiry, narrowing, widening and an allocation's end reach blocked queries and streams", async () => {
    const withPolicy = async (name, rules) => {
      await putPolicy(name, rules);
      return newToken({ Policies: [name] });
    };
    const revoked = await nomadToken(nomad, reading("team-a"));
    const [narrowed, widened] = [
      await withPolicy("narrowed", reading("team-*")),
      await withPolicy("widened", reading("team-a")),
    ];
    const expiring = await newToken({ Policies: ["for-peer"], ExpirationTTL: 14e9 });
    const blocked = [];
    for (const token of [revoked.secret, expiring, peer.identity, narrowed]) {
      const { index } = (await ask(token, "/v1/allocations")).body;
      blocked.push(ask(token, `/v1/events?job=web&index=${index}&wait=2m`));
    }
    const consumers = {
      narrowed: consume({ address: serve.url, nomadToken: narrowed, select: { job: ["web", "rival", "peer"] } }),
      named: consume({ address: serve.url, token: narrowed, select: { namespace: "team-a", job: "web" } }),
      widened: consume({ address: serve.url, token: widened, select: { job: ["web", "plain"] } }),
    };
    await until(() => Object.values(consumers).every(({ granted }) => granted.has("10.50.0.1")));

    await Promise.all([
      revoked.revoke(),
      putPolicy("narrowed", reading("team-b")),
      putPolicy("widened", reading("team-a", "default")),
      nomad.stop({ ID: "peer", Namespace: "team-b" }),
    ]);
    expect((await Promise.all(blocked)).map(({ status }) => status)).toEqual([401, 401, 401, 410]);
    await eventually(() => {
      expect([...consumers.narrowed.granted]).toEqual([]);
      expect([...consumers.widened.granted].sort()).toEqual(["10.50.0.1", "10.50.0.3"]);
      // It named the namespace that it has lost, so it keeps what it had and knows that to be stale.
      expect(consumers.named).toMatchObject({
        stale: true,
        revoked: [],
        errors: expect.arrayContaining([expect.stringContaining("no read-job")]),
      });
    });
  });

  test("while Nomad is away, a known caller keeps its view and a new one gets 503, and neither is told where Nomad is", async () => {
    const [known, unknown] = [await tokenFor(reading("team-a")), await tokenFor(reading("team-a"))];
    const before = await ask(known, "/v1/allocations");
    await nomad.servers[0].process.kill();
    expect(await ask(unknown, "/v1/allocations")).toMatchObject({
      status: 503,
      body: { error: { code: "unavailable" } },
    });
    expect((await ask(known, "/v1/allocations")).body.allocations).toEqual(before.body.allocations);

    const { host } = new URL(nomad.api.url);
    await until(async () => (await serve.api.get("/v1/status")).policies.problems.join().includes(host));
    for (const route of routesOf(await serve.api.get("/openapi.json"))) {
      for (const token of [known, unknown, undefined]) {
        const { text } = await send(serve.url, route, { id: web.id, wait: "0" }, token);
        expect(text, `${route.method} ${route.path}`).not.toContain(host);
      }
    }
  });

  test("no token is in the log, the metrics or Redis", async () => {
    const connection = redis.connect();
    await connection.config("SET", "rdbcompression", "no");
    const dumps = await Promise.all((await connection.keys("*")).map((key) => connection.dumpBuffer(key)));
    const everything = [
      serve.process.log,
      await serve.api.text("/metrics"),
      Buffer.concat(dumps).toString("latin1"),
    ].join();
    expect(everything).toContain("hush-job");
    expect([...shown].filter((token) => everything.includes(token))).toEqual([]);
  });

  test("is refused at start when Nomad's ACLs are off", async () => {
    const { env } = await startNomad(lab);
    const listen = `127.0.0.1:${await lab.freePort()}`;
    expect(await cli.run(["serve", "--accept-nomad-tokens", "--listen", listen], env)).toMatchObject({
      code: 2,
      stderr: expect.stringContaining("Nomad's ACLs are off"),
    });
  });
});
