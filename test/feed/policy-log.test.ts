import { describe, expect, test } from "vitest";
import { Grant } from "../../src/api/access/grant.ts";
import { Rights } from "../../src/api/access/rights.ts";
import { served } from "../api/served.ts";
import { describeWith, eventually, until } from "../lab/index.ts";
import { replica, sharedRedis, temporaryDirectory } from "./rig.ts";

const withRedis = await describeWith("redis-server");

function row(key, modifyIndex, text, fields = {}) {
  const [namespace, name] = key.split("/");
  const written = { text, time: "2026-01-01T00:00:00.000Z", author: "ada", owner: null };
  return [key, { namespace, name, createIndex: 1, modifyIndex, policy: null, mistakes: [], written, ...fields }];
}

/** A writer whose table of policies the test sets, and the route that reads its log. */
async function writing(options) {
  const writer = replica(options);
  await writer.store.opened(new AbortController().signal);
  const { ledger } = await writer.write({});
  const admit = async ({ "x-team": team }) =>
    new Grant(team ? new Rights({ namespaces: [team], own: null, equalsService: false }) : Rights.ALL);
  const { get } = await served([], { history: writer.store.history, policies: {}, callers: { admit } });
  const page = async (query = "", headers = {}) => (await get(`/v1/policies/log${query}`, headers)).body;
  const lines = async (...args) =>
    (await page(...args)).versions.map(({ namespace, name, action, text }) => `${namespace}/${name} ${action} ${text}`);
  return {
    page,
    lines,
    ledger,
    shows: (...expected) => eventually(async () => expect(await lines()).toEqual(expected)),
    /** Resolves once the feed has them. */
    async set(...rows) {
      const before = writer.feed.index;
      ledger.setTable("policies", new Map(rows));
      await until(() => writer.feed.index > before);
    },
    async end() {
      await writer.stop();
      await writer.store.close();
    },
  };
}

function logTests(place) {
  test("has each version and each deletion, the latest first, a page at a time, and a team sees its own", async () => {
    const log = await writing(place());
    const odd = 'ü "x"\n\u2028\ud800';
    await log.set(row("shop/db", 1, "one"));
    await log.set(row("shop/db", 2, odd), row("ops/db", 1, "theirs"));
    await log.set(row("ops/db", 1, "theirs"));
    await log.shows("shop/db deleted null", "ops/db created theirs", `shop/db changed ${odd}`, "shop/db created one");

    const first = await log.page("?limit=3");
    expect(first.versions.map(({ author }) => author)).toEqual([null, "ada", "ada"]);
    expect(await log.page(`?before=${first.next}`)).toMatchObject({ versions: [{ text: "one" }], next: null });
    expect(await log.lines("", { "x-team": "ops" })).toEqual(["ops/db created theirs"]);
    expect((await log.page("?namespace=shop", { "x-team": "ops" })).error.code).toBe("forbidden");
  });

  test("goes on after a restart: it repeats nothing, and takes no unreadable namespace for a deletion", async () => {
    const options = place();
    const first = await writing(options);
    await first.set(row("shop/db", 1, "one"), row("ops/db", 1, "theirs"));
    await first.shows("ops/db created theirs", "shop/db created one");
    await first.end();

    const second = await writing(options);
    second.ledger.setTable("policy-problems", new Map([["ops", {}]]));
    // The rows of the last release have no text.
    await second.set(
      row("shop/db", 1, "one"),
      row("shop/old", 1, "", { written: undefined }),
      row("shop/new", 1, "two"),
    );
    const kept = ["shop/new created two", "ops/db created theirs", "shop/db created one"];
    // Redis has kept the table too, so there the policy was seen to go.
    if (!options.url) await second.shows(...kept);
    second.ledger.setTable("policy-problems", new Map());
    await second.shows("ops/db deleted null", ...kept);
  });

  test("forgets a version as long after it was replaced as the history is kept, and never the current one", async () => {
    const log = await writing(place({ history: { ms: 1 } }));
    await log.set(row("shop/db", 1, "one"), row("shop/gone", 1, "gone"), row("shop/same", 1, "same"));
    await log.set(row("shop/db", 2, "two"), row("shop/same", 1, "same"));
    await log.shows("shop/db changed two", "shop/same created same");
  });

  test("lets a namespace that fills its log push out only its own, and says so", async () => {
    const log = await writing(place());
    await log.set(row("shop/db", 1, "one"));
    const flood = Array.from({ length: 150 }, (_, n) => row(`ops/p${n}`, 1, "x".repeat(60_000)));
    await log.set(row("shop/db", 2, "two"), ...flood);
    await log.set(row("shop/db", 2, "two"));
    await eventually(async () => expect(await log.lines("?name=p0")).toEqual([]));
    expect((await log.page("?namespace=ops")).cutAt).not.toBeNull();
    expect(await log.lines("?namespace=shop")).toEqual(["shop/db changed two", "shop/db created one"]);
    expect((await log.page("?namespace=shop")).cutAt).toBeNull();
  });
}

describe("the log of policies, on disk", () => logTests((options) => ({ dataDir: temporaryDirectory(), ...options })));

withRedis("the log of policies, in Redis", () => logTests(sharedRedis().feed));
