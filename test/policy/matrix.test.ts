import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { rowsOf } from "../../src/policy/matrix-cells.ts";
import { parsePort } from "../../src/policy/ports.ts";
import { covers, resolvePorts } from "../../src/protocol/ports.ts";
import { servedPolicies } from "./rig.ts";
import { DB_POLICY, policy, registered, workload } from "./samples.ts";
import { allowedBy, CLUSTER, filesOf, nameOf, PORTS, policiesIn, RECORDS, TEAMS } from "./worlds.ts";

function cellsOf(matrix) {
  const row = rowsOf(matrix);
  return matrix.jobs.flatMap((from, i) =>
    Array.from(row(i), ([to, cell]) => ({ from: nameOf(from), to: nameOf(matrix.jobs[to]), ...cell })),
  );
}

const into = (matrix, to) =>
  cellsOf(matrix)
    .filter((cell) => cell.to === to)
    .map(({ from, ports, partly }) => `${from} ${ports ?? "all"}${partly ? " partly" : ""}`);

describe("the matrix", () => {
  test("allows what the chains of both ends do, for random policies, whole or narrowed", async () => {
    const rig = await servedPolicies(RECORDS);
    const narrowings = fc.constantFrom(["", ""], ["?namespace=shop", "shop/"], ["?job=db", "/db"]);
    const property = fc.asyncProperty(filesOf({ ...TEAMS, ...CLUSTER }), narrowings, async (files, [query, mark]) => {
      const policies = policiesIn(files);
      rig.setPolicies(...policies);
      const shown = cellsOf((await rig.get(`/v1/policies/matrix${query}`)).body).flatMap(({ from, to, ports }) => {
        const declared = RECORDS.find((record) => nameOf(record) === to).ports;
        const numbers = resolvePorts(ports?.map((port) => parsePort(port, 1)) ?? null, declared);
        const open = PORTS.filter((port) => covers(numbers, { protocol: "tcp", port }));
        return open.map((port) => `${from} ${to} ${port}`);
      });
      const sent = new Set(allowedBy(policies, "egress"));
      const expected = allowedBy(policies, "ingress").filter((each) => sent.has(each) && each.includes(mark));
      expect(shown.sort()).toEqual(expected.sort());
    });
    await fc.assert(property, { seed: 4656, numRuns: 150 });
  });

  test("has the jobs that do not run, and says so when it cannot have them all", async () => {
    const problems = [{ namespace: "shop", message: "some are not counted" }];
    const jobs = { read: async () => ({ groups: [registered("backup")], problems }) };
    const rig = await servedPolicies(RECORDS, [policy("db", DB_POLICY.replace("api", "backup"))], { jobs });
    const { body } = await rig.get("/v1/policies/matrix");
    expect(into(body, "default/db")).toEqual(["default/backup 5432"]);
    expect(body.jobs).toContainEqual({ namespace: "default", job: "backup", group: "web", count: 0, ungoverned: 0 });
    expect(body.warnings).toEqual(["some are not counted"]);
    expect((await rig.get("/v1/policies/matrix", { "x-team": "default" })).body.warnings).toEqual([]);
  });

  test("marks a link that a range gives to only some of a job's allocations", async () => {
    const text = DB_POLICY.replace("job: api", "cidr: 10.0.0.1");
    const rig = await servedPolicies([...RECORDS, workload("api-7", 1, ["10.0.7.1"])], [policy("db", text)]);
    expect(into((await rig.get("/v1/policies/matrix")).body, "default/db")).toEqual(["default/api 5432 partly"]);
  });

  test("shows a team its own jobs, and of the others only that a rule names some", async () => {
    const text = DB_POLICY.replace("{ job: api }", '{ namespace: "*", job: api }, { cidr: 192.0.2.0/24 }');
    const rig = await servedPolicies(RECORDS, [policy("db", text)]);
    const team = { "x-team": "default" };
    const { body } = await rig.get("/v1/policies/matrix?job=db", team);
    expect(JSON.stringify(body)).not.toContain("shop");
    expect(into(body, "default/db")).toEqual(["default/api 5432"]);
    expect(body.outside.map(({ direction, peer, ports }) => `${direction} ${peer} ${ports ?? "all"}`)).toEqual([
      "egress anyone else all",
      "ingress 192.0.2.0/24 5432",
      "ingress other teams' jobs (default/db, line 3) 5432",
    ]);
    expect((await rig.get("/v1/policies/matrix?namespace=shop", team)).status).toBe(403);
  });

  test("grows with the jobs and not with their pairs, when each admits all the others on a port of its own", async () => {
    const all = Array.from({ length: 200 }, (_, n) => n);
    const rig = await servedPolicies(
      all.map((n) => workload(`j${n}x-1`, 1, [`10.1.0.${n + 1}`])),
      all.map((n) => policy(`p${n}`, `select: { job: j${n}x }\ningress: [{ from: [{}], ports: [${1_000 + n}] }]`)),
    );
    const { body } = await rig.get("/v1/policies/matrix");
    expect([body.links.length, cellsOf(body).length]).toEqual([200, 200 * 200]);
    expect(body.sets.flat().length).toBeLessThanOrEqual(3 * 200);
  });
});
