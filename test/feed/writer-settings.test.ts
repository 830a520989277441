import { expect, test } from "vitest";
import { whileChanging } from "../../src/feed/writer-settings.ts";
import { consume } from "../client/rig.ts";
import { describeWith, eventually, until } from "../lab/index.ts";
import { evidence } from "../model/samples.ts";
import { replica, sharedRedis } from "./rig.ts";

const describe = await describeWith("redis-server");

const running = (...metaKeys) => ({ metaKeys, policies: false });
const withMeta = (meta) => evidence({ id: "a", ips: ["10.0.0.1"] }, { network: "cni/frontend", tasks: [], meta });

test.each([
  [["role", "team"], ["role", "tier"], ["role"]],
  [["*"], ["role"], ["role"]],
  [["team_a", "role"], ["team_*"], ["team_a"]],
  [["team_*"], ["*"], ["team_*"]],
])("from the meta keys %j to %j, every record has %j", (last, next, both) => {
  expect(whileChanging(running(...last), running(...next))).toEqual(running(...both));
});

describe("what the writer runs with", () => {
  const redis = sharedRedis();

  /** A feed whose writer published `role`, and has stopped. */
  async function withRole() {
    const where = redis.feed();
    const first = replica(where);
    const { ledger } = await first.write({}, { settings: running("role") });
    ledger.set(withMeta({ role: "front" }));
    await until(() => first.feed.records.has("a"));
    await first.stop();
    return { where, keys: first.keys };
  }

  test("narrows before a record loses a key, and widens after all have the new one", async () => {
    const { where } = await withRole();
    const standby = replica(where).follow();
    await until(() => standby.feed.index !== null);
    await standby.stop();
    const heard = [];
    standby.feed.listenToTables(() => heard.push([standby.feed.writerSettings, standby.feed.held("a").meta]));

    const next = replica(where);
    const sources = await next.write(undefined, { settings: { metaKeys: ["team"], policies: true }, outdated: true });
    expect(next.feed.writerSettings).toEqual({ metaKeys: [], policies: true });
    sources.ledger.set(withMeta({ team: "blue" }));
    sources.report({ outdated: false });
    await until(() => next.feed.writerSettings.metaKeys.length > 0);

    // It reads all of this from the log, long after.
    standby.follow();
    await eventually(() =>
      expect(heard).toEqual([
        [{ metaKeys: [], policies: true }, { role: "front" }],
        [{ metaKeys: ["team"], policies: true }, { team: "blue" }],
      ]),
    );
  });

  test("costs no batch when the next writer runs with the same", async () => {
    const { where, keys } = await withRole();
    const index = Number(await redis.admin.hget(keys.meta, "index"));
    const next = replica(where);
    await next.write(undefined, { settings: running("role") });
    expect([next.feed.index, next.feed.writerSettings]).toEqual([index, running("role")]);
  });

  test("is unknown in a snapshot that lacks it, until a writer has committed it", async () => {
    const { where, keys } = await withRole();
    await redis.admin.multi().del(keys.tables).hdel(keys.meta, "writerSettings").exec();
    const next = replica(where).follow();
    await until(() => next.feed.index !== null);
    expect(next.feed.writerSettings).toBeNull();
    await next.write(undefined, { settings: running("role") });
    expect(next.feed.writerSettings).toEqual(running("role"));
  });

  test("keeps the library from revoking anything while its meta key is away", async () => {
    const { where } = await withRole();
    const library = consume({ redis: where.url, redisPrefix: where.prefix, select: { "meta.role": "front" } });
    await until(() => library.granted.size === 1);

    const without = replica(where);
    const first = await without.write(undefined, { outdated: true });
    first.ledger.set(withMeta({}));
    await until(() => without.feed.held("a").meta.role === undefined);
    await until(() => library.errors.some((error) => String(error).includes("--meta role")));
    expect(library.stale).toBe(true);
    await without.stop();

    const second = await replica(where).write(undefined, { settings: running("role"), outdated: true });
    second.ledger.set(withMeta({ role: "front" }));
    second.report({ outdated: false });
    await until(() => library.stale === false);
    expect([library.granted.size, library.revoked]).toEqual([1, []]);
  });
});
