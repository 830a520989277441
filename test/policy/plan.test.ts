import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { servedPolicies } from "./rig.ts";
import { cluster, DB_POLICY, node, policy, registered, stored, workload } from "./samples.ts";
import { allowedBy, CLUSTER, filesOf, policiesIn, RECORDS, TEAMS } from "./worlds.ts";

const FUZZ = { seed: 4656, numRuns: 60 };
const stepsOf = (files) =>
  Object.entries(files).map(([key, text]) => ({ namespace: key.split("/")[0], name: key.split("/")[1], text }));
const keyOf = ({ namespace, name }) => `${namespace}/${name}`;
const admits = (...jobs) => `select: { job: db }\ningress: [{ from: [{ job: [${jobs}] }] }]`;
const lines = ({ changes }) => changes.map(({ change, peer, subject }) => `${change} ${peer} ${subject}`);

async function planned(rig, before, after, headers = {}) {
  rig.setPolicies(...policiesIn(before));
  const deleted = Object.fromEntries(Object.keys(before).map((key) => [key, null]));
  return (await rig.send("POST", "/v1/policies/plan", { policies: stepsOf({ ...deleted, ...after }) }, headers)).body;
}

function write(files, step) {
  if (step.text === null) delete files[keyOf(step)];
  else files[keyOf(step)] = step.text;
}

/** Plays the rounds, forwards and with each reversed, and checks every state on the way by trying each connection. */
function expectSafe({ rounds }, before, after) {
  const sides = (files) => {
    const policies = policiesIn(files);
    return ["ingress", "egress"].flatMap((side) => allowedBy(policies, side).map((each) => `${side} ${each}`));
  };
  const [first, last] = [new Set(sides(before)), new Set(sides(after))];
  for (const steps of [rounds.flat(), rounds.flatMap((round) => round.toReversed())]) {
    const files = { ...before };
    for (const step of steps) {
      write(files, step);
      const now = new Set(sides(files));
      const cut = [...first].filter((each) => last.has(each) && !now.has(each));
      const opened = [...now].filter((each) => !first.has(each) && !last.has(each));
      expect({ cut, opened }, keyOf(step)).toEqual({ cut: [], opened: [] });
    }
    expect(files).toEqual({ ...after });
  }
}

describe("the order of a plan", () => {
  const OPEN = "tier: baseline\nselect: { namespace: default }\ningress: ";
  const guard = (job) => `tier: admin\nselect: { namespace: shop }\ningress: [{ from: [{ job: ${job} }] }]`;
  const closed = { "allocwatch/z": `${OPEN.replace("default", "shop")}[{ action: deny, from: [any] }]` };

  test.each([
    [
      "a rule moves to another file",
      { "default/a": admits("api", "web") },
      { "default/a": admits("api"), "default/b": admits("web") },
      0,
    ],
    ["a file is renamed", { "default/z": admits("api") }, { "default/a": admits("api") }, 0],
    [
      "default deny comes with its exception",
      {},
      { "allocwatch/a": `${OPEN}[{ action: deny, from: [any] }]`, "default/a": admits("api") },
      0,
    ],
    [
      "two files trade their rules",
      { "default/a": admits("api"), "default/b": admits("web") },
      { "default/a": admits("web"), "default/b": admits("api") },
      1,
    ],
    ["two files close an open job", {}, { "default/a": admits("api"), "default/b": admits("web") }, 1],
    ["two files that close a job both go", { "default/a": admits("api"), "default/b": admits("web") }, {}, 1],
    [
      "two cluster policies trade their rules",
      { ...closed, "allocwatch/a": guard("api"), "allocwatch/b": guard("web") },
      { ...closed, "allocwatch/a": guard("web"), "allocwatch/b": guard("api") },
      2,
    ],
  ])("cuts nothing when %s", async (_, before, after, interims) => {
    const rig = await servedPolicies(RECORDS);
    const plan = await planned(rig, before, after);
    expect(plan.policies.flatMap(({ mistakes }) => mistakes)).toEqual([]);
    expectSafe(plan, before, after);
    expect(plan.rounds.flat().filter(({ name, text }) => name.startsWith("interim~") && text)).toHaveLength(interims);

    // It may be broken off after any write, and run again.
    const files = { ...before };
    for (const step of plan.rounds.flat()) {
      write(files, step);
      expectSafe(await planned(rig, files, after), files, after);
    }
  });

  test("opens no port that a rule for `any` denies by its label", async () => {
    const admin = "tier: admin\nselect: { namespace: default }\negress: ";
    const before = { "allocwatch/a": `${admin}[{ action: deny, to: [any], ports: [main] }]` };
    const after = { "default/a": "select: {}\negress: []" };
    expectSafe(await planned(await servedPolicies(RECORDS), before, after), before, after);
  });

  test.each([
    ["a range with a hole", "{ cidr: 10.9.0.0/16, except: [10.9.1.0/28] }", "{ cidr: 10.9.1.0/24 }"],
    ["a node's address", `{ cidr: ${node(1).address}/32 }`, `{ node: ${node(1).name} }`],
    ["the own node's address", `{ cidr: ${node(1).address}/32 }`, "own-node"],
    ["a pattern of nodes", '{ node: "*1" }', `{ node: "${node(1).name.slice(0, 2)}*" }`],
  ])("keeps what %s has in common with the peer that replaces it", async (_, old, next) => {
    const from = (peer) => `select: { job: db }\ningress: [{ from: [${peer}] }]`;
    const closed = { "default/closed": "select: { job: db }\ningress: []" };
    const [before, after] = [
      { ...closed, "default/a": from(old) },
      { ...closed, "default/b": from(next) },
    ];
    const { rounds } = await planned(await servedPolicies(RECORDS), before, after);
    expect(
      rounds
        .flat()
        .map(keyOf)
        .filter((key) => !(key in closed)),
    ).toEqual(["default/b", "default/a"]);
  });

  test("is always there for teams' policies, and is safe or refused with cluster policies", async () => {
    const rig = await servedPolicies(RECORDS);
    const tally = { planned: 0, refused: 0 };
    const check = (texts, mayLackOrder) =>
      fc.asyncProperty(filesOf(texts), filesOf(texts), async (before, after) => {
        const plan = await planned(rig, before, after);
        const refusals = plan.policies.flatMap(({ mistakes }) => mistakes.map(({ message }) => message));
        const expected = mayLackOrder ? /^in audit|one at a time/ : /^in audit/;
        expect(refusals.filter((message) => !expected.test(message))).toEqual([]);
        tally[refusals.length > 0 ? "refused" : "planned"]++;
        if (refusals.length > 0) expect(plan.rounds).toEqual([]);
        else expectSafe(plan, before, after);
      });
    await fc.assert(check(TEAMS, false), FUZZ);
    await fc.assert(check({ ...TEAMS, ...CLUSTER }, true), FUZZ);
    expect(tally.planned).toBeGreaterThan(tally.refused);
  });

  test("is refused if the namespace has no room for the policies on the way", async () => {
    const wide = (n) => `select: { job: db }\ningress: [{ from: [{ namespace: "*", job: ["*", x${n}] }] }]`;
    const full = Object.fromEntries(
      Array.from({ length: 31 }, (_, n) => [`default/p${n}`, wide(n).replace("db", "web")]),
    );
    const plan = await planned(
      await servedPolicies(RECORDS),
      { ...full, "default/a": wide(40) },
      { ...full, "default/b": wide(41) },
    );
    expect(plan.policies.flatMap(({ mistakes }) => mistakes)).toEqual([
      { line: null, message: expect.stringMatching(/^change fewer at once.* 32 different lists/) },
    ]);
  });

  test("spares another team's job that the caller cannot see", async () => {
    const text = "select: { job: db }\ningress: [{ from: [{ namespace: shop }] }]";
    const [before, after] = [{ "default/a": text }, { "default/a": admits("api"), "default/b": text }];
    expectSafe(await planned(await servedPolicies(RECORDS), before, after, { "x-team": "default" }), before, after);
  });
});

describe("a plan's pruning", () => {
  test("takes its owner's policies and what a broken-off change has left, and nothing that the caller cannot see", async () => {
    const rig = await servedPolicies(RECORDS);
    const owners = {
      "default/a": "us",
      "default/gone": "us",
      "default/b": "them",
      "default/c": null,
      "shop/a": "us",
      "default/interim~x": "us",
    };
    const rows = Object.entries(owners).map(([key, owner]) => {
      const written = { text: admits("api"), time: "", author: null, owner };
      return [key, { ...stored(policiesIn({ [key]: written.text })[0]), written }];
    });
    rig.setTable("policies", new Map(rows));
    const ask = async (prune, headers) => {
      const body = { policies: stepsOf({ "default/a": admits("api") }), owners: ["us"], prune };
      const { policies, notPruned } = (await rig.send("POST", "/v1/policies/plan", body, headers)).body;
      return [policies.filter(({ action }) => action === "deleted").map(keyOf), notPruned.map(keyOf)];
    };
    expect(await ask(true)).toEqual([["default/gone", "shop/a", "default/interim~x"], ["default/b"]]);
    expect(await ask(true, { "x-team": "default" })).toEqual([["default/gone", "default/interim~x"], ["default/b"]]);
    expect(await ask(false)).toEqual([["default/interim~x"], []]);
  });
});

describe("the effect", () => {
  const preview = async (rig, name, text, { namespace = "default", headers } = {}) =>
    (await rig.send("POST", "/v1/policies/preview", { namespace, name, text }, headers)).body;
  const BACKUP = registered("backup/periodic-0", { parentJob: "backup", ports: [{ label: "sync", port: 873 }] });
  const jobs = { read: async () => ({ groups: [BACKUP], problems: [] }) };
  const DENY = policy("deny", "select: {}\ningress: []\negress: []");

  test("tells of the jobs whose port a rule for `any` names by its label", async () => {
    const text = "select: { job: api }\negress: [{ to: [any], ports: [main] }]";
    const changes = lines(await preview(await servedPolicies(RECORDS), "api", text));
    expect(changes).toEqual(
      expect.arrayContaining(["loses anyone else default/api.web", "narrows shop/db.web default/api.web"]),
    );
  });

  test("counts a periodic job between its runs, as what is governed and as a peer", async () => {
    const out = policy("backup", "select: { job: backup }\negress: [{ to: [{ job: db }] }]");
    const rig = await servedPolicies(RECORDS, [DENY, out, policy("db", admits("api", "backup"))], { jobs });
    expect(lines(await preview(rig, "backup", null))).toEqual(["loses default/db.web default/backup.web"]);
    expect(lines(await preview(rig, "db", admits("api")))).toEqual(["loses default/backup.web default/db.web"]);

    const labelled = (label) =>
      preview(rig, "in", `select: { job: backup }\ningress: [{ from: [any], ports: [${label}] }]`);
    expect(await labelled("sync")).toMatchObject({ groups: [{ job: "backup", count: 0 }], warnings: [] });
    expect((await labelled("synk")).mistakes[0].message).toContain("did you mean sync?");
  });

  test("says so when the jobs that do not run could not be counted", async () => {
    const failing = { read: async () => ({ groups: [], problems: [{ namespace: null, message: "not counted" }] }) };
    const rig = await servedPolicies(RECORDS, [], { jobs: failing });
    expect((await preview(rig, "db", DB_POLICY)).warnings).toEqual([{ line: null, message: "not counted" }]);
  });

  test("tells a peer that keeps some ports from one that keeps none", async () => {
    const rig = await servedPolicies(RECORDS, [policy("db", DB_POLICY)]);
    const changeOf = async (ports) => lines(await preview(rig, "db", DB_POLICY.replace("5432", ports)));
    expect([...(await changeOf("5432, 80")), ...(await changeOf("80"))]).toEqual([
      "gains default/api.web default/db.web",
      "both default/api.web default/db.web",
    ]);
    rig.setPolicies();
    expect(await changeOf("5432")).toEqual([
      "loses anyone else default/db.web",
      "narrows default/api.web default/db.web",
    ]);
  });

  test("has a team's loss of another team's jobs, and no loss of a job that a range still lets in", async () => {
    const text = (peers) => `select: { job: db }\ningress: [{ from: [${peers}] }]`;
    const range = "{ cidr: 10.0.0.0/24 }";
    const rig = await servedPolicies(RECORDS, [policy("db", text(`{ namespace: shop }, { job: api }, ${range}`))]);
    expect(lines(await preview(rig, "db", text(range), { headers: { "x-team": "default" } }))).toEqual([
      "loses other teams' jobs (default/db, line 2) default/db.web",
    ]);
  });

  test("lists losses first when there are more changes than it lists", async () => {
    const many = Array.from({ length: 50 }, (_, n) => workload(`j${n}x-1`, 1, [`10.1.0.${n + 1}`]));
    const text = (peer) => `select: {}\ningress: [{ from: [${peer}] }]`;
    const rig = await servedPolicies(
      [...many, workload("zed-1", 1, ["10.2.0.1"])],
      [policy("all", text("{ job: zed }"))],
    );
    const answer = await preview(rig, "all", text('{ job: "j*" }'));
    expect([answer.changes.length, answer.changes.filter(({ loses }) => loses).length]).toEqual([2_000, 51]);
    expect(answer.warnings).toEqual([{ line: null, message: "only 2000 changes are listed, losses first" }]);
  });

  test.each([
    ["a team's", DENY],
    [
      "the baseline's",
      cluster("deny", 'tier: baseline\nselect: { namespace: "*" }\ningress: [{ action: deny, from: [any] }]'),
    ],
  ])("of a turn to audit under %s default deny is refused, with a way that does open the job", async (_, deny) => {
    const rig = await servedPolicies(RECORDS, [deny, policy("db", DB_POLICY)]);
    const [{ message }] = (await preview(rig, "db", `${DB_POLICY}mode: audit`)).mistakes;
    expect(message).toContain(`${keyOf(deny)} would cut default/api.web to default/db.web. To open the job`);
    const advised = await preview(rig, "db", `select: { job: db }\n${/`(.*)`/.exec(message)[1]}`);
    expect(advised.changes).toContainEqual(expect.objectContaining({ peer: "anyone else", after: null }));

    // A new policy in audit cuts nothing, but nor is the job open.
    rig.setPolicies(deny);
    expect(await preview(rig, "db", `${DB_POLICY}mode: audit`)).toMatchObject({
      mistakes: [],
      droppedBy: [keyOf(deny)],
    });
  });
});
