import { expect, test } from "vitest";
import { describeWith, eventually } from "../lab/index.ts";
import { useBrowser } from "./browser.ts";
import { DB_TEXT, estate } from "./estate.ts";

const describe = await describeWith("chromium");
const PHONE = { viewport: { width: 375, height: 700 } };

describe("the views of policies", () => {
  const open = useBrowser();
  const cell = (page, name) => page.locator("#matrix").getByRole("link", { name });
  const overflow = (page) => page.evaluate(() => document.documentElement.scrollWidth - innerWidth);

  test("give each one's state, mistakes, text and earlier versions, and the nodes that are behind", async () => {
    const rig = await estate(2);
    const { page, says, text } = await open(rig.url);
    await page.getByRole("link", { name: "Policies" }).click();
    await says("#policy-list", "shop/db enforced enforce ingress team 1 allocation: db");
    expect(await text("#policy-list")).not.toContain("behind");

    const faulty = `${DB_TEXT}<img src=x>: 1\n`;
    rig.write("shop", "db", DB_TEXT.replace("5432", "5433"));
    rig.write("shop", "db", faulty, [{ line: 5, message: "unknown key `<img src=x>`" }]);
    await says("#policy-list tbody tr:first-child", /^shop\/db pending, has a mistake, behind: worker-3/);
    await page.getByLabel("Filter").fill("shop mistaken");
    await says("#policy-list", "No policy matches.");
    await page.getByLabel("Filter").fill("shop/db");
    await page.locator("#policy-list").getByRole("link", { name: "shop/db" }).click();
    await says(
      "#policy",
      /last valid version stands\. Line 5: unknown key <img src=x> Nodes that are behind .*worker-3/,
    );
    expect(await text("#policy .listing .bad")).toBe("<img src=x>: 1");
    await says("#versions", /changed, with a mistake ada Show .* changed ada Show .* created ada Show/);
    await page.getByRole("link", { name: "Show" }).nth(1).click();
    await says("#versions .listing", "ports: [5433]");
    await rig.settle();
    await says("#policy", "State enforced");
  });

  test("show a team its own, and of a cluster policy the rules", async () => {
    const { url } = await estate(2);
    const { page, says, text } = await open(`${url}/?view=policies`, { extraHTTPHeaders: { "x-team": "shop" } });
    await says("#versions", "shop/db");
    await says("#policy-list", "allocwatch/closed");
    expect(await text("main")).not.toContain("billing");
    await page.getByRole("link", { name: "allocwatch/closed" }).click();
    await says("#policy", /Rules .*line 5 ingress { action: deny, from: \[any\] }/);
    await page.getByRole("link", { name: "Matrix" }).click();
    await cell(page, "outside to db: nothing; dropped 5432/tcp").click();
    await says("#cell", "10.0.1.8");
    expect(await text("main")).not.toMatch(/billing|service says/);
  });

  test("lead from a cell of the matrix to its explanation, and to a denial whose sender has gone", async () => {
    const rig = await estate(1);
    const { page, says } = await open(`${rig.url}/?view=matrix`);
    await cell(page, "api to db: 5432").click();
    await says("#cell", "From shop/api.web to shop/db.web The policies allow 5432.");
    await says("#explanation", /^Allowed: api\.web\[0\].* on 5432/);
    await page.getByLabel("The port to explain").fill("22");
    await page.getByRole("button", { name: "Explain this port" }).click();
    await says("#explanation", /^Denied: api.* on 22/);
    await cell(page, "search to db: nothing").click();
    await says("#explanation", /^Denied: search.*no rule of shop\/db allows it/);
    await cell(page, "outside to web: 443").click();
    await says("#cell", "anyone else 443");
    await cell(page, "api to cache: all; would drop 6379/tcp").waitFor();

    rig.publish(rig.of("shop/mailer").id);
    await cell(page, "mailer to db: dropped 5432/tcp").click();
    await page.getByRole("link", { name: "Why?" }).click();
    await says("#explanation", /^Then At .* was dropped: no rule of shop\/db allowed it\. mailer\.web\[0\]/);
  });

  test("fit a screen with 200 jobs, put denials first, and reach every pair", async () => {
    const { url } = await estate(20);
    const { page, says, names } = await open(`${url}/?view=matrix`, { viewport: { width: 1280, height: 800 } });
    await says("#matrix", "1 to 15 of 201");
    expect((await names("#matrix")).slice(0, 3)).toEqual(["shop/api", "shop/cache", "shop/db"]);
    const hidden = await page.locator(".matrix").evaluate((box) => box.scrollWidth - box.clientWidth);
    expect([hidden, (await overflow(page)) > 0]).toEqual([0, false]);
    await page.getByLabel("Receivers").fill("team-20/db");
    await page.getByLabel("Senders").fill("team-19/api");
    await cell(page, "team-19/api to db: nothing").click();
    await says("#explanation", /^Denied: api/);
  });

  test("fit a phone, where each receiver lists who may reach it and who has tried", async () => {
    const { url } = await estate(20);
    const { page, says } = await open(`${url}/?view=matrix&receivers=shop/db`, PHONE);
    await says(
      "#matrix tbody",
      /^shop\/db billing\/report ✕ dropped 5432\/tcp shop\/api ◐ 5432 shop\/backup ◐ 5432 shop\/mailer ✕/,
    );
    await cell(page, /^shop\/mailer/).click();
    await says("#explanation", /^Denied/);
    await eventually(async () => expect((await page.locator("#cell h2").boundingBox()).y).toBeLessThan(700));
    for (const [query, part] of [
      ["view=matrix", "#matrix"],
      ["view=policies", "#policy-list"],
      ["policy=shop/api", "#policy"],
    ]) {
      await page.goto(`${url}/?${query}`);
      await says(part, "shop/api");
      expect(await overflow(page)).toBeLessThanOrEqual(0);
    }
  });
});
