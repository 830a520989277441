import { describe, expect, test } from "vitest";
import { judgePolicies } from "../../src/cli/doctor/policies.ts";
import { parsePolicy } from "../../src/policy/parse.ts";
import { ALLOCWATCH } from "../lab/allocwatch.ts";
import { run } from "../lab/process.ts";
import { servedPolicies } from "./rig.ts";
import { cluster, DB_POLICY, policy, stored } from "./samples.ts";
import { CLOSED, CLOSED_TEXT, DB, GUARD, GUARD_TEXT, RECORDS, TEAM } from "./tier-samples.ts";

// What the routes say of cluster policies, to an operator and to a team.

const audited = (each) => ({ ...each, mode: "audit" });

const preview = async (rig, name, text, { namespace = "default", headers } = {}) =>
  (await rig.send("POST", "/v1/policies/preview", { namespace, name, text }, headers)).body;
const messages = (mistakes) => mistakes.map(({ line, message }) => `${line}: ${message}`);

describe("explain", () => {
  const ask = async (rig, from, to, port, headers) =>
    (await rig.get(`/v1/policies/explain?${new URLSearchParams({ from, to, port })}`, headers)).body.verdicts[0];

  test.each([
    [
      "ops/prom",
      "db",
      "9187",
      "allowed",
      "admin",
      5,
      /admin rule on line 5 of allocwatch\/guard allows it; that overrides default\/db/,
    ],
    ["batch", "db", "80", "denied", "admin", 7, /admin rule on line 7 of allocwatch\/guard denies it/],
    [
      "batch",
      "db",
      "5432",
      "denied",
      "team",
      undefined,
      /^no rule of default\/db allows it; .* line 6 .* has passed it on/,
    ],
    ["api", "db", "5432", "allowed", "team", 3, /line 3 of default\/db/],
    ["db", "batch", "80", "allowed", "baseline", 4, /baseline rule on line 4 of allocwatch\/closed/],
    ["ops/prom", "batch", "80", "denied", "baseline", 5, /baseline rule on line 5/],
  ])("names the tier and the rule: %s to %s on %s", async (from, to, port, verdict, tier, line, reason) => {
    const { ingress } = await ask(await servedPolicies(RECORDS, [GUARD, CLOSED, DB]), from, to, port);
    expect([ingress.verdict, ingress.tier, ingress.rule?.line]).toEqual([verdict, tier, line]);
    expect(ingress.reason).toMatch(reason);
  });

  test.each([
    ["admin", [audited(GUARD)], "batch", "80"],
    ["team", [audited(DB)], "batch", "80"],
    ["baseline", [audited(CLOSED)], "ops/prom", "80"],
  ])("says that an audit in the %s tier lets it pass", async (tier, policies, from, port) => {
    const answer = await ask(await servedPolicies(RECORDS, policies), from, "db", port);
    expect(answer).toMatchObject({ allowed: true, ingress: { verdict: "denied", mode: "audit", tier } });
  });

  test("lets no audit open what a later tier denies", async () => {
    const open = audited(policy("db", "select: { job: db }\ningress: [{ from: [any] }]"));
    const answer = await ask(await servedPolicies(RECORDS, [audited(GUARD), open, CLOSED]), "ops/prom", "db", "9187");
    expect(answer).toMatchObject({ allowed: false, ingress: { mode: "enforce", tier: "baseline" } });
  });

  test("tells a team which of the operator's rules denies it", async () => {
    const answer = await ask(await servedPolicies(RECORDS, [GUARD]), "api", "10.200.0.9", "22", TEAM);
    expect(answer).toMatchObject({ allowed: false, egress: { rule: { policy: "allocwatch/guard", line: 9 } } });
  });
});

describe("a preview", () => {
  const operator = { namespace: "allocwatch" };
  const changes = (answer, subject) =>
    answer.changes
      .filter((change) => change.subject === subject)
      .map(({ direction, peer, before, after }) => `${direction} ${peer}: ${before ?? "all"} > ${after ?? "all"}`);

  test("of default deny shows each namespace's own peers, and spares what a team's policy governs", async () => {
    const answer = await preview(await servedPolicies(RECORDS, [DB]), "closed", CLOSED_TEXT, operator);
    expect(answer.selected).toBe(5);
    const egress = ["egress anyone else: all > ", "egress own-node: all > 53/udp"];
    expect(changes(answer, "ops/prom.web")).toEqual(["ingress anyone else: all > ", ...egress]);
    expect(changes(answer, "default/db.web")).toEqual(egress);
  });

  test("of an audit changes nothing", async () => {
    const answer = await preview(await servedPolicies(RECORDS), "closed", `${CLOSED_TEXT}\nmode: audit`, operator);
    expect([answer.mode, answer.changes]).toEqual(["audit", []]);
  });

  test("of a team's first policy shows what the baseline had allowed", async () => {
    const answer = await preview(await servedPolicies(RECORDS, [CLOSED]), "db", DB_POLICY);
    expect(changes(answer, "default/db.web")).toContain("ingress default/batch.web: all > ");
  });

  test("promises no job whose address the admin tier denies", async () => {
    const text = "select: { job: api }\negress: [{ to: [{ namespace: [ops, secure] }] }]";
    const answer = await preview(await servedPolicies(RECORDS, [GUARD, CLOSED]), "api", text);
    expect(changes(answer, "default/api.web").filter((line) => line.endsWith("all"))).toEqual([
      "egress ops/prom.web:  > all",
    ]);
    expect(messages(answer.warnings)).toEqual([expect.stringMatching(/^2: the admin rule on line 9 .* denies some/)]);
  });

  test("refuses a tier outside the operator's namespace", async () => {
    expect(messages((await preview(await servedPolicies(RECORDS), "guard", GUARD_TEXT)).mistakes)).toEqual([
      expect.stringMatching(/^1: .* only in the operator's namespace.*: apply it with --namespace allocwatch$/),
    ]);
  });

  test.each(['{ namespace: "*" }', '{ namespace: "*", job: db }'])(
    "takes a label that %s has yet to have",
    async (select) => {
      const text = `tier: admin\nselect: ${select}\ningress: [{ from: [any], ports: [metrics] }]`;
      expect((await preview(await servedPolicies(RECORDS), "scrape", text, operator)).mistakes).toEqual([]);
    },
  );

  test("does not tell a team which namespaces have some meta", async () => {
    const rig = await servedPolicies(RECORDS);
    rig.setTable(
      "namespaces",
      new Map([
        ["secure", { zone: "pci" }],
        ["default", {}],
      ]),
    );
    const answer = await preview(rig, "db", DB_POLICY.replace("job: api", "namespace.meta.zone: pci"), {
      headers: TEAM,
    });
    expect(answer.warnings[0].message).toContain("namespace.meta.zone: pci");
    expect(JSON.stringify(answer)).not.toContain("secure");
  });
});

describe("a team is warned", () => {
  const deny = (peer, more = "") =>
    `tier: admin\nselect: { namespace: "*" }\negress: [{ action: deny, to: [${peer}]${more} }]`;
  const allow = (peer, more = "") => `select: { job: api }\negress: [{ to: [${peer}]${more} }]`;

  test.each([
    ["a range inside", deny("{ cidr: 10.200.0.0/16 }"), allow("{ cidr: 10.200.1.0/24 }"), true],
    ["a range around", deny("{ cidr: 10.200.0.0/16 }"), allow("{ cidr: 10.0.0.0/8 }"), true],
    [
      "a range with that hole",
      deny("{ cidr: 10.200.0.0/16 }"),
      allow("{ cidr: 10.0.0.0/8, except: [10.200.0.0/16] }"),
      false,
    ],
    ["another range", deny("{ cidr: 10.200.0.0/16 }"), allow("{ cidr: 10.9.0.0/16 }"), false],
    [
      "what is left between two holes",
      deny("{ cidr: 10.200.0.0/16, except: [10.200.0.0/24] }"),
      allow("{ cidr: 10.200.0.0/16, except: [10.200.1.0/24] }"),
      true,
    ],
    ["a range that has a node", deny("{ node: worker-1 }"), allow("{ cidr: 192.0.2.0/24 }"), true],
    ["a range that has other nodes", deny("{ node: worker-1 }"), allow("{ cidr: 192.0.2.2/31 }"), false],
    ["its own node, in a range", deny("{ cidr: 192.0.2.0/24 }"), allow("own-node"), true],
    ["a node of two patterns", deny('{ node: "*-1" }'), allow('{ node: "worker-*" }'), true],
    ["any", deny("{ node: worker-1 }"), allow("any"), true],
    ["a job that it cannot see", deny('{ namespace: "*", job: vault }'), allow("{ namespace: secure }"), true],
    ["a job that is excepted", deny('{ namespace: "*", except: [{ job: db }] }'), allow("{ job: db }"), false],
    [
      "a job beside one that is excepted",
      deny('{ namespace: "*", except: [{ job: db }] }'),
      allow("{ job: [db, x] }"),
      true,
    ],
    ["the same port", deny("any", ", ports: [20-25]"), allow("{ job: db }", ", ports: [22]"), true],
    ["another port", deny("any", ", ports: [20-25]"), allow("{ job: db }", ", ports: [22/udp]"), false],
    ["the same port by its label", deny("any", ", ports: [5432]"), allow("{ job: db }", ", ports: [sql]"), true],
    ["anyone's port by its label", deny("any", ", ports: [5432]"), allow("any", ", ports: [sql]"), true],
    [
      "what is passed on to it",
      deny("any").replace("[{ action", "[{ action: pass, to: [{ job: db }] }, { action"),
      allow("{ job: db }"),
      false,
    ],
    ["what only the baseline denies", deny("any").replace("admin", "baseline"), allow("{ job: db }"), false],
  ])("or not, for %s", async (_, admin, own, isWarned) => {
    const rig = await servedPolicies(RECORDS, [cluster("guard", admin), policy("api", own)]);
    const { policies } = (await rig.get("/v1/policies?name=api", TEAM)).body;
    for (const { warnings } of [policies[0], await preview(rig, "api", own, { headers: TEAM })]) {
      expect(messages(warnings).filter((text) => text.includes("admin rule"))).toEqual(
        isWarned
          ? [
              expect.stringMatching(
                /^2: the admin rule on line 3 of allocwatch\/guard comes first, and denies .*: { action: deny, to: /,
              ),
            ]
          : [],
      );
    }
  });

  test("of an admin rule in audit, and when it applies a policy, of what one lets in", async () => {
    const text = DB_POLICY.replace("api", "batch").replace("5432", "80");
    expect(
      messages((await preview(await servedPolicies(RECORDS, [audited(GUARD)]), "db", text)).warnings),
    ).toContainEqual(expect.stringMatching(/^3: .* line 7 .* would deny, once it is enforced,/));
    expect(messages((await preview(await servedPolicies(RECORDS, [GUARD]), "db", DB_POLICY)).warnings)).toEqual([
      expect.stringMatching(/^null: .* line 5 .* allows ingress that this policy does not: .*namespace: ops/),
    ]);
  });
});

describe("the lists", () => {
  const SECURE = cluster(
    "secure",
    "tier: admin\nselect: { namespace: secure }\ningress: [{ action: deny, from: [any] }]",
  );

  test("give a team the rules of the cluster policies that govern it, also before its first job", async () => {
    const rig = await servedPolicies(RECORDS, [CLOSED, DB, GUARD, SECURE, policy("own", DB_POLICY, "allocwatch")]);
    rig.setTable("namespaces", new Map([["new", {}]]));
    const seenBy = async (team) => (await rig.get("/v1/policies", { "x-team": team })).body.policies;
    expect((await seenBy("new")).map(({ name }) => name)).toEqual(["closed", "guard"]);
    const policies = await seenBy("default");
    expect(policies.map(({ name, selected, warnings }) => [name, selected, warnings])).toEqual([
      ["closed", 3, []],
      ["guard", 3, []],
      ["db", 1, []],
    ]);
    expect(policies[0].rules.map(({ direction, line, text }) => `${direction} ${line} ${text}`)).toEqual([
      'ingress 4 { action: allow, from: [{ job: "*" }] }',
      "ingress 5 { action: deny, from: [any] }",
      "egress 7 { action: allow, to: [own-node], ports: [53/udp] }",
      "egress 8 { action: deny, to: [any] }",
    ]);
    expect(JSON.stringify(policies)).not.toMatch(/prom|vault/);
  });

  test("give policies in the order in which they count", async () => {
    const rig = await servedPolicies(RECORDS, [CLOSED, DB, GUARD]);
    const { policies } = (await rig.get("/v1/allocation/db-1/policies", TEAM)).body;
    expect(policies.map(({ name, tier, priority }) => `${name} ${tier} ${priority}`)).toEqual([
      "guard admin 10",
      "db team null",
      "closed baseline 100",
    ]);
    expect(await run([...ALLOCWATCH, "policy", "list", "--rules"], { ALLOCWATCH_ADDR: rig.url })).toMatch(
      /guard .* admin:10\n.* db .* team\n.*closed .* baseline:100\n\nallocwatch\/guard:\n {2}line 5 +ingress +{ action: allow/,
    );
  });

  test("and doctor tell a policy that was never valid from one whose last valid version stands", async () => {
    const rig = await servedPolicies(RECORDS);
    const context = { namespace: "default", name: "never", publishes: () => true, operatorNamespace: "allocwatch" };
    const { incomplete, mistakes } = parsePolicy(DB_POLICY.replace("5432", "99999"), context);
    rig.setTable(
      "policies",
      new Map([
        ["default/db", { ...stored(DB), mistakes }],
        ["default/never", { ...stored(incomplete), mistakes }],
      ]),
    );
    await rig.settle();
    expect((await rig.get("/v1/policies")).body.policies.map(({ state, inForce }) => [state, inForce])).toEqual([
      ["enforced", "last-valid"],
      ["invalid", "readable-part"],
    ]);
    const findings = judgePolicies((await rig.get("/v1/status")).body.policies);
    expect(findings.filter(({ result }) => result === "fail").map(({ detail }) => detail)).toEqual([
      "invalid, so the last valid version stands: default/db",
      "never valid, so only what can be read is in force: default/never",
    ]);
  });
});
