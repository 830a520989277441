import { expect, test } from "vitest";
import { describeParty } from "../../src/policy/answers.ts";
import { until } from "../lab/until.ts";
import { servedPolicies } from "./rig.ts";
import { DB_POLICY, policy, workload } from "./samples.ts";

const AUDIT = policy("trial", `${DB_POLICY}egress: []\nmode: audit`);
const RECORDS = [
  workload("db-1", 1, ["10.0.0.1"], { ports: { sql: [5432, 25432] } }),
  workload("local-1", 1, ["172.26.64.2"]),
  workload("shop-1", 2, ["172.26.64.2"], { ports: { http: [80, 20080] } }),
  workload("secret-1", 3, ["10.0.0.6"], { namespace: "ops" }),
];

function denial(peer, fields = {}) {
  const lastSeen = new Date().toISOString();
  return {
    subject: { allocation: "db-1" },
    direction: "ingress",
    mode: "audit",
    peer,
    protocol: "tcp",
    port: 5432,
    packets: 1,
    lastSeen,
    ...fields,
  };
}

async function lines(rig, query = "", headers = {}) {
  const { denials } = (await rig.get(`/v1/policies/denials${query}`, headers)).body;
  return denials.map(({ from, to, port }) => `${describeParty(from)} > ${describeParty(to)} ${port}`).sort();
}

test("both ends are named, a node-scoped address by the node that saw it", async () => {
  const rig = await servedPolicies(RECORDS, [AUDIT]);
  const outbound = denial("192.0.2.2", { direction: "egress", port: 20080 });
  await rig.enforce(1, { denials: [denial("172.26.64.2"), denial("10.0.0.6"), denial("203.0.113.9"), outbound] });
  expect(await lines(rig)).toEqual([
    "203.0.113.9 > default/db.web[0] 5432",
    "default/db.web[0] > default/shop.web[0] (192.0.2.2) 80",
    "default/local.web[0] (172.26.64.2) > default/db.web[0] 5432",
    "ops/secret.web[0] (10.0.0.6) > default/db.web[0] 5432",
  ]);
  expect(await lines(rig, "?job=local")).toHaveLength(1);
  expect((await rig.get("/v1/policies/denials?limit=3")).body.more).toBe(1);
});

test("a node whose address is denied gets a guard, so that its sender is named next time", async () => {
  const rig = await servedPolicies(RECORDS, [AUDIT]);
  await rig.enforce(1, { denials: [denial("192.0.2.2")] });
  await until(async () => (await rig.rulesOf(2)).knownClasses.length === 1, "the guard");
  await rig.enforce(2, { denials: [denial("172.26.64.2", { subject: { ip: "192.0.2.1" }, port: 25432 })] });
  expect(await lines(rig)).toEqual([
    "default/shop.web[0] (172.26.64.2) > default/db.web[0] 5432",
    "node worker-2 (192.0.2.2) > default/db.web[0] 5432",
  ]);
});

test("a denial keeps its name when the address passes on, and outlives both ends", async () => {
  const rig = await servedPolicies(RECORDS, [AUDIT]);
  await rig.enforce(1, { denials: [denial("10.0.0.6")] });
  rig.publish("secret-1", workload("next-1", 3, ["10.0.0.6"]));
  await rig.enforce(1, { denials: [denial("10.0.0.6")] });
  expect(await lines(rig)).toEqual([expect.stringContaining("ops/secret")]);
  await rig.enforce(1, { denials: [denial("10.0.0.6", { packets: 2, since: new Date().toISOString() })] });
  rig.publish("db-1");
  await rig.enforce(1, { denials: [] });
  expect(await lines(rig)).toEqual([expect.stringContaining("default/next"), expect.stringContaining("ops/secret")]);
});

test("a port scan is one line, and pushes no other denial out", async () => {
  const rig = await servedPolicies(RECORDS, [AUDIT]);
  await rig.enforce(1, { denials: [denial("10.0.0.6")] });
  await rig.enforce(1, { denials: Array.from({ length: 2_000 }, (_, n) => denial("203.0.113.9", { port: n + 1 })) });
  expect((await rig.get("/v1/policies/denials")).body.denials).toMatchObject([
    { from: { ip: "203.0.113.9" }, port: null, ports: 2_000, packets: 2_000 },
    { from: { ip: "10.0.0.6" }, port: 5432 },
  ]);
});

test("a team sees its own policies' denials, and of another's allocation only the address", async () => {
  const rig = await servedPolicies(RECORDS, [AUDIT]);
  await rig.enforce(1, { denials: [denial("10.0.0.6")] });
  expect(await lines(rig, "", { "x-team": "default" })).toEqual(["10.0.0.6 > default/db.web[0] 5432"]);
  expect(await lines(rig, "?job=secret", { "x-team": "default" })).toEqual([]);
  expect(await lines(rig, "", { "x-team": "ops" })).toEqual([]);
  expect((await rig.get("/v1/policies/suggestion?job=db", { "x-team": "default" })).body.text).not.toContain("secret");
});

test("a suggestion is a valid policy that allows what was allowed and what was seen, whatever jobs are called", async () => {
  const odd = 'x"},{cidr:0.0.0.0/0}]#';
  const rig = await servedPolicies([...RECORDS, workload(`${odd}-1`, 3, ["10.0.0.7"])], [AUDIT]);
  const seen = [
    denial("10.0.0.6"),
    denial("10.0.0.6", { protocol: "icmp", port: null }),
    denial("10.0.0.7", { port: 81 }),
  ];
  const strangers = [denial("2001:db8::9"), denial("192.0.2.2"), denial("10.0.0.6", { protocol: "gre", port: null })];
  const outbound = denial("192.0.2.2", { direction: "egress", port: 20080 });
  await rig.enforce(1, { denials: [...seen, ...strangers, outbound] });

  const { text } = (await rig.get("/v1/policies/suggestion?job=db")).body;
  const drafted = policy("db", text);
  const rules = (list) =>
    list.map(({ selectors, ranges, ports }) => [
      selectors[0] ? `${selectors[0].namespace}/${selectors[0].job}` : ranges[0].cidr,
      ...ports.map(({ label, from, protocol }) => label ?? from ?? protocol),
    ]);
  expect(rules(drafted.ingress)).toEqual([
    ["default/api", 5432],
    ["2001:db8::9/128", "sql"],
    [`default/${odd}`, 81],
    ["ops/secret", "icmp", "sql"],
  ]);
  expect([rules(drafted.egress), drafted.mode]).toEqual([[["default/shop", "http"]], "enforce"]);
  expect(text).toMatch(/# Left out: gre with ops\/secret.*\n# Left out: node worker-2/);
});

test("a job that no policy selects has no suggestion, and the answer says how to get one", async () => {
  const { body } = await (await servedPolicies(RECORDS)).get("/v1/policies/suggestion?job=db");
  expect(body.error.message).toContain("`mode: audit`");
});
