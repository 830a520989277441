import { afterAll, beforeAll, expect, test } from "vitest";
import { commandLine } from "../cli/cli.ts";
import {
  describeWith,
  eventually,
  job,
  openLab,
  program,
  startNode,
  startNomad,
  startRedis,
  startServe,
  until,
} from "../lab/index.ts";
import { DB_POLICY, REPORT, readUpdate } from "./samples.ts";

// Real Nomad with ACLs, and real replicas. The test speaks for the node's agent, so that it sees the rules themselves.

const describe = await describeWith("nomad", "cni", "redis-server");

const READ_POLICIES = `variables { path "allocwatch/policies/*" { capabilities = ["read", "list"] } }`;

describe("policies in Nomad's Variables", () => {
  let lab, nomad, node, redis, cli, serve, token, db, api;
  const ids = {};

  /** Gives the service's token the right to the policies of `default`, and this in `shop`. */
  const grant = (inShop = READ_POLICIES, inDefault = READ_POLICIES, elsewhere = "") =>
    nomad.api.put("/v1/acl/policy/allocwatch", {
      Name: "allocwatch",
      Rules: `node { policy = "read" }
        namespace "default" { capabilities = ["read-job"]\n${inDefault} }
        ${elsewhere}
        namespace "shop" { capabilities = ["read-job"]\n${inShop} }`,
    });
  const start = (env = redis.env, args = ["--policies", "--meta", "role"]) =>
    startServe(lab, { argv: cli.argv, args, env: { ...nomad.env, NOMAD_TOKEN: token, ...env } });
  const put = (name, policy, namespace = "shop") =>
    nomad.api.put(`/v1/var/allocwatch/policies/${name}?namespace=${namespace}`, { Items: { policy } });
  const remove = (name, namespace = "shop") =>
    nomad.api.delete(`/v1/var/allocwatch/policies/${name}?namespace=${namespace}`);
  const report = (replica, fields = {}) =>
    replica.api.fetch(`/v1/node/${node.id}/enforcement`, {
      method: "PUT",
      headers: { "content-type": "application/json" },
      body: JSON.stringify({ ...REPORT, ...fields }),
    });
  const rulesOf = (replica) =>
    until(async () => readUpdate(await replica.api.text(`/v1/node/${node.id}/rules`)).rules, "the node's rules");
  /** Whom the database admits, as `address:port`; null if it is open. */
  const admitted = (rules) =>
    rules
      .chain(rules.allocations.find(({ id }) => id === ids.db).ingress)
      ?.rules.flatMap(({ peers, ports }) => rules.texts(`sources:${peers}`).map((ip) => `${ip}:${ports[0].from}`)) ??
    null;
  const versionsOf = async (replica) =>
    new Map([...(await rulesOf(replica)).sets].map(([key, set]) => [key, set.version]));
  const admits = (replica, wanted) => eventually(async () => expect(admitted(await rulesOf(replica))).toEqual(wanted));
  const summary = async (replica) => (await replica.api.get("/v1/status")).policies;

  beforeAll(async () => {
    lab = await openLab();
    [nomad, redis, cli] = await Promise.all([startNomad(lab, { acl: true }), startRedis(lab), commandLine(lab)]);
    await nomad.createNamespace("shop");
    await grant();
    token = (await nomad.api.put("/v1/acl/token", { Type: "client", Policies: ["allocwatch"] })).SecretID;
    [node, serve] = await Promise.all([startNode(nomad), start()]);
    const options = { namespace: "shop", network: "cni/frontend", extra: { Meta: { role: "store" } } };
    [[db], [api]] = await Promise.all([
      nomad.run(job("db", options)),
      nomad.run(job("api", { ...options, extra: {} })),
    ]);
    ids.db = db.ID;
    [{ ip: api }] = await node.addresses(api.ID);
  });
  afterAll(() => lab?.close());

  test("a node is given no rules until it has reported", async () => {
    const early = await serve.api.fetch(`/v1/node/${node.id}/rules`);
    expect([early.status, (await early.json()).error.code]).toEqual([503, "policies_unknown"]);
    await report(serve);
    await admits(serve, null);
  });

  test("a Variable that Nomad's own CLI writes gives the node its rules", async () => {
    const file = lab.host.write("db.yaml", `\uFEFF${DB_POLICY.replaceAll("\n", "\r\n")}`);
    const argv = [await program("nomad"), "var", "put", "-namespace=shop", "allocwatch/policies/db", `policy=@${file}`];
    await lab.host.run(argv, { ...nomad.env, NOMAD_TOKEN: nomad.token });
    await admits(serve, [`${api}:5432`]);
    expect((await rulesOf(serve)).governed).toEqual([
      { namespace: ["shop"], job: ["db"], ingress: true, egress: false },
    ]);
  });

  test("a Variable whose path has further parts is a policy too", async () => {
    await put("team/extra", DB_POLICY.replace("5432", "9187"));
    await admits(serve, [`${api}:5432`, `${api}:9187`]);
    await remove("team/extra");
    await admits(serve, [`${api}:5432`]);
  });

  test("a Variable that Nomad accepts in the namespace `sho*` governs nothing, and is reported", async () => {
    await grant(READ_POLICIES, READ_POLICIES, `namespace "*" { ${READ_POLICIES} }`);
    await put("open", "select: {}\ningress: [{ from: [{ job: api }], ports: [1] }]", "sho*");
    await eventually(async () => expect((await summary(serve)).problems).toEqual([expect.stringContaining("sho*")]));
    await admits(serve, [`${api}:5432`]);
    await remove("open", "sho*");
    await grant();
    await eventually(async () => expect((await summary(serve)).problems).toEqual([]));
  });

  test("an invalid policy keeps its last valid version, also across a takeover, and others go on", async () => {
    await put("db", DB_POLICY.replace("ingress", "ingres"));
    await nomad.api.put("/v1/var/allocwatch/policies/never?namespace=default", { Items: { polcy: DB_POLICY } });
    await eventually(async () => expect((await summary(serve)).invalid).toEqual(["default/never", "shop/db"]));
    expect(await serve.metric("allocwatch_policies_invalid")).toBe(2);
    expect(serve.process.log).toMatch(/a policy is invalid: its last valid version stands/);
    expect(serve.process.log).toMatch(/a policy is invalid: it governs nothing/);

    const standby = await start();
    expect(await versionsOf(standby)).toEqual(await versionsOf(serve));
    await serve.process.stop();
    serve = standby;
    await serve.process.until(() => /its last valid version stands/.test(serve.process.log));
    await put("extra", DB_POLICY.replace("5432", "9187"));
    await admits(serve, [`${api}:5432`, `${api}:9187`]);
    await Promise.all([remove("extra"), remove("never", "default")]);
    await admits(serve, [`${api}:5432`]);
  });

  test("a new writer asks Nomad only for the policies that have changed", async () => {
    const names = Array.from({ length: 40 }, (_, n) => `idle-${n}`);
    await Promise.all(names.map((name) => put(name, DB_POLICY.replace("job: db", `job: ${name}`))));
    await eventually(async () => expect((await summary(serve)).count).toBe(names.length + 1));
    await serve.process.stop();
    await put("idle-0", DB_POLICY.replace("5432", "9187"));
    serve = await start();
    await admits(serve, [`${api}:5432`, `${api}:9187`]);
    const reads = await serve.metric("allocwatch_upstream_requests_total", { route: /^\/v1\/var\// });
    expect(reads).toBeGreaterThan(0);
    expect(reads).toBeLessThan(names.length / 2);
    await Promise.all(names.map((name) => remove(name)));
    await eventually(async () => expect((await summary(serve)).count).toBe(1));
  });

  test("a service that starts afresh takes the last valid version from the agent", async () => {
    const { policies } = await rulesOf(serve);
    const fresh = await start({});
    await report(fresh, { policies });
    expect(admitted(await rulesOf(fresh))).toEqual([`${api}:5432`]);
    await fresh.process.stop();
  });

  test("what an agent remembers does not bring a deleted policy back", async () => {
    const { policies } = await rulesOf(serve);
    await remove("db");
    const fresh = await start({});
    await report(fresh, { policies });
    expect(admitted(await rulesOf(fresh))).toBeNull();
    await fresh.process.stop();
    await put("db", DB_POLICY);
    await admits(serve, [`${api}:5432`]);
  });

  test("a list that has silently shrunk opens nothing, and the service says so", async () => {
    const { policies } = await rulesOf(serve);
    await grant("");
    await eventually(async () =>
      expect((await summary(serve)).problems).toEqual([expect.stringMatching(/namespace shop.*variables \{ path/)]),
    );
    expect(await serve.metric("allocwatch_policy_problems")).toBe(1);
    expect(admitted(await rulesOf(serve))).toEqual([`${api}:5432`]);

    const fresh = await start({});
    await report(fresh, { policies });
    expect(admitted(await rulesOf(fresh))).toEqual([`${api}:5432`]);
    await fresh.process.stop();
  });

  test("a token that can read no policies at all does not make them none", async () => {
    await grant("", "");
    const fresh = await start({});
    await report(fresh);
    await eventually(async () => expect((await summary(fresh)).problems).toHaveLength(2));
    expect((await fresh.api.fetch(`/v1/node/${node.id}/rules`)).status).toBe(503);
    await grant();
    expect(admitted(await rulesOf(fresh))).toEqual([`${api}:5432`]);
    await fresh.process.stop();
    await eventually(async () => expect((await summary(serve)).problems).toEqual([]));
  });

  test("policies and enforcers come back after Redis is wiped", async () => {
    const { index } = await rulesOf(serve);
    await redis.connect().flushall();
    await until(async () => (await rulesOf(serve)).index > index, "a new snapshot");
    const standby = await start();
    expect(admitted(await rulesOf(standby))).toEqual([`${api}:5432`]);
    await standby.process.stop();
  });

  test("a policy whose meta key is no longer published opens nothing", async () => {
    await put("db", DB_POLICY.replace("job: db", "meta.role: store").replace("5432", "6432"));
    await admits(serve, [`${api}:6432`]);
    await serve.process.stop();
    serve = await start(redis.env, ["--policies"]);
    await eventually(async () => expect((await summary(serve)).invalid).toEqual(["shop/db"]));
    await until(async () => !(await serve.api.get("/v1/status")).stale);
    const answer = await serve.api.fetch(`/v1/node/${node.id}/rules`);
    expect([answer.status, (await answer.json()).error.message]).toEqual([503, expect.stringMatching(/--meta role/)]);
    await put("db", DB_POLICY);
    await admits(serve, [`${api}:5432`]);
  });

  test("a writer without --policies gives no node any rules", async () => {
    await serve.process.stop();
    const writer = await start(redis.env, []);
    await until(async () => !(await writer.api.get("/v1/status")).stale);
    const standby = await start();
    const codes = await Promise.all(
      [writer, standby].map(
        async ({ api }) => (await (await api.fetch(`/v1/node/${node.id}/rules`)).json()).error.code,
      ),
    );
    expect(codes).toEqual(["policies_off", "policies_unknown"]);
  });
});
