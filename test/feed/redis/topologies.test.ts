import { readdirSync, readFileSync } from "node:fs";
import { afterAll, beforeAll, expect, test } from "vitest";
import { redisTarget } from "../../../src/cli/redis-flags.ts";
import { RedisConnection } from "../../../src/feed/redis/connection.ts";
import {
  describeWith,
  eventually,
  job,
  openLab,
  startNode,
  startNomad,
  startRedis,
  startServe,
  until,
} from "../../lab/index.ts";
import { withEnv } from "../../security/environment.ts";
import * as topology from "../../security/redis.ts";

const describe = await describeWith("nomad", "redis-server", "openssl");

const TOPOLOGIES = {
  "an ACL user": topology.withAclUser,
  "client certificates": topology.withClientCertificates,
  "a Unix socket": topology.onUnixSocket,
  Sentinel: topology.behindSentinel,
  Cluster: topology.inCluster,
};

test("the documented ACL user may run every command in the scripts", () => {
  const directory = new URL("../../../src/feed/redis/", import.meta.url);
  const scripts = readdirSync(directory).filter((name) => name.endsWith(".lua"));
  const lua = scripts.map((name) => readFileSync(new URL(name, directory), "utf8")).join("");
  const commands = [...lua.matchAll(/redis\.p?call\("(\w+)"/g)].map(([, name]) => `+${name.toLowerCase()}`);
  expect(commands).toContain("+publish");
  expect(commands.filter((command) => !topology.documentedUser().split(" ").includes(command))).toEqual([]);
});

describe("Redis as people run it", () => {
  let lab, nomad;
  const envs = {};
  beforeAll(async () => {
    lab = await openLab();
    const starting = Object.entries(TOPOLOGIES).map(async ([name, start]) => {
      envs[name] = await start(lab);
    });
    [nomad] = await Promise.all([startNomad(lab), ...starting]);
    await startNode(nomad);
  });
  afterAll(() => lab?.close());

  test.each(Object.keys(TOPOLOGIES))("%s: two replicas give one history, across a takeover", async (name) => {
    const start = () => startServe(lab, { env: { ...nomad.env, ...envs[name] }, args: ["--log-level", "debug"] });
    const replicas = await Promise.all([start(), start()]);
    const [writer, standby] = (await replicas[0].metric("allocwatch_writer")) ? replicas : replicas.toReversed();
    const { index } = await writer.api.get("/v1/allocations");
    const shop = job(lab.uniqueName("shop"));
    const [{ ID }] = await nomad.run(shop);
    await eventually(async () => {
      const [first, second] = await Promise.all(replicas.map(({ api }) => api.get(`/v1/allocation/${ID}`)));
      expect(first).toMatchObject({ stale: false, allocation: { state: "running" } });
      expect(second).toEqual(first);
    });
    expect(await standby.metric("allocwatch_writer")).toBe(0);
    const before = await writer.api.get(`/v1/events?index=${index}`);

    expect(await writer.process.stop()).toBe(0);
    await nomad.purge(shop);
    await until(async () => (await standby.api.get("/v1/allocations")).allocations.length === 0);
    const { batches } = await standby.api.get(`/v1/events?index=${index}`);
    expect(batches.slice(0, before.batches.length)).toEqual(before.batches);
    expect(batches.at(-1).events).toMatchObject([{ type: "removed", id: ID }]);

    expect(await standby.process.stop()).toBe(0);
    for (const { process } of replicas) expect(process.log).not.toMatch(/pass\/word|NOPERM|^[^{\n]/m);
  });

  /** Connects with a topology's variables, one of them changed, and waits for the failure to say this. */
  async function expectFailure(env, message) {
    const flags = {
      redisPrefix: "allocwatch",
      redisCaCert: env.ALLOCWATCH_REDIS_CA_CERT,
      redisClientCert: env.ALLOCWATCH_REDIS_CLIENT_CERT,
      redisClientKey: env.ALLOCWATCH_REDIS_CLIENT_KEY,
    };
    const connection = new RedisConnection(withEnv(env, () => redisTarget(flags)));
    lab.onClose(() => connection.close());
    await eventually(() => expect(connection.use((redis) => redis.get("{allocwatch}:none"))).rejects.toThrow(message));
    connection.close();
  }
  const edited = (name, from, to) => ({ ...envs[name], REDIS_URL: envs[name].REDIS_URL.replace(from, to) });

  test.each(Object.keys(TOPOLOGIES))("%s: a wrong password is named as such", (name) =>
    expectFailure(edited(name, topology.PASSWORD, "wrong"), /WRONGPASS.*check the user and password in REDIS_URL/),
  );

  test("so is a missing one, and a wrong one for Sentinel itself", async () => {
    await expectFailure(edited("a Unix socket", `:${topology.PASSWORD}@`, ""), /NOAUTH.*password in REDIS_URL/);
    await expectFailure(edited("Sentinel", topology.SENTINEL_PASSWORD, "wrong"), /sentinels.*WRONGPASS/);
  });

  test("a primary that Sentinel does not know is named as such", () =>
    expectFailure(edited("Sentinel", "/main", "/other"), /No such master/));

  test("so is a cluster that is taken for one server", () =>
    expectFailure(edited("Cluster", "+cluster", ""), "begin REDIS_URL with redis+cluster://"));

  test("a database that does not exist is not replaced with database 0", () =>
    expectFailure(edited("an ACL user", /2$/, "99"), "DB index is out of range"));

  test("a missing certificate is named as such", async () => {
    const env = envs["client certificates"];
    await expectFailure({ ...env, ALLOCWATCH_REDIS_CA_CERT: undefined }, "set --redis-ca-cert");
    const anonymous = { REDIS_URL: env.REDIS_URL, ALLOCWATCH_REDIS_CA_CERT: env.ALLOCWATCH_REDIS_CA_CERT };
    await expectFailure(anonymous, "set --redis-client-cert");
  });

  test("with a wrong password the service says so, and is not ready", async () => {
    const env = { ...nomad.env, ...edited("an ACL user", topology.PASSWORD, "mistyped") };
    const { api, process } = await startServe(lab, { env, ready: "/healthz" });
    await process.until(() => /waiting for Redis.*WRONGPASS/.test(process.log));
    await eventually(() => expect(api.get("/v1/allocations")).rejects.toThrow(/503.*WRONGPASS/));
    expect(await process.stop()).toBe(0);
    expect(process.log).not.toContain("mistyped");
  });

  test.each([
    [{ format: "1", region: "mars" }, /has the region mars: .*--redis-prefix/],
    [{ format: "2", region: "global" }, /format 2.*upgrade allocwatch/],
  ])("a feed with %j is refused and left untouched", async (fields, message) => {
    const redis = await startRedis(lab);
    const admin = redis.connect();
    await admin.hset("{allocwatch}:meta", { ...fields, index: "1", count: "0", stale: "false" });
    const writes = async () => /rdb_changes_since_last_save:(\d+)/.exec(await admin.info("persistence"))[1];
    const before = await writes();

    const { process } = await startServe(lab, { env: { ...nomad.env, ...redis.env }, ready: false });
    await until(() => !process.running, "it to refuse");
    expect(await process.exited).toBe(2);
    expect(process.log.trim().split("\n").at(-1)).toMatch(message);
    expect(await writes()).toBe(before);
  });
});
