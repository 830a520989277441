import { connect } from "node:net";
import { expect, onTestFinished, test } from "vitest";
import { describeWith, record, until } from "../../lab/index.ts";
import { replica, sharedRedis } from "../rig.ts";

const describe = await describeWith("redis-server");

describe("a mass change", () => {
  const redis = sharedRedis();

  test("reaches a subscriber in full, though another takes nothing", async () => {
    const writer = replica(redis.feed());
    const sources = await writer.write({});
    const stuck = connect(redis.server.port, redis.server.host).pause();
    onTestFinished(() => void stuck.destroy());
    stuck.write(`SUBSCRIBE ${writer.keys.channel}\r\n`);
    const { events } = await record(redis.server.connect(), writer.keys.channel);
    await until(async () => (await redis.admin.pubsub("NUMSUB", writer.keys.channel))[1] === 2);

    const ids = Array.from({ length: 8_000 }, (_, n) => n);
    await sources.set(Object.fromEntries(ids.map((n) => [`id-${n}`, [`10.1.${n >> 8}.${n % 256}`]])));
    await until(() => events().length >= ids.length);
    expect(new Set(events().map(({ id }) => id)).size).toBe(ids.length);
  });
});
