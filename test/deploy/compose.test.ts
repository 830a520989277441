import { mkdirSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { Redis } from "ioredis";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { parse } from "yaml";
import { watch } from "../../src/client/index.ts";
import { ALLOCWATCH, Api, describeWith, openLab, program, REPO, startNomad, until } from "../lab/index.ts";
import { SEARCH_PATH } from "../lab/programs.ts";

// No image can be pulled here. So each container's command runs on the host, with a directory in place of the volume.

const describe = await describeWith("nomad", "redis-server");
const { services } = parse(readFileSync(join(REPO, "docker-compose.yml"), "utf8"), { merge: true });

describe("the commands in docker-compose.yml", () => {
  let lab, volume, port, redis, serve, api;
  const asWritten = (text) => text.replaceAll("$$", "$").replaceAll("/data", volume);

  async function startRedis(REDIS_PASSWORD) {
    const { command, healthcheck } = services.redis;
    const PATH = `${dirname(await program("redis-server"))}:${SEARCH_PATH}`;
    return lab.host.start(command.map(asWritten), {
      env: { PATH, REDIS_PORT: String(port), REDIS_PASSWORD },
      ready: () => lab.host.run(["sh", "-c", asWritten(healthcheck.test)], { PATH }).then(() => true),
    });
  }
  function connect(options = {}) {
    const client = new Redis({ host: "127.0.0.1", port, retryStrategy: null, ...options }).on("error", () => {});
    onTestFinished(() => client.disconnect());
    return client;
  }

  beforeAll(async () => {
    lab = await openLab();
    volume = join(lab.directory, "volume");
    mkdirSync(volume);
    port = await lab.freePort();
    let nomad;
    [nomad, redis] = await Promise.all([startNomad(lab), startRedis("")]);
    const bin = dirname(lab.host.write("bin/allocwatch", `#!/bin/sh\nexec ${ALLOCWATCH.join(" ")} "$@"\n`, 0o755));
    const listen = `127.0.0.1:${await lab.freePort()}`;
    api = new Api(lab, `http://${listen}`);
    const { entrypoint, command } = services.allocwatch;
    serve = await lab.host.start([...entrypoint, ...command].map(asWritten), {
      env: { ...nomad.env, PATH: `${bin}:${SEARCH_PATH}`, ALLOCWATCH_LISTEN: listen },
      ready: async () => (await api.get("/v1/history")).since,
    });
  });
  afterAll(() => lab?.close());

  test("let anyone on the host follow the feed, and nobody write to it", async () => {
    for await (const { index } of watch({ redis: `redis://127.0.0.1:${port}` })) {
      expect(index).toBe((await api.get("/v1/allocations")).index);
      break;
    }
    const client = connect();
    for (const [command, ...args] of [
      ["publish", "allocwatch:events", "{}"],
      ["hset", "{allocwatch}:allocations", "a", "{}"],
      ["del", "{allocwatch}:history"],
      ["eval", "return 1", "0"],
      ["config", "set", "appendonly", "no"],
      ["acl", "setuser", "default", "+@all"],
    ]) {
      await expect(client.call(command, ...args)).rejects.toThrow("NOPERM");
    }
    await expect(client.auth("allocwatch", "")).rejects.toThrow("WRONGPASS");
  });

  test("keep the history through a restart of both, after which REDIS_PASSWORD guards the readers", async () => {
    const { since } = await api.get("/v1/history");
    await serve.stop();
    await redis.kill();
    const password = `a "password" with $igns`;
    await startRedis(password);
    await serve.start();
    await until(async () => !(await api.get("/v1/status")).stale);
    expect((await api.get("/v1/history")).since).toBe(since);
    await expect(connect({ enableReadyCheck: false }).hlen("{allocwatch}:meta")).rejects.toThrow("NOAUTH");
    expect(await connect({ password }).hget("{allocwatch}:meta", "region")).toBe("global");
  });
});
