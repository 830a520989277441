import { readFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { watch } from "../../src/client/index.ts";
import { build } from "../lab/build.ts";
import {
  describeWith,
  eventually,
  openLab,
  program,
  REPO,
  startNode,
  startNomad,
  startRedis,
  startServe,
  until,
} from "../lab/index.ts";
import { consume, gone, jobAt, published } from "./rig.ts";

const describe = await describeWith("mock_driver", "redis-server", "curl", "jq", "python3");
const token = "s3cret";

describe("a consumer", () => {
  let lab, nomad, redis, serve;
  const start = (env = {}) => startServe(lab, { env: { ...nomad.env, ALLOCWATCH_TOKEN: token, ...env } });
  const run = async (id, ip, through = serve) => {
    const [{ ID }] = await nomad.run(jobAt(id, ip));
    if (through) await published(through, ID, ip);
    return ID;
  };
  const grants = (seen, ...ips) => eventually(() => expect([...seen.granted].sort()).toEqual(ips));

  beforeAll(async () => {
    lab = await openLab();
    [nomad, redis] = await Promise.all([startNomad(lab), startRedis(lab)]);
    [serve] = await Promise.all([start(redis.env), startNode(nomad)]);
  });
  afterAll(() => lab?.close());

  test("gets the same snapshot and changes over HTTP and from Redis, and a conflict takes a grant back", async () => {
    await run("same-a", "10.1.0.1");
    const select = { job: "same-*" };
    const both = [consume({ address: serve.url, token, select }), consume({ redis: redis.url, select })];
    for (const seen of both) await grants(seen, "10.1.0.1");

    await Promise.all([run("same-b", "10.1.0.2"), run("rival", "10.1.0.1")]);
    for (const seen of both) await grants(seen, "10.1.0.2");
    await Promise.all([nomad.purge({ ID: "rival" }), nomad.purge({ ID: "same-b" })]);
    for (const seen of both) await grants(seen, "10.1.0.1");

    const { allocations } = await serve.api.get("/v1/allocations?job=same-*");
    for (const seen of both) {
      await eventually(() => expect([...seen.allocations.values()]).toEqual(allocations));
      expect(seen.updates[0].events.map(({ type }) => type)).toEqual(["added"]);
    }
    expect(both[0].updates.flatMap(({ events }) => events)).toEqual(both[1].updates.flatMap(({ events }) => events));
  });

  test("catches up from the log, even on what came and went while its replica was away", async () => {
    const [standby] = await Promise.all([start(redis.env), run("log-a", "10.2.0.1")]);
    const seen = consume({ address: standby.url, token, select: { job: "log-*" } });
    await grants(seen, "10.2.0.1");
    await standby.process.kill();
    await until(() => seen.stale);

    const id = await run("log-b", "10.2.0.2");
    await nomad.purge({ ID: "log-b" });
    await gone(serve, id);
    await standby.process.start();
    await until(() => !seen.stale);
    expect(seen.revoked).toEqual(["10.2.0.2"]);
    await grants(seen, "10.2.0.1");

    // With a list of replicas, a dead one costs nothing.
    await standby.process.kill();
    await grants(consume({ address: [standby.url, serve.url], token, select: { job: "log-*" } }), "10.2.0.1");
  });

  test("turns a 410 into just the events that it missed, and so do the manual's examples", async () => {
    const [memory, main] = await Promise.all([start(), build(lab), run("shop", "10.3.0.1"), run("stay", "10.3.0.9")]);
    const seen = consume({ address: memory.url, token, select: { job: ["shop", "stay"] } });
    const page = readFileSync(join(REPO, "docs/consuming.md"), "utf8");
    const example = (language) => new RegExp(`\`\`\`${language}\n(.*?)\`\`\``, "s").exec(page)[1];
    // Inside the built package, its own name resolves as it does for those who install it.
    const script = lab.host.write("../build/example.js", example("js"));
    expect(main.startsWith(join(script, ".."))).toBe(true);
    const examples = await Promise.all(
      [
        [process.execPath, script],
        ["sh", "-c", example("sh")],
        [await program("python3"), "-c", example("python")],
      ].map((argv) => lab.host.start(argv, { env: { ...memory.env, ALLOCWATCH_TOKEN: token } })),
    );
    onTestFinished(() => Promise.all([...examples, memory.process].map((each) => each.stop())));
    const allPrint = (end) => Promise.all(examples.map((each) => each.until(() => end.test(each.stdout))));
    await Promise.all([allPrint(/"10.3.0.1"]+\n$/), grants(seen, "10.3.0.1", "10.3.0.9")]);

    await memory.process.kill();
    await until(() => seen.stale);
    expect(seen.allocations.size).toBe(2);
    await run("shop", "10.3.0.2");
    await memory.process.start();
    await Promise.all([allPrint(/^[^,]*("[^"]*", )?"10.3.0.2"]+\n$/m), grants(seen, "10.3.0.2", "10.3.0.9")]);
    expect(seen.revoked).toEqual(["10.3.0.1"]);
    for (const each of examples) expect(each.stdout).not.toContain("[]");

    await nomad.purge({ ID: "shop" });
    await allPrint(/\[]\n$/);
  });

  test("keeps its records while Redis is away, and when it comes back empty", async () => {
    await run("wipe-a", "10.4.0.1");
    const select = { job: "wipe-*" };
    const both = [consume({ address: serve.url, token, select }), consume({ redis: redis.url, select })];
    for (const seen of both) await grants(seen, "10.4.0.1");
    await redis.process.kill();
    await until(() => both.every(({ stale }) => stale));
    expect(both[1].errors[0]).toContain("Redis");

    await run("wipe-b", "10.4.0.2", null);
    await redis.process.start();
    for (const seen of both) {
      await grants(seen, "10.4.0.1", "10.4.0.2");
      await until(() => !seen.stale);
      expect(seen.revoked).toEqual([]);
    }
  });

  test("is refused at once with a wrong token", async () => {
    await expect(watch({ address: serve.url, token: "wrong" }).next()).rejects.toThrow("the token was refused");
  });
});
