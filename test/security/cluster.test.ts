import { randomUUID } from "node:crypto";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import {
  Api,
  describeWith,
  eventually,
  job,
  mockTask,
  nomadAtLeast,
  openLab,
  record,
  service,
  startAgent,
  startNode,
  startRedis,
  startServe,
  until,
} from "../lab/index.ts";
import { consulToken, nomadToken, startSecured } from "./cluster.ts";
import { authority, text } from "./pki.ts";

const describe = await describeWith("nomad", "consul", "redis-server", "openssl", "mock_driver");

const PLANTED = ["env", "template", "config", "meta", "api", "agent", "redis", "proxy"];
const secret = Object.fromEntries(PLANTED.map((name) => [name, `${name}-${randomUUID()}`]));

/** A job whose driver gives it this address, and which has secrets wherever a job can. */
function secretive(id, ip, provider, namespace = "default") {
  const task = mockTask(
    { driver_ip: ip, stdout_string: secret.config },
    {
      Services: provider ? [service(id, provider, { AddressMode: "driver" })] : [],
      Env: { PASSWORD: secret.env },
      Meta: { password: secret.meta },
      Templates: [{ EmbeddedTmpl: secret.template, DestPath: "secrets/password" }],
    },
  );
  return job(id, { namespace, tasks: [task] });
}

describe("a cluster with ACLs, mutual TLS and the shipped policies", () => {
  let lab, nomad, consul, node, redis, agent, serve, env, tls, tokens, subscriber, firstIndex;
  const issued = [];

  /** Puts new tokens in the files that `serve` reads. */
  async function issueTokens() {
    tokens = { nomad: await nomadToken(nomad), consul: await consulToken(consul) };
    issued.push(tokens.nomad.secret, tokens.consul.secret);
    return {
      ALLOCWATCH_NOMAD_TOKEN_FILE: lab.host.write("nomad.token", `${tokens.nomad.secret}\n`),
      CONSUL_HTTP_TOKEN_FILE: lab.host.write("consul.token", `${tokens.consul.secret}\n`),
    };
  }

  beforeAll(async () => {
    lab = await openLab();
    ({ nomad, consul, env } = await startSecured(lab));
    [node, redis] = await Promise.all([
      startNode(nomad, { consul }),
      startRedis(lab, { config: `requirepass ${secret.redis}` }),
    ]);
    subscriber = await record(redis.connect({ password: secret.redis }));

    tls = await (await authority(lab)).issue(`IP:${node.address}`, "IP:127.0.0.1");
    const args = ["--log-level", "debug", "--tls-cert", tls.cert, "--tls-key", tls.key, "--tls-client-ca", tls.ca];
    issued.push(text(tls.key).split("\n")[1]);
    const port = await node.machine.port(4657);
    const serveEnv = {
      ...env,
      ...(await issueTokens()),
      NOMAD_REGION: "global",
      NOMAD_NAMESPACE: "default",
      CONSUL_HTTP_AUTH: `me:${secret.proxy}`,
      REDIS_URL: `redis://:${secret.redis}@${redis.host}:${redis.port}`,
      ALLOCWATCH_TOKEN: secret.api,
      ALLOCWATCH_AGENT_URL: `https://{address}:${port}`,
      ALLOCWATCH_AGENT_TOKEN: secret.agent,
      ALLOCWATCH_AGENT_CA_CERT: tls.ca,
      ALLOCWATCH_AGENT_CLIENT_CERT: tls.cert,
      ALLOCWATCH_AGENT_CLIENT_KEY: tls.key,
    };
    [agent, serve] = await Promise.all([
      startAgent(node, { args, tls, port, env: { ALLOCWATCH_AGENT_TOKEN: secret.agent } }),
      startServe(lab, { args, tls, env: serveEnv }),
    ]);
    firstIndex = (await serve.api.get("/v1/allocations")).index;
  });
  afterAll(() => lab?.close());

  const addressesOf = async (name, { api } = serve) =>
    (await api.get(`/v1/allocations?job=${name}`)).allocations.flatMap(({ addresses }) => addresses);
  const sources = async ({ api } = serve) =>
    Object.fromEntries((await api.get("/v1/status")).sources.map((source) => [source.name, source]));
  const expectAllWell = () =>
    eventually(async () => {
      const well = { state: "ok", message: null };
      expect(await sources()).toMatchObject({ nomad: well, consul: well, agents: well });
    });

  test("every source is read, in every namespace, and the event stream is allowed", async () => {
    await nomad.createNamespace("other");
    const expected = [
      [secretive("catalogued", "10.9.0.1", "consul"), { ip: "10.9.0.1", sources: ["agent", "consul"] }],
      [secretive("native", "10.9.0.2", "nomad", "other"), { ip: "10.9.0.2", sources: ["agent", "nomad"] }],
      [secretive("unlisted", "10.9.0.3"), { ip: "10.9.0.3", sources: ["agent"] }],
    ];
    await Promise.all(expected.map(([spec]) => nomad.run(spec)));
    for (const [{ ID }, address] of expected) {
      await eventually(async () => expect(await addressesOf(ID)).toMatchObject([address]));
    }
    await nomad.purge(expected[2][0]);
    await eventually(async () => expect(await addressesOf("unlisted")).toEqual([]));
    await expectAllWell();
  });

  test("the agent wants both its own token and a certificate", async () => {
    const path = "/v1/client/allocations/net";
    expect((await agent.api.fetch(path, { headers: { Authorization: `Bearer ${secret.api}` } })).status).toBe(401);
    const stranger = new Api(lab, agent.url, { ...(await (await authority(lab)).issue("DNS:stranger")), ca: tls.ca });
    await expect(stranger.fetch(path, { headers: agent.api.headers })).rejects.toThrow("fetch failed");
  });

  test("revoked tokens leave the addresses standing, and new ones are picked up from their files", async () => {
    await Promise.all([tokens.nomad.revoke(), tokens.consul.revoke()]);
    await nomad.run(secretive("later", "10.9.0.4", "consul"));
    await eventually(async () => {
      const { nomad, consul } = await sources();
      expect(nomad.message).toContain("check --nomad-token-file");
      expect(consul.message).toContain("check CONSUL_HTTP_TOKEN_FILE");
    });
    const standing = { stale: true, allocations: [{ addresses: [{ ip: "10.9.0.1" }] }] };
    expect(await serve.api.get("/v1/allocations?job=catalogued")).toMatchObject(standing);

    await issueTokens();
    await eventually(async () => expect(await addressesOf("later")).toMatchObject([{ sources: ["agent", "consul"] }]));
    await expectAllWell();
  });

  test("a token for one namespace is denied the event stream, says so, and still follows that namespace", async () => {
    const { secret } = await nomadToken(
      nomad,
      'namespace "other" { capabilities = ["read-job"] }\nnode { policy = "read" }',
    );
    const narrow = await startServe(lab, { env: { ...env, NOMAD_TOKEN: secret } });
    // An older Nomad filters the stream instead.
    if (await nomadAtLeast("1.9")) expect((await sources(narrow)).nomad.message).toContain("the event stream is off");
    const spec = secretive("polled", "10.9.0.5", "nomad", "other");
    await nomad.run(spec);
    await eventually(async () => expect(await addressesOf("polled", narrow)).toMatchObject([{ ip: "10.9.0.5" }]));
    await nomad.purge(spec);
    await eventually(async () => expect(await addressesOf("polled", narrow)).toEqual([]));
    expect(await addressesOf("catalogued", narrow)).toEqual([]);
    await narrow.process.stop();
  });

  async function dumpRedis() {
    const client = redis.connect({ password: secret.redis });
    const readers = {
      string: (key) => client.get(key),
      hash: (key) => client.hgetall(key),
      zset: (key) => client.zrange(key, 0, -1),
      list: (key) => client.lrange(key, 0, -1),
      stream: (key) => client.xrange(key, "-", "+"),
    };
    const keys = await client.keys("*");
    return JSON.stringify(
      await Promise.all(keys.map(async (key) => [key, await readers[await client.type(key)](key)])),
    );
  }

  test("after all of that, no secret is in any output", async () => {
    const [{ ID }] = await nomad.allocations({ ID: "catalogued" });
    const atSource = [
      JSON.stringify(await nomad.allocation(ID)),
      readFileSync(join(node.dataDir, "client/state.db"), "latin1"),
    ];
    for (const source of atSource) for (const name of PLANTED.slice(0, 4)) expect(source).toContain(secret[name]);

    const answers = async ({ api }, paths) => {
      const wrong = { Authorization: `Bearer ${secret.proxy}` };
      const responses = await Promise.all(
        paths.flatMap((path) => [api.fetch(path), api.fetch(path, { headers: wrong })]),
      );
      return (await Promise.all(responses.map(async (each) => `${[...each.headers]} ${await each.text()}`))).join("\n");
    };
    const routes = Object.keys((await serve.api.get("/openapi.json")).paths).map((path) => path.replace("{id}", ID));
    await until(() => subscriber.latest(ID));
    const outputs = {
      api: await answers(serve, [...routes, "/", `/v1/events?index=${firstIndex}`]),
      agent: await answers(agent, ["/v1/client/allocations/net", `/v1/client/allocation/${ID}/net`]),
      messages: JSON.stringify(subscriber.messages),
      redis: await dumpRedis(),
    };
    for (const output of Object.values(outputs)) expect(output).toContain("10.9.0.1");
    expect(outputs.api).toContain("allocwatch_upstream_errors_total");
    await Promise.all([serve.process.stop(), agent.process.stop()]);
    expect(serve.process.log).toContain('"level":"debug"');

    const secrets = [...Object.values(secret), ...issued, btoa(`me:${secret.proxy}`), nomad.token, consul.token];
    for (const [name, output] of Object.entries({ ...outputs, log: serve.process.log, agentLog: agent.process.log })) {
      expect(
        secrets.filter((each) => output.includes(each)),
        name,
      ).toEqual([]);
    }
  });
});
