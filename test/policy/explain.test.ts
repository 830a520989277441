import { expect, test } from "vitest";
import { explanationSchema } from "../../src/policy/answers.ts";
import { until } from "../lab/until.ts";
import { address } from "../model/samples.ts";
import { servedPolicies } from "./rig.ts";
import { DB_POLICY, policy, workload } from "./samples.ts";

const RECORDS = [
  workload("db-1", 1, ["10.0.0.1"], { ports: { sql: [5432, 25432] } }),
  workload("api-1", 2, ["172.26.64.2"]),
  workload("api-2", 2, ["172.26.64.4"]),
  workload("shop-1", 3, ["10.0.0.4"]),
  workload("report-1", 4, ["10.0.0.5"]),
  workload("legacy-1", 3, [], { addressStatus: "host" }),
  workload("prom-1", 3, ["10.0.0.6"], { namespace: "ops" }),
];
const POLICIES = [
  policy(
    "db",
    `select: { job: [db, legacy] }
ingress:
  - from: [{ job: [api, report, shop] }]
    ports: [sql]
  - from: [{ namespace: ops }, { cidr: 10.9.0.0/16, except: [10.9.9.0/24] }]
    ports: [9187, icmp]`,
  ),
  policy("shop", "select: { job: shop }\negress: [{ to: [{ cidr: 203.0.113.0/24 }], ports: [443] }]"),
  policy("trial", "select: { job: shop }\ningress: []\nmode: audit"),
];

const ask = (rig, from, to, port, headers) =>
  rig.get(`/v1/policies/explain?${new URLSearchParams({ from, to, port })}`, headers);

test.each([
  ["api", "db", "5432", true, "ingress", /rule on line 3 of default\/db allows it$/],
  ["api-1", "192.0.2.1", "25432", true, "ingress", /line 3/],
  ["172.26.64.2", "db.web[0]", "sql", true, "ingress", /line 3/],
  ["api", "db", "5432/udp", false, "ingress", /line 3 of default\/db names it, but not this port/],
  ["ops/prom", "default/db", "icmp", true, "ingress", /line 5/],
  ["10.9.0.7", "db", "9187", true, "ingress", /a CIDR in the rule on line 5/],
  ["10.9.9.7", "db", "9187", false, "ingress", /^no rule of default\/db allows it$/],
  ["192.0.2.1", "db", "22", true, "ingress", /its own node/],
  ["192.0.2.2", "db", "5432", false, "ingress", /^no rule of default\/db allows it$/],
  ["192.0.2.3", "db", "5432", false, "ingress", /no rule/],
  ["report", "db", "5432", false, "ingress", /allows it nothing, since node worker-4 has no agent that enforces/],
  ["shop", "db", "5432", false, "egress", /no rule of default\/shop/],
  ["shop", "203.0.113.9", "443", true, "egress", /a CIDR/],
  ["shop", "192.0.2.3", "443", false, "egress", /no rule/],
  ["api", "shop", "80", true, "ingress", /under audit it passes/],
  ["db", "api", "80", true, "ingress", /no policy limits its ingress/],
])("%s to %s on %s: allowed is %s", async (from, to, port, allowed, side, reason) => {
  const { body } = await ask(await servedPolicies(RECORDS, POLICIES), from, to, port);
  expect(explanationSchema.parse(body)).toMatchObject({ allowed, enforced: true });
  expect(body.verdicts.map((verdict) => verdict[side].reason)).toEqual([expect.stringMatching(reason)]);
});

test("pairs with one verdict are told once", async () => {
  const { body } = await ask(await servedPolicies(RECORDS, POLICIES), "api", "db", "sql");
  expect(body.verdicts).toMatchObject([
    { pairs: 2, port: "5432/tcp", ingress: { rule: { policy: "default/db", line: 3 } } },
  ]);
});

test("a denial that nothing enforces says so", async () => {
  const { body } = await ask(await servedPolicies(RECORDS, POLICIES), "api", "legacy", "80");
  expect(body).toMatchObject({ allowed: false, enforced: false });
  expect(body.verdicts[0].ingress.reason).toContain("not enforced: it is on its node's own network with no cgroup v2");
});

test("a verdict is not called enforced until both nodes have their part", async () => {
  const rig = await servedPolicies(RECORDS);
  const enforced = async () => (await ask(rig, "api", "db", "5432")).body.enforced;
  rig.setPolicies(...POLICIES);
  const steps = [await enforced()];
  for (const number of [1, 2]) {
    await rig.enforce(number);
    steps.push(await enforced());
  }
  expect(steps).toEqual([false, false, true]);
});

test("each way to reach a receiver has a verdict of its own", async () => {
  const records = [
    workload("api-1", 1, ["172.26.64.2"]),
    workload("db-1", 1, ["172.26.64.3"], { ports: { sql: [5432, 25432] } }),
  ];
  const text = "select: { job: api }\negress: [{ to: [{ cidr: 0.0.0.0/0, except: [172.26.64.3] }] }]";
  const { body } = await ask(await servedPolicies(records, [policy("out", text)]), "api", "db", "5432");
  expect(body.verdicts.map(({ at, allowed }) => [at, allowed])).toEqual([
    [["172.26.64.3:5432"], false],
    [["192.0.2.1:25432"], true],
  ]);
});

test.each([
  ["api", "172.26.64.1", "123/udp", true, null],
  ["api", "172.26.64.1", "25432", false, "db-1"],
  ["lb", "127.0.0.53", "53/udp", true, null],
  ["lb", "127.0.0.53", "9100", false, "exporter-1"],
  ["lb", "192.0.2.1", "53/udp", false, "exporter-1"],
])("under `own-node`, %s to its node's %s on %s: allowed is %s", async (from, to, port, allowed, receiver) => {
  const records = [
    workload("api-1", 1, ["172.26.64.2"]),
    workload("db-1", 1, ["172.26.64.3"], { ports: { sql: [5432, 25432] } }),
    workload("lb-1", 1, [], { addressStatus: "host" }),
    workload("exporter-1", 1, [], { addressStatus: "host", ports: { metrics: [9100, 9100], dns: [53, 53] } }),
  ];
  const rig = await servedPolicies(records, [policy("out", "select: {}\negress: [{ to: [own-node] }]")]);
  const hostNetwork = {
    cgroups: true,
    ownPorts: [],
    loopbackPorts: [53],
    bridgeAddresses: ["172.26.64.1"],
    allocations: [],
  };
  await rig.enforce(1, { hostNetwork });
  await until(async () => (await rig.rulesOf(1)).allocations.some(({ ports }) => ports[1]?.exceptIps));
  const { body } = await ask(rig, from, to, port);
  expect([body.allowed, body.verdicts.map(({ to }) => to.allocation?.id ?? null)]).toEqual([allowed, [receiver]]);
});

test("it cannot tell if a range holds only some of the addresses that the sender's node may send from", async () => {
  const rig = await servedPolicies(RECORDS, [
    policy("db", "select: { job: db }\ningress: [{ from: [{ cidr: 192.0.2.0/24 }] }]"),
  ]);
  await rig.report(2, { addresses: ["192.0.2.2", "198.51.100.2"] });
  await until(async () => (await rig.rulesOf(1)).nodes.some(({ addresses }) => addresses.length === 2));
  const { body } = await ask(rig, "api", "db", "5432");
  expect(body.allowed).toBe(null);
  expect(body.verdicts[0].ingress.reason).toContain("allowed from 192.0.2.2, and denied from 198.51.100.2");
});

test("the rules of a silent agent are still enforced, and those with maxStale have closed", async () => {
  const brief = policy("brief", `${DB_POLICY.replace("5432", "80")}maxStale: 5s`);
  const records = [RECORDS[0], workload("api-1", 2, ["10.0.0.2"]), RECORDS[3]];
  const rig = await servedPolicies(records, [policy("db", DB_POLICY), brief], { timeoutMs: 1 });
  await rig.enforce(1, { staleMs: 40_000 });
  await until(async () => (await rig.get("/v1/policies")).body.nodes.every(({ state }) => state === "silent"));
  expect((await ask(rig, "shop", "db", "5432")).body).toMatchObject({ allowed: false, enforced: true });
  expect((await ask(rig, "api", "db", "5432")).body).toMatchObject({ allowed: true, enforced: true });
  const { body } = await ask(rig, "api", "db", "80");
  expect(body).toMatchObject({ allowed: false, enforced: true });
  expect(body.verdicts[0].ingress.reason).toContain("`maxStale` has closed");
});

test("a sender is denied, as by the rules, if its node's address is another's too, or its own is in conflict", async () => {
  const disputed = { ...workload("api-3", 3, []), addresses: [address("10.0.0.7", { conflict: true })] };
  const rig = await servedPolicies([...RECORDS, disputed], POLICIES);
  await rig.report(3, { addresses: ["192.0.2.2", "192.0.2.3"] });
  await until(async () => (await rig.rulesOf(1)).nodes.some(({ addresses }) => addresses.length === 0));
  for (const [from, why] of [
    ["api-1", "not that node's alone"],
    ["10.0.0.7", "in conflict"],
  ]) {
    const { body } = await ask(rig, from, "db", "5432");
    expect([body.allowed, body.verdicts[0].ingress.reason]).toEqual([false, expect.stringContaining(why)]);
  }
});

test.each([
  ["apj", "db", "80", 404, "did you mean default/api?"],
  ["prm", "db", "80", 404, "did you mean ops/prom?"],
  ["api-", "db", "80", 400, "2 allocations start with"],
  ["010.0.0.1", "db", "80", 400, "leading zeros"],
  ["api", "db", "http", 400, "no port with the label http"],
  ["api", "db", "80-90", 400, "give one port"],
  ["api", "db", "70000", 400, "from 1 to 65535"],
])("%s to %s on %s is refused with the cause", async (from, to, port, status, cause) => {
  const answer = await ask(await servedPolicies(RECORDS, POLICIES), from, to, port);
  expect([answer.status, answer.body.error.message]).toEqual([status, expect.stringContaining(cause)]);
});

test("for a team, another's jobs and policies do not exist", async () => {
  const rig = await servedPolicies(RECORDS, POLICIES);
  const team = { "x-team": "ops" };
  const [hidden, absent] = [
    await ask(rig, "ops/prom", "default/db", "80", team),
    await ask(rig, "ops/prom", "default/dx", "80", team),
  ];
  expect([hidden.status, hidden.body.error.message.replace("db", "dx")]).toEqual([404, absent.body.error.message]);
  for (const [ip, port] of [
    ["10.0.0.1", "5432"],
    ["192.0.2.1", "25432"],
  ]) {
    const { body } = await ask(rig, "ops/prom", ip, port, team);
    expect(body).toMatchObject({
      allowed: null,
      enforced: false,
      verdicts: [{ to: { ip, allocation: null }, ingress: { verdict: "unknown", policies: [] } }],
    });
  }
});
