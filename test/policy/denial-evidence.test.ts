import { afterEach, beforeEach, describe, expect, test, vi } from "vitest";
import { describeParty } from "../../src/policy/answers.ts";
import { describeCause } from "../../src/policy/denials.ts";
import { servedPolicies } from "./rig.ts";
import { cluster, DB_POLICY, policy, workload } from "./samples.ts";

const DB = policy("db", DB_POLICY);
const AUDIT = policy("db", "select: { job: db }\ningress: []\negress: []\nmode: audit");
const RECORDS = [
  workload("db-1", 1, ["10.0.0.1"], { ports: { sql: [5432, 25432] } }),
  workload("api-1", 2, ["10.0.0.2"]),
];
const DAY_MS = 86_400_000;

beforeEach(() => void vi.useFakeTimers({ toFake: ["Date"] }));
afterEach(() => void vi.useRealTimers());
const now = (offsetMs = 0) => new Date(Date.now() + offsetMs).toISOString();

function denial(peer, fields = {}) {
  const flow = { subject: { allocation: "db-1" }, direction: "ingress", mode: "enforce", protocol: "tcp", port: 5432 };
  return { ...flow, peer, packets: 1, lastSeen: now(), ...fields };
}

async function started(policies = [DB], options = {}) {
  const rig = await servedPolicies(RECORDS, policies, options);
  const list = async (query = "", headers = {}) => (await rig.get(`/v1/policies/denials${query}`, headers)).body;
  return {
    ...rig,
    list,
    /** Lets the service take in what has been published, and then moves its clock. */
    async later(ms) {
      await rig.settle();
      vi.setSystemTime(Date.now() + ms);
    },
    deny: (...denials) => rig.enforce(1, { denials }),
    senders: async (...args) =>
      (await list(...args)).denials.map((each) => `${describeParty(each.from)} ${each.packets}`),
    draft: async (job = "db", headers = {}) => (await rig.get(`/v1/policies/suggestion?job=${job}`, headers)).body.text,
    packets: async () => (await rig.registry.getSingleMetric("allocwatch_policy_denied_packets_total").get()).values,
  };
}

describe("a denial names who held the address when the packet came", () => {
  async function handedOver(ip) {
    const rig = await started();
    rig.publish(workload("guilty-1", 1, [ip]));
    await rig.later(5_000);
    const dropped = denial(ip, { packets: 3 });
    await rig.later(100);
    rig.publish("guilty-1", workload("innocent-1", 1, [ip]));
    await rig.later(5_000);
    return { rig, dropped };
  }

  test.each(["172.26.64.5", "10.0.0.5"])("also if %s has another holder by the time of the report", async (ip) => {
    const { rig, dropped } = await handedOver(ip);
    await rig.deny(dropped);
    expect(await rig.senders()).toEqual([`default/guilty.web[0] (${ip}) 3`]);
    await rig.deny(denial(ip, { packets: 5, before: 3, since: now(-2_000) }));
    expect(await rig.senders()).toEqual([`default/innocent.web[0] (${ip}) 2`, `default/guilty.web[0] (${ip}) 3`]);
  });

  test("and says so where one count may be of two holders, of which a team sees only its own", async () => {
    const { rig } = await handedOver("10.0.0.5");
    await rig.deny(denial("10.0.0.5", { packets: 5, before: 0, since: now(-9_000) }));
    expect((await rig.senders()).sort()).toEqual([
      "default/innocent.web[0] (10.0.0.5) 1",
      "perhaps default/guilty.web[0] or default/innocent.web[0] (10.0.0.5) 4",
    ]);
    rig.publish("innocent-1", workload("secret-1", 1, ["10.0.0.5"], { namespace: "ops" }));
    await rig.later(100);
    await rig.deny(denial("10.0.0.5", { port: 1 }));
    expect(JSON.stringify(await rig.list("", { "x-team": "default" }))).not.toContain("secret");
  });

  test("whatever the node's clock says", async () => {
    const { rig, dropped } = await handedOver("10.0.0.5");
    const lastSeen = new Date(Date.parse(dropped.lastSeen) + DAY_MS).toISOString();
    const batch = { id: "a", sentAt: now(DAY_MS), allocations: [] };
    await rig.enforce(1, { denials: [{ ...dropped, lastSeen }], batch });
    expect((await rig.list()).denials).toMatchObject([
      { from: { allocation: { job: "guilty" } }, lastSeen: dropped.lastSeen },
    ]);
  });

  test("also behind a mapped port whose allocation has ended", async () => {
    const rig = await started();
    const guarded = denial("10.0.0.2", { subject: { ip: "192.0.2.1" }, port: 25432 });
    await rig.later(100);
    rig.publish("db-1", workload("heir-1", 1, ["10.0.0.9"], { ports: { http: [80, 25432] } }));
    await rig.later(3_000);
    await rig.enforce(2, { denials: [guarded] });
    expect((await rig.list()).denials).toMatchObject([{ to: { allocation: { job: "db" } }, port: 5432, label: "sql" }]);
  });

  test("by the agent's word, if the job came and went while the service was away", async () => {
    const rig = await started();
    const allocations = [{ id: "x", namespace: "default", job: "short", parentJob: null, group: "g" }];
    const past = { lastSeen: now(-60_000), indexes: [1, 1] };
    const denials = [
      denial("172.26.64.5", { ...past, holders: { last: ["x"], all: ["x"] } }),
      denial("10.0.0.2", past),
    ];
    await rig.enforce(1, { denials, batch: { id: "a", sentAt: now(), allocations } });
    expect(await rig.senders()).toEqual(["default/short.g (172.26.64.5) 1", "perhaps default/api.web[0] (10.0.0.2) 1"]);
    expect((await rig.list()).denials.map(describeCause)[0]).toBe("the policies of that time are not known");
  });
});

describe("a denial names what dropped it then", () => {
  const BAR = "tier: admin\nselect: { namespace: default }\ningress:\n  - { action: deny, from: [{ job: short }] }";

  test.each([
    [[DB], "no rule of default/db allowed it"],
    [[DB, cluster("bar", BAR)], "the admin rule on line 4 of allocwatch/bar denied it"],
  ])("after both ends and the policy have gone, also to `explain`", async (policies, reason) => {
    const rig = await started(policies);
    rig.publish(workload("short-1", 1, ["172.26.64.5"]));
    await rig.later(2_000);
    const dropped = denial("172.26.64.5", { indexes: [rig.feed.index, rig.feed.index] });
    rig.setPolicies(policy("other", "select: {}\ningress: []"));
    rig.publish("short-1", "db-1");
    await rig.later(4_000);
    await rig.deny(dropped);
    expect((await rig.list("?job=short")).denials.map(describeCause)).toEqual([reason]);
    const why = (query, headers) => rig.get(`/v1/policies/explain?${query}`, headers);
    expect((await why("from=short&to=db&port=sql")).body).toMatchObject({
      allowed: false,
      verdicts: [{ ingress: { reason }, notes: [expect.stringContaining(dropped.lastSeen)] }],
    });
    expect((await why("from=short&to=db&port=80")).status).toBe(404);
    expect((await why("from=short&to=db&port=sql", { "x-team": "ops" })).status).toBe(404);
  });

  test("and blames no policy for a packet that it allowed", async () => {
    const rig = await started();
    await rig.deny(denial("10.0.0.2"));
    expect((await rig.list()).denials).toMatchObject([{ cause: "allowed", policies: ["default/db"] }]);
  });
});

test("each packet is counted once, and each kind is logged once, across retries and restarts of the agent", async () => {
  const rig = await started();
  rig.publish(workload("web-1", 2, ["10.0.0.3"]), workload("web-2", 2, ["10.0.0.4"]));
  await rig.later(5_000);
  const first = denial("10.0.0.3", { packets: 4, before: 0, since: now(-2_000) });
  const report = { denials: [first], batch: { id: "a", sentAt: now(), allocations: [] } };
  for (const _ of [1, 2]) await rig.enforce(1, report);
  await rig.later(60_000);
  await rig.deny({ ...first, before: undefined, since: undefined }, denial("10.0.0.4"));
  await rig.later(60_000);
  // Its table has been made anew.
  await rig.deny(denial("10.0.0.3", { packets: 2 }));
  const labels = { namespace: "default", job: "db", direction: "ingress", mode: "enforce" };
  expect(await rig.packets()).toEqual([{ labels, value: 7 }]);
  expect(rig.logged).toMatchObject([
    { msg: "a new kind of denial", from: "default/web.web[0] (10.0.0.3)", reason: "no rule of default/db allowed it" },
  ]);
});

test("what an audit has seen is drafted eight days and a restart later, when neither job runs", async () => {
  const rig = await started([AUDIT]);
  await rig.deny(denial("10.0.0.2", { mode: "audit" }));
  await rig.later(8 * DAY_MS - 1_000);
  const next = await started([AUDIT], { dataDir: rig.directory });
  next.publish("db-1", "api-1");
  expect(await next.draft()).toContain("- from: [{ job: api }] # packets seen: 1\n    ports: [sql]");
  await next.later(2_000);
  expect(await next.senders()).toEqual([]);
});

test("what release 0.2 stored is still listed", async () => {
  const rig = await started();
  await rig.deny(denial("10.0.0.2"));
  const [{ id, cause, policies, ...released }] = (await rig.list()).denials;
  await rig.store.put("n1", [{ ...released, key: "k" }]);
  expect(await rig.senders()).toEqual(["default/api.web[0] (10.0.0.2) 1"]);
});

describe("other denials stay", () => {
  const many = (length, fields) => Array.from({ length }, (_, n) => denial(...fields(n)));
  const stranger = (n) => `198.51.${n >> 8}.${n & 255}`;

  test("through a slow scan by a peer that had one, and through a scan from many addresses", async () => {
    const rig = await started();
    await rig.deny(denial("203.0.113.9"));
    for (const round of [0, 1, 2]) {
      await rig.later(5_000);
      await rig.deny(...many(20, (n) => ["203.0.113.9", { port: 20 * round + n + 1 }]));
    }
    const sweep = many(2_000, (n) => [stranger(n)]);
    // The second is from an agent that has just started.
    for (const _ of [1, 2]) await rig.deny(...sweep);
    const { denials, cut } = await rig.list();
    expect([denials.length, cut]).toEqual([23, []]);
    expect(denials.filter(({ port }) => port === null || port === 5432)).toMatchObject([
      { ports: 40, packets: 40, cause: "no-rule" },
      { from: { addresses: 2_000 }, packets: 2_000 },
      { from: { ip: "203.0.113.9" }, port: 5432 },
    ]);
    await rig.later(DAY_MS);
    await rig.deny(denial("203.0.113.9", { port: 9_000 }));
    expect((await rig.list("?limit=1")).denials).toMatchObject([{ port: 9_000 }]);
  });

  test("when there are more than a node keeps, and the list and the draft then say that they are cut", async () => {
    const rig = await started([AUDIT]);
    const audit = { mode: "audit" };
    await rig.deny(denial("10.0.0.2", audit), denial("203.0.113.9", audit));
    await rig.later(DAY_MS);
    await rig.deny(...many(2_000, (n) => [stranger(n), { ...audit, port: n + 1 }]));
    const { denials, cut } = await rig.list("?limit=10000");
    expect(denials.filter(({ port }) => port === 5432)).toHaveLength(2);
    expect([denials.length, cut]).toMatchObject([2_000, [{ namespace: "default", job: "db" }]]);
    expect((await rig.list("", { "x-team": "ops" })).cut).toEqual([]);
    expect(await rig.draft()).toContain("# Some traffic is missing");
  });

  test("of a weekly job, beside one that has run thousands of times since", async () => {
    const rig = await started();
    await rig.deny(denial("10.0.0.2", { port: 1 }));
    await rig.later(DAY_MS);
    const allocations = Array.from({ length: 2_000 }, (_, n) => {
      return { id: `run-${n}`, namespace: "default", job: `cron/${n}`, parentJob: "cron", group: "g" };
    });
    const denials = allocations.map(({ id }) =>
      denial("172.26.64.5", { before: 0, holders: { last: [id], all: [id] } }),
    );
    await rig.enforce(1, { denials, batch: { id: "a", sentAt: now(), allocations } });
    expect(await rig.senders("?job=api")).toHaveLength(1);
  });
});

describe("a draft", () => {
  const peersOf = (text) => policy("db", text).ingress.flatMap(({ selectors, ranges }) => [...selectors, ...ranges]);

  test("never has a node-scoped address as a cidr, nor a name that matches other jobs", async () => {
    const rig = await started([AUDIT]);
    rig.publish(workload("secret-1", 1, ["172.26.64.2"], { namespace: "ops" }), workload("*-1", 2, ["10.0.0.7"]));
    const audit = { mode: "audit" };
    const unnamed = [denial("172.26.64.5", audit), denial("172.17.0.9", { ...audit, nodeScoped: true })];
    await rig.deny(...unnamed, denial("172.26.64.2", audit), denial("10.0.0.7", audit));
    const text = await rig.draft("db", { "x-team": "default" });
    expect([peersOf(text), text.match(/# Left out/g).length]).toEqual([[], 4]);
  });

  test("admits only the group that was seen", async () => {
    const rig = await started([AUDIT]);
    rig.publish(workload("api-2", 2, ["10.0.0.3"], { group: "cron" }));
    await rig.deny(denial("10.0.0.2", { mode: "audit" }));
    expect(peersOf(await rig.draft())).toMatchObject([{ job: ["api"], group: ["web"] }]);
  });

  test("repeats no rule of an audit that a default deny overrules, nor one of another group", async () => {
    const closed = cluster(
      "closed",
      "tier: baseline\nselect: { namespace: default }\ningress: [{ action: deny, from: [any] }]",
    );
    expect(peersOf(await (await started([closed, { ...DB, mode: "audit" }])).draft())).toEqual([]);
    const rig = await started([closed, policy("db", DB_POLICY.replace("job: db", "job: db, group: web"))]);
    rig.publish(workload("db-2", 1, ["10.0.0.8"], { group: "admin" }));
    expect(peersOf(await rig.draft())).toEqual([]);
  });
});
