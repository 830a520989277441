import { mkdirSync, rmSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import { commandLineOn } from "../cli/cli.ts";
import { startEnforcing } from "../lab/enforcing.ts";
import { Api, describeWith, eventually, job, lightProbe, openLab, program, REPO, task, until } from "../lab/index.ts";
import { useBrowser } from "../page/browser.ts";

// One repository's life, on a real cluster. Each test goes on from the one before.

const describe = await describeWith("nomad", "cni", "nft", "prometheus", "chromium");

const admits = (...jobs) =>
  `select: { job: db }\ningress:\n  - from: [{ job: [${jobs.join(", ")}] }]\n    ports: [5432]\n`;
const FIRST = admits("api", "report", "backup", "export");

describe("a repository of policies", () => {
  const open = useBrowser();
  let lab, cluster, root, db, api, prom;

  function save(path, text) {
    mkdirSync(dirname(join(root, path)), { recursive: true });
    writeFileSync(join(root, path), text);
  }
  function policy(args, env = { ...cluster.nomad.env, ...cluster.serve.env }) {
    return commandLineOn(lab.host, cluster.argv, env).run(["policy", ...args]);
  }
  const json = async (...args) => JSON.parse((await policy([...args, "--json"])).stdout);
  const reaches = async (from) => (await cluster.probe(from, [db.at(5432)]))[0] === "open";

  beforeAll(async () => {
    lab = await openLab();
    cluster = await startEnforcing(lab, { gate: ["node1", "node2"] });
    const { nomad, nodes, run } = cluster;
    root = join(lab.directory, "policies");
    await nomad.createNamespace("shop");
    const namespace = "shop";
    const batch = (id, extra) =>
      nomad.submit(job(id, { namespace, group: { Update: null }, extra: { Type: "batch", ...extra } }));
    let report;
    [db, api, prom, report] = await Promise.all([
      run("db", nodes[0], "cni/frontend", { namespace, listen: [5432] }),
      run("api", nodes[1], "cni/frontend", { namespace }),
      run("prom", nodes[1], "cni/frontend", { namespace }),
      run("report", nodes[1], "cni/frontend", { namespace }),
      batch("backup", { Periodic: { Enabled: true, SpecType: "cron", Spec: "0 0 29 2 *" } }),
      batch("export", { ParameterizedJob: {} }),
    ]);
    await report.stop();
    await until(async () => (await cluster.serve.api.get("/v1/allocations")).allocations.length === 3);
    await until(async () => (await cluster.serve.api.get("/v1/policies")).nodes.every(({ current }) => current));
  });
  afterAll(() => lab?.close());

  test("is validated with no cluster", async () => {
    save("README.md", "# The shop's policies");
    save("shop/db.yaml", FIRST);
    save("shop/scrape.yml", admits("prom"));
    const nowhere = `http://127.0.0.1:${await lab.freePort()}`;
    expect(await policy(["validate", root], { NOMAD_ADDR: nowhere, ALLOCWATCH_ADDR: nowhere })).toMatchObject({
      code: 0,
      stdout: "All 2 policies are valid.\n",
    });
  });

  test("writes nothing while one file is wrong", async () => {
    save("shpo/db.yaml", FIRST);
    expect(await policy(["apply", root])).toMatchObject({
      code: 2,
      stderr: expect.stringContaining("did you mean shop?"),
    });
    rmSync(join(root, "shpo"), { recursive: true });
    expect(await cluster.nomad.api.get("/v1/vars?namespace=*")).toEqual([]);
  });

  test("is applied, though either file alone would cut the other's peer", async () => {
    const { code, stdout } = await policy(["apply", root, "--author", "ada", "--wait"]);
    expect([code, stdout]).toEqual([0, expect.stringMatching(/^shop\/db: created.*\nshop\/scrape: created/)]);
    expect(stdout).toMatch(/narrows +shop\/api\.web +shop\/db\.web +ingress +all +5432\n/);
    const { versions } = await eventually(async () => {
      const log = await json("log");
      expect(log.versions).toHaveLength(4);
      return log;
    });
    expect(versions.map(({ name, action }) => `${name.split("~")[0]} ${action}`).reverse()).toEqual([
      "interim created",
      "db created",
      "scrape created",
      "interim deleted",
    ]);
    await until(async () => (await reaches(api)) && reaches(prom));
    expect((await policy(["get", "db", "--namespace", "shop"])).stdout).toBe(FIRST);
    const pairs = (await policy(["matrix", "--job", "db"])).stdout.matchAll(
      /^shop\/(\w+)\.web +shop\/db\.web +5432$/gm,
    );
    expect(Array.from(pairs, ([, from]) => from)).toEqual(["api", "backup", "export", "prom", "report"]);
  });

  test("is unchanged by an editor's line ends", async () => {
    save("shop/db.yaml", `\uFEFF${FIRST.replaceAll("\n", "\r\n")}`);
    expect(await policy(["diff", root, "--exit-code"])).toMatchObject({ code: 0, stdout: "No policy differs.\n" });
    expect((await json("apply", root)).policies.map(({ action }) => action)).toEqual(["unchanged", "unchanged"]);
  });

  test("shows in its diff that a stopped, a periodic and a parameterized job lose access", async () => {
    save("shop/db.yaml", admits("api"));
    rmSync(join(root, "shop/scrape.yml"));
    const { code, stdout, stderr } = await policy(["diff", root, "--exit-code"]);
    expect([code, stderr]).toEqual([1, ""]);
    expect(stdout).toContain("-  - from: [{ job: [api, report, backup, export] }]\n+  - from: [{ job: [api] }]\n");
    expect(stdout).toContain("--- shop/scrape\n+++ (deleted by --prune)\n");
    const losers = stdout.matchAll(/^loses +shop\/(\w+)\.web +shop\/db\.web +ingress +5432 +none$/gm);
    expect(Array.from(losers, ([, job]) => job)).toEqual(["backup", "export", "prom", "report"]);
  });

  test("prunes what it wrote, and nobody else's", async () => {
    await cluster.putPolicy("manual", "select: { job: api }\ningress: []", "shop");
    const theirs = join(lab.directory, "theirs");
    save("../theirs/shop/prom.yaml", "select: { job: prom }\ningress: []");
    expect((await policy(["apply", theirs, "--owner", "monitoring", "--prune"])).code).toBe(0);

    expect((await policy(["apply", root, "--prune", "--author", "grace", "--wait"])).code).toBe(0);
    expect((await json("list")).policies.map(({ name }) => name)).toEqual(["db", "manual", "prom"]);
    expect(await reaches(prom)).toBe(false);
    await until(() => reaches(api));

    rmSync(join(theirs, "shop/prom.yaml"));
    expect((await policy(["apply", theirs, "--owner", "monitoring", "--prune", "--allow-empty", "--wait"])).code).toBe(
      0,
    );
    expect((await json("list")).policies.map(({ name }) => name)).toEqual(["db", "manual"]);
  });

  test("denies a short job, which the command, the alert and the page name once it has gone", async () => {
    const { nomad, nodes, serve } = cluster;
    const machine = await lab.machine("prometheus");
    const settings = {
      global: { scrape_interval: "1s", evaluation_interval: "1s" },
      rule_files: [join(REPO, "deploy/prometheus/alerts.yml")],
      scrape_configs: [{ job_name: "allocwatch", static_configs: [{ targets: [new URL(serve.url).host] }] }],
    };
    await machine.start([
      await program("prometheus"),
      `--config.file=${machine.write("prometheus.yml", JSON.stringify(settings))}`,
      `--storage.tsdb.path=${join(machine.directory, "tsdb")}`,
      `--web.listen-address=${machine.address}:9090`,
    ]);

    // The metric is by the governed job, so it is the short job's own policy that stops it.
    save("shop/sneak.yaml", "select: { job: sneak }\negress: []");
    expect((await policy(["apply", root, "--wait"])).code).toBe(0);
    const tasks = [task("raw_exec", { command: "/bin/sh", args: ["-c", lightProbe(db.ips[0], 5432, 2)] })];
    const where = { namespace: "shop", node: nodes[1].name, network: "cni/frontend" };
    const sneak = job("sneak", { ...where, tasks, group: { Update: null }, extra: { Type: "batch" } });
    await nomad.submit(sneak);
    await until(async () => (await nomad.allocations(sneak))[0]?.ClientStatus === "complete");
    await until(async () => (await serve.api.get("/v1/allocations?job=sneak")).allocations.length === 0);

    await eventually(async () =>
      expect((await policy(["denials", "--job", "sneak"])).stdout).toMatch(
        /shop\/sneak\.web\[0\].* shop\/db\.web\[0\].* 5432\/tcp .* egress +dropped: no rule of shop\/sneak allowed it/,
      ),
    );
    const { page, says } = await open(`${serve.url}/?view=matrix`);
    await page.getByRole("link", { name: /sneak to db: .*dropped 5432\/tcp/ }).click();
    await page.getByRole("link", { name: "Why?" }).click();
    await says("#explanation", /no rule of shop\/sneak allowed it\. sneak\.web\[0\]/);
    await eventually(async () => {
      const { alerts } = (await new Api(lab, `http://${machine.address}:9090`).get("/api/v1/alerts")).data;
      const firing = alerts.flatMap(({ state, annotations }) => (state === "firing" ? annotations.summary : []));
      expect(firing).toContain("Network policy drops egress packets of shop/sneak.");
    });
  });

  test("finds in the log what a policy allowed before, and who says that they applied it", async () => {
    // Nomad's own tools change the text, and leave the last author's name beside it.
    const path = "/v1/var/allocwatch/policies/db?namespace=shop";
    const { Items } = await cluster.nomad.api.get(path);
    await cluster.nomad.api.put(path, { Items: { ...Items, policy: `# by hand\n${Items.policy}` } });
    await eventually(async () =>
      expect((await json("log", "db")).versions.map(({ author, text }) => [author, text])).toEqual([
        [null, `# by hand\n${admits("api")}`],
        ["grace", admits("api")],
        ["ada", FIRST],
      ]),
    );
    expect((await policy(["log", "scrape"])).stdout).toMatch(
      /^\S+Z +shop\/scrape +deleted\n\n\S+Z +shop\/scrape +created, by ada \(their own word\)\n.*job: \[prom\]/s,
    );
  });
});
