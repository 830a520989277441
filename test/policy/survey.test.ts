import { describe, expect, test } from "vitest";
import { servedPolicies } from "./rig.ts";
import { DB_POLICY, policy, workload } from "./samples.ts";

const DB = policy("db", DB_POLICY);
const RECORDS = [
  workload("db-1", 1, ["10.0.0.1"], { ports: { sql: [5432, 25432], metrics: [9187, 29187] } }),
  workload("api-1", 2, ["172.26.64.2"]),
  workload("shop-1", 3, ["10.0.0.4"]),
  workload("legacy-1", 3, [], { addressStatus: "host" }),
  workload("secret-1", 4, ["10.0.0.6"], { namespace: "ops" }),
];

describe("a preview", () => {
  const preview = async (policies, text, headers) => {
    const rig = await servedPolicies(RECORDS, policies);
    return (await rig.send("POST", "/v1/policies/preview", { namespace: "default", name: "db", text }, headers)).body;
  };
  const changes = (answer) =>
    answer.changes.map(({ peer, before, after, gains, loses }) => [
      peer,
      before,
      after,
      gains ? "+" : "",
      loses ? "-" : "",
    ]);

  test("of a first policy shows what it selects, and that everyone else loses", async () => {
    const answer = await preview([], DB_POLICY);
    expect(answer).toMatchObject({ selected: 1, groups: [{ job: "db", count: 1 }], nodes: ["n1", "n2"], warnings: [] });
    expect(changes(answer)).toEqual([
      ["anyone else", null, [], "", "-"],
      ["default/api.web", null, ["5432"], "", "-"],
    ]);
  });

  test("of an edit shows only the difference, and names the old version's nodes too", async () => {
    const answer = await preview([DB], DB_POLICY.replace("api", "shop"));
    expect(changes(answer)).toEqual([
      ["default/api.web", ["5432"], [], "", "-"],
      ["default/shop.web", [], ["5432"], "+", ""],
    ]);
    expect(answer.nodes).toEqual(["n1", "n2"]);
    expect(changes(await preview([DB], DB_POLICY.replace("5432", "sql")))).toEqual([]);
  });

  test.each([
    [
      "a hole that another range reaches into",
      "{ cidr: 10.9.0.0/16, except: [10.9.1.0/28] }",
      "{ cidr: 10.9.0.0/16, except: [10.9.1.0/24] }, { cidr: 10.9.1.0/24 }",
      [["10.9.1.0/28", [], null, "+", ""]],
    ],
    [
      "a range that is written as its halves",
      "{ cidr: 10.8.0.0/15 }",
      "{ cidr: 10.8.0.0/16 }, { cidr: 10.9.0.0/16 }",
      [],
    ],
    [
      "a hole that grows",
      "{ cidr: 'fd00::/16', except: ['fd00::/64'] }",
      "{ cidr: 'fd00::/16', except: ['fd00::/48'] }",
      [["fd00::/48", null, [], "", "-"]],
    ],
  ])("is exact for %s", async (_, old, next, expected) => {
    const from = (peers) => `select: { job: db }\ningress: [{ from: [${peers}] }]`;
    expect(changes(await preview([policy("db", from(old))], from(next)))).toEqual(expected);
  });

  test("of a deletion, or of a turn to audit, shows that everyone gains, unless another policy stays", async () => {
    for (const text of [null, `${DB_POLICY}mode: audit`]) {
      expect(changes(await preview([DB], text))).toContainEqual(["anyone else", [], null, "+", ""]);
    }
    expect(changes(await preview([DB, policy("twin", DB_POLICY)], null))).toEqual([]);
  });

  test("refuses an unknown label and an unpublished meta key, with the line and the fix", async () => {
    expect((await preview([], DB_POLICY.replace("5432", "metrcs"))).mistakes).toEqual([
      { line: 4, message: expect.stringContaining("did you mean metrics?") },
    ]);
    expect((await preview([], DB_POLICY.replace("job: api", "meta.team: x"))).mistakes).toEqual([
      { line: 3, message: expect.stringContaining("--meta team") },
    ]);
  });

  test("refuses a policy that would take its namespace past a limit, unless it uses no more than before", async () => {
    const wide = (n) => `select: { job: db }\ningress: [{ from: [{ namespace: "*", job: ["*", x${n}] }] }]`;
    const full = Array.from({ length: 32 }, (_, n) => policy(`p${n}`, wide(n)));
    expect((await preview(full, wide(99))).mistakes).toEqual([
      { line: null, message: expect.stringContaining("a namespace may have 32 different lists of peers") },
    ]);
    expect((await preview(full, wide(1))).mistakes).toEqual([]);
  });

  test("warns of names that match nothing, and of peers that are allowed nothing", async () => {
    const { warnings } = await preview([], DB_POLICY.replace("{ job: api }", "{ job: shpo }, { job: legacy }"));
    expect(warnings.map(({ message }) => message)).toEqual([
      "the peer { job: shpo } matches no live allocation: did you mean the job shop in the namespace default?",
      expect.stringMatching(/^the peer { job: legacy } is allowed nothing for 1 of its allocations: .* no cgroup v2/),
    ]);
  });

  test("tells a team nothing of another's jobs", async () => {
    const text = DB_POLICY.replace("{ job: api }", '{ namespace: "*" }, { job: secrte }');
    expect(JSON.stringify(await preview([], text))).toMatch(/secret/);
    expect(JSON.stringify(await preview([], text, { "x-team": "default" }))).not.toMatch(/secret|worker-4|n4/);
    expect((await preview([], text, { "x-team": "ops" })).error.code).toBe("forbidden");
  });
});

describe("the list", () => {
  test("says of each policy whether it is enforced, and of each node why not", async () => {
    const rig = await servedPolicies(RECORDS);
    const closed = (job) => policy(job, `select: { job: ${job} }\ningress: []`);
    rig.setPolicies(DB, closed("legacy"), closed("later"));
    const states = async () =>
      (await rig.get("/v1/policies")).body.policies.map(({ name, state }) => `${name} ${state}`);
    expect(await states()).toEqual(["db pending", "later idle", "legacy partial"]);
    await rig.settle();
    expect(await states()).toEqual(["db enforced", "later idle", "legacy partial"]);

    rig.publish(workload("api-2", 2, ["172.26.64.3"]));
    expect(await states()).toContain("db enforced");
    await rig.enforce(1, { error: "nft failed", gate: false });
    const { nodes } = (await rig.get("/v1/policies")).body;
    expect(nodes.map(({ reason }) => reason)).toEqual(["nft failed", null, null, expect.stringContaining("no agent")]);
    expect((await rig.get("/v1/allocation/db-1/policies")).body).toMatchObject({
      policies: [{ name: "db", mode: "enforce", directions: ["ingress"] }],
      enforced: false,
      reason: "node worker-1: nft failed",
    });
    expect((await rig.get("/v1/status")).body.policies).toMatchObject({
      count: 3,
      ungoverned: 1,
      nodesNotEnforcing: ["worker-4"],
      nodesWithoutGate: ["worker-1"],
    });
  });

  test("keeps a policy pending while the guard on a former peer's node still lets that peer through", async () => {
    const visitors = (job) => policy("visitors", DB_POLICY.replace("api", job));
    const shop = policy("shop", "select: { job: shop }\ningress: []");
    const rig = await servedPolicies(
      [...RECORDS, workload("report-1", 2, ["172.26.64.3"])],
      [DB, visitors("report"), shop],
    );
    const states = async (headers) =>
      (await rig.get("/v1/policies", headers)).body.policies.map(({ name, state }) => `${name} ${state}`);
    rig.setPolicies(DB, visitors("nobody"), shop);
    await Promise.all([rig.enforce(1), rig.enforce(3)]);
    for (const headers of [{}, { "x-team": "default" }])
      expect(await states(headers)).toEqual(["db pending", "shop enforced", "visitors pending"]);
    await rig.enforce(2);
    expect(await states()).toEqual(["db enforced", "shop enforced", "visitors enforced"]);
  });

  test("gives a team its own policies and nodes, and a 403 for another's namespace", async () => {
    const rig = await servedPolicies(RECORDS, [DB]);
    const team = { "x-team": "ops" };
    expect((await rig.get("/v1/policies", team)).body).toMatchObject({ policies: [], nodes: [{ id: "n4" }] });
    expect((await rig.get("/v1/status", team)).body.policies.count).toBe(0);
    expect((await rig.get("/v1/policies?namespace=default", team)).status).toBe(403);
    expect((await rig.get("/v1/allocation/db-1/policies", team)).status).toBe(404);
  });
});
