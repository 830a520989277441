import { readFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import { served } from "../api/served.ts";
import { PACKETS, startEnforcing } from "../lab/enforcing.ts";
import { describeWith, eventually, job, openLab, REPO, until } from "../lab/index.ts";
import { useBrowser } from "./browser.ts";
import { allocation } from "./records.ts";

const describe = await describeWith("chromium", "root", "cni", "nft");

describe("network policy on the page", () => {
  const open = useBrowser();
  let lab, cluster, db, api, guest;
  beforeAll(async () => {
    lab = await openLab();
    cluster = await startEnforcing(lab);
    const [one, two] = cluster.nodes;
    await cluster.putPolicy("db", { select: { job: "db" }, ingress: [{ from: [{ job: "api" }], ports: ["sql"] }] });
    [db, api, guest] = await Promise.all([
      cluster.run("db", one, "cni/dual", { ports: { sql: 5432 } }),
      cluster.run("api", two, "cni/dual"),
      cluster.run("guest", two, "cni/dual"),
    ]);
  });
  afterAll(() => lab?.close());

  const reaches = async (from, outcome) => (await cluster.probe(from, [db.at(5432)]))[0] === outcome;

  test("leads from an address in a log to the reason that its connection was dropped", async () => {
    const { page, says } = await open(`${cluster.serve.url}/?allocation=${db.id}`);
    await says("#policies", "default/db enforce ingress In force: its node has these rules.");
    await until(async () => (await reaches(guest, "dropped")) && reaches(api, "open"));

    await page.getByRole("link", { name: "allocwatch" }).click();
    await page.fill("#search", `${guest.ips[0]}:51234`);
    await page.locator("#list").getByRole("link", { name: "guest.web[0]" }).click();
    await says("#policies", "No policy governs it.");
    const denial = page.locator("#denials tr", { hasText: "guest.web[0]" });
    await says("#denials tr:has-text('guest.web')", /db\.web\[0\].* 5432\/tcp \(sql\) .*dropped by the receiver/);
    await denial.getByRole("link", { name: "Why?" }).click();
    await says(
      "#explanation",
      /^Then At .* was dropped: no rule of default\/db allowed it.* Now Denied: guest\.web\[0\].*ingress is denied.*no rule of default\/db allows it/,
    );

    await page.goto(`${cluster.serve.url}/?allocation=${db.id}`);
    await page.getByLabel("From", { exact: true }).fill("api");
    await page.getByLabel("Port", { exact: true }).fill("sql");
    await page.getByRole("button", { name: "Explain" }).click();
    await page.reload();
    await says("#explanation", /^Allowed: api\.web\[0\].*ingress is allowed/);
  });

  test("reaches every denial, draws the reason in sight, and still has them when the allocation has ended", async () => {
    const brief = await cluster.run("brief", cluster.nodes[1], "cni/dual");
    const ports = Array.from({ length: 25 }, (_, n) => db.at(7_000 + n));
    await cluster.probe(brief, ports);
    const { page, says } = await open(`${cluster.serve.url}/?allocation=${brief.id}`);
    await says("#denials", "5 earlier ones are not shown.");
    await page.getByRole("link", { name: "Show more" }).click();
    const whys = page.getByRole("link", { name: "Why?" });
    await until(async () => (await whys.count()) === 25);

    await whys.first().click();
    await says("#explanation", /Now Denied: brief/);
    await eventually(async () => {
      const { y, height } = await page.locator("#explanation").boundingBox();
      expect([y >= 0, y + height <= page.viewportSize().height]).toEqual([true, true]);
    });
    expect(await whys.count()).toBe(25);

    await brief.stop();
    await page.goto(`${cluster.serve.url}/?allocation=${brief.id.slice(0, 8)}`);
    await says("#record", "It may have ended");
    await says("#history", `${brief.ips[0]} brief.web[0]`);
    await says("#denials", /brief\.web\[0\].*db\.web\[0\].*dropped/);
    await whys.first().click();
    await says("#explanation", /^Then At .* was dropped: no rule of default\/db allowed it.* versions: default\/db$/);
    await page.locator("#explanation").getByRole("link", { name: "default/db" }).click();
    await says("#policy", /Text .*"select"/);
    await says("#versions", "created");
    for (const word of ["brief", brief.id.slice(0, 8)]) {
      await page.goto(`${cluster.serve.url}/?q=${word}`);
      await says("#holders", new RegExp(`Earlier addresses.*${brief.ips[0]} brief`));
    }
  });

  test("shows a port on the host only where it answers there", async () => {
    const mapped = await cluster.run("mapped", cluster.nodes[0], "bridge", { ports: { http: 80 } });
    const [answers, refuses] = [mapped.mapped("http"), db.mapped("sql")];
    expect(await cluster.probe({ node: cluster.nodes[1] }, [answers, refuses])).toEqual(["open", "ECONNREFUSED"]);
    const { page, says, text } = await open(`${cluster.serve.url}/?allocation=${mapped.id}`);
    await says("#record", `On the host http 80 ${answers.ip}:${answers.port}`);
    await page.goto(`${cluster.serve.url}/?allocation=${db.id}`);
    await says("#record", "sql 5432");
    expect(await text("#record")).not.toMatch(new RegExp(`On the host|:${refuses.port}`));
  });

  test("says when a policy is not enforced, and when it has a mistake", async () => {
    await cluster.putPolicy("hosted", { select: { job: "hosted" }, ingress: [] });
    const [{ ID }] = await cluster.nomad.run(job("hosted"));
    const { says } = await open(`${cluster.serve.url}/?allocation=${ID}`);
    await says("#policies", /default\/hosted enforce ingress Not enforced: .*network/);
    await cluster.putPolicy("hosted", "select: {}\ningres: []");
    await says("#policies", /hosted has a mistake.*ingres/);
    await says("#problem", "these policies have mistakes: default/hosted");
  });

  test("shows the cluster policy by which the firewall recipe keeps a job's neighbour from a machine outside", async () => {
    const [outside, allowed, neighbour] = await Promise.all([
      lab.machine("outside"),
      cluster.run("caller", cluster.nodes[0], "bridge"),
      cluster.run("neighbour", cluster.nodes[0], "bridge"),
      cluster.nomad.createNamespace("allocwatch"),
    ]);
    await outside.start([...PACKETS, "listen", "5432"]);
    const set = ["--set", "api=namespace=default&job=caller"];
    await outside.run([...cluster.argv, "nft", ...set, "--shared", "--once"], cluster.serve.env);
    await outside.run(["nft", "-f", join(REPO, "deploy/examples/database.nft")]);
    const outcomes = async () =>
      String(
        await Promise.all(
          [allowed, neighbour].map((from) => cluster.probe(from, [{ ip: outside.address, port: 5432 }])),
        ),
      );
    await until(async () => (await outcomes()) === "open,open");

    const [, policy] = /```yaml\n(tier.*?)```/s.exec(readFileSync(join(REPO, "docs/recipes.md"), "utf8"));
    const adapted = policy.replace("192.0.2.50", outside.address).replace("job: api", "job: caller");
    await cluster.putPolicy("database", adapted, "allocwatch");
    const { says } = await open(`${cluster.serve.url}/?allocation=${neighbour.id}`);
    await says("#policies", "allocwatch/database enforce egress admin, priority 100 In force");
    await says("#policies", "allocwatch/database, line 4 egress { action: deny, to: [{ cidr: ");
    await until(async () => (await outcomes()) === "open,dropped");
  });

  test("with policies and history off, nothing of them is shown or asked for again", async () => {
    const shop = allocation("shop", ["10.0.0.7"]);
    const { url, publish } = await served([shop]);
    const { page, says, text } = await open(`${url}/?allocation=${shop.id}`);
    for (const state of ["stopping", "disconnected"]) {
      await says("#record", "10.0.0.7");
      publish({ ...shop, state });
      await says("#record", state);
    }
    await page.getByRole("link", { name: "look up" }).click();
    await says("#list", "shop.web[0]");
    expect(await text("#search-view")).not.toMatch(/held|history/i);
    await page.goBack();
    await says("#record", "10.0.0.7");
    expect(await text("body")).not.toMatch(/polic|denial|explain|history|service says/i);
    const asked = await page.evaluate(() => performance.getEntriesByType("resource").map(({ name }) => name));
    expect(asked.filter((name) => /policies|history/.test(name))).toEqual([expect.stringContaining("/v1/history")]);
  });
});
