import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { redisTarget } from "../../../src/cli/redis-flags.ts";
import { RedisConnection } from "../../../src/feed/redis/connection.ts";
import { describeWith, eventually, openLab } from "../../lab/index.ts";
import { withEnv } from "../../security/environment.ts";
import { behindSentinel, inCluster } from "../../security/redis.ts";

const describe = await describeWith("redis-server", "openssl");

describe("Redis nodes that announce IPs, with a certificate for a name", () => {
  let lab;
  beforeAll(async () => {
    lab = await openLab();
  });
  afterAll(() => lab?.close());

  test.each([
    ["Sentinel", behindSentinel],
    ["Cluster", inCluster],
  ])("%s: the error is the certificate's, and the server name mends it", async (_, start) => {
    const env = await start(lab, ["DNS:localhost"]);
    // The first node is reached by its name, so the failure comes only with the node that it leads to.
    const REDIS_URL = env.REDIS_URL.replaceAll("127.0.0.1", "localhost");
    function connect(redisTlsServerName) {
      const flags = {
        redisPrefix: "allocwatch",
        redisCaCert: env.ALLOCWATCH_REDIS_CA_CERT,
        redisClientCert: env.ALLOCWATCH_REDIS_CLIENT_CERT,
        redisClientKey: env.ALLOCWATCH_REDIS_CLIENT_KEY,
        redisTlsServerName,
      };
      const connection = new RedisConnection(withEnv({ REDIS_URL }, () => redisTarget(flags)));
      onTestFinished(() => connection.close());
      return () => connection.use((redis) => redis.exists("{allocwatch}:meta"));
    }

    const [unnamed, named] = [connect(undefined), connect("localhost")];
    await eventually(async () => expect(await named()).toBe(0));
    await eventually(() => expect(unnamed()).rejects.toThrow(/altnames.*give --redis-tls-server-name/));
  });
});
