import { describe, expect, test } from "vitest";
import { servedPolicies } from "./rig.ts";
import { cluster, DB_POLICY, policy } from "./samples.ts";
import { CLOSED, CLOSED_TEXT, DB, GUARD, RECORDS, TEAM } from "./tier-samples.ts";

describe("denials under cluster policies", () => {
  const denial = (direction, peer, port, mode = "enforce") => {
    const counted = { packets: 1, lastSeen: new Date().toISOString() };
    return { subject: { allocation: "db-1" }, direction, mode, peer, protocol: "tcp", port, ...counted };
  };
  const SEEN = [
    denial("ingress", "10.0.0.3", 80),
    denial("ingress", "10.0.0.6", 81),
    denial("egress", "10.200.0.9", 22),
    denial("egress", "203.0.113.9", 443),
  ];
  const draftOf = async (policies, denials, headers) => {
    const rig = await servedPolicies(RECORDS, policies);
    await rig.enforce(1, { denials });
    return (await rig.get("/v1/policies/suggestion?job=db", headers)).body;
  };

  test.each(["enforce", "audit"])("name the tier and the rule, under %s", async (mode) => {
    const rig = await servedPolicies(
      RECORDS,
      [GUARD, CLOSED, DB].map((each) => ({ ...each, mode })),
    );
    await rig.enforce(1, { denials: SEEN.map((each) => ({ ...each, mode })) });
    const { denials } = (await rig.get("/v1/policies/denials", TEAM)).body;
    expect(Object.fromEntries(denials.map(({ port, tier, rule }) => [port, [tier, rule?.policy, rule?.line]]))).toEqual(
      {
        80: ["admin", "allocwatch/guard", 7],
        81: ["team", undefined, undefined],
        22: ["admin", "allocwatch/guard", 9],
        443: ["baseline", "allocwatch/closed", 8],
      },
    );
  });

  test("give a draft that keeps what the baseline allowed, and leaves out what the admin tier decides", async () => {
    expect((await draftOf([GUARD, CLOSED], SEEN)).text.split("\n").slice(1)).toEqual([
      "select: { job: db }",
      expect.stringMatching(/^# Left out: 80 with default\/batch.* line 7 of allocwatch\/guard denies/),
      "ingress:",
      '  - from: [{ job: "*" }] # as in allocwatch/closed',
      "  - from: [{ namespace: ops, job: prom }] # packets DROPPED: 1",
      "    ports: [81]",
      expect.stringMatching(/^# Left out: 22 with 10.200.0.9, .* line 9 /),
      "egress:",
      "  - to: [own-node] # as in allocwatch/closed",
      "    ports: [53/udp]",
      "  - to: [{ cidr: 203.0.113.9/32 }] # packets DROPPED: 1",
      "    ports: [443]",
      "",
    ]);
  });

  test("give no draft a rule of the baseline that a team's policy has set aside, or that would allow more", async () => {
    expect(policy("db", (await draftOf([CLOSED, DB], [])).text).ingress).toMatchObject([
      { selectors: [{ job: ["api"] }] },
    ]);
    const holed = cluster(
      "closed",
      CLOSED_TEXT.replace("ingress:", "ingress:\n  - { action: deny, from: [{ job: batch }] }"),
    );
    const { text } = await draftOf([holed], []);
    expect(text).toMatch(/# Left out: what line 5 of allocwatch\/closed allows, since line 4 .*\ningress: \[\]/);
  });

  test("give no draft a range of the baseline that has a node which an earlier rule denies", async () => {
    const rules = "ingress:\n  - { action: deny, from: [{ node: worker-3 }] }\n  - { from: [{ cidr: 192.0.2.0/24 }] }";
    const { text } = await draftOf([cluster("closed", CLOSED_TEXT.replace("ingress:", rules))], []);
    expect(text).toContain("# Left out: what line 5 of allocwatch/closed allows, since line 4");
  });

  test("give a draft none of the baseline's labels that the job lacks, which apply would refuse", async () => {
    const rules = "ingress:\n  - { from: [any], ports: [metrics] }\n  - { from: [any], ports: [sql, http] }";
    const { text } = await draftOf([cluster("closed", CLOSED_TEXT.replace("ingress:", rules))], []);
    expect(policy("db", text).ingress.map(({ ports }) => ports?.map(({ label }) => label))).toEqual([
      ["sql"],
      undefined,
    ]);
  });

  test("give a draft that keeps maxStale and a namespace's meta as they are written", async () => {
    const own = policy("db", `${DB_POLICY.replace("job: api", "namespace.meta.zone: pci")}maxStale: 1m`);
    expect(policy("db", (await draftOf([own], [], TEAM)).text)).toMatchObject({
      ingress: [{ selectors: own.ingress[0].selectors }],
      maxStaleMs: 60_000,
    });
  });

  test("give no draft where cluster policies close nothing, since it would close what nobody has recorded", async () => {
    expect((await draftOf([GUARD], SEEN)).error.code).toBe("not_recorded");
    expect(policy("db", (await draftOf([GUARD, DB], SEEN)).text).egress).toBeNull();
  });
});
