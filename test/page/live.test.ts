import { expect, test } from "vitest";
import { served } from "../api/served.ts";
import { describeWith, until } from "../lab/index.ts";
import { address, filed } from "../model/samples.ts";
import { useBrowser } from "./browser.ts";
import { allocation, numbered } from "./records.ts";

const describe = await describeWith("chromium");

const shop = allocation("shop", ["10.0.0.7", "fd00::7"], { state: "starting" });
const failing = (answeredAt) => [{ name: "nomad", state: "failing", message: "refused", answeredAt, nodes: null }];

describe("the page, while things change", () => {
  const open = useBrowser();

  /** Opens the page, and waits until it follows the feed. */
  async function watching(records, query = "") {
    const service = await served(records);
    const opened = await open(`${service.url}/${query}`);
    await until(() => service.parking.size > 0);
    return { ...service, ...opened };
  }

  test.each([
    ["#list", ""],
    ["#record", `?allocation=${shop.id}`],
  ])("an address that is selected in %s stays selected", async (panel, query) => {
    const other = allocation("other", ["10.0.0.8"]);
    const { page, publish, says } = await watching([other, shop], query);
    await page.locator(`${panel} .ip`, { hasText: "fd00::7" }).selectText();
    const addresses = [address("10.0.0.9"), address("fd00::7")];
    publish(other.id, allocation("earlier"), { ...shop, state: "stopping", addresses });
    await says(panel, /stopping.*10\.0\.0\.9/);
    expect(await page.evaluate(() => String(getSelection()))).toBe("fd00::7");
  });

  test("each change says what changed", async () => {
    const { publish, says } = await watching([shop]);
    const service = { name: "www", provider: "nomad", address: null, port: 80, tags: [], health: "none" };
    let latest = shop;
    for (const [fields, told] of [
      [{ state: "running" }, "state starting → running"],
      [{ addresses: [address("10.0.0.8")] }, "−10.0.0.7 −fd00::7 +10.0.0.8"],
      [{ addresses: [address("10.0.0.8", { sources: ["agent"] })] }, "addresses.sources changed"],
      [{ addresses: [address("10.0.0.8", { conflict: true })] }, "conflicts none → 10.0.0.8 −10.0.0.8"],
      [{ services: [service] }, "services none → www"],
      [{ services: [{ ...service, tags: ["v2"] }] }, "services.tags changed"],
      [{ health: "failing" }, "health none → failing"],
    ]) {
      latest = { ...latest, ...fields };
      publish(latest);
      await says("#changes > li:first-child", `shop.web[0] ${told}`);
    }
  });

  test("a mass change is not followed to its end, and the page says so", async () => {
    const { publish, says } = await watching([]);
    publish(...numbered(600));
    await says("#changes > li:first-child", "Not all of those changes are listed");
    await says("#list", "1 to 100 of 600");
  });

  test("the stale banner says since when, and stays in sight", async () => {
    const { page, setHealth, says } = await watching(numbered(100));
    await says("#list", "shop.web[99]");
    const toldStale = page.waitForRequest(/v1\/events.*stale=true/);
    setHealth({ stale: true, sources: failing("2020-01-31T03:12:00.000Z") });
    await says("#problem", /Stale since 2020-01-31 03:12:00\..*nomad: refused/);
    await page.getByText("shop.web[99]").scrollIntoViewIfNeeded();
    expect(await page.evaluate(() => scrollY)).toBeGreaterThan(1_000);
    expect((await page.locator("#problem").boundingBox()).y).toBe(0);

    // It tells the service what it last saw, so a recovery between two queries is not missed.
    await toldStale;
    setHealth({ stale: false, sources: [] });
    await page.waitForSelector("#problem", { state: "hidden" });
  });

  test("the columns stay where they are when a pending row appears", async () => {
    const { page, publish, says } = await watching([shop]);
    await says("#list", "shop.web[0]");
    const columns = () => page.$$eval("#list th", (all) => all.map((head) => head.getBoundingClientRect().x));
    const before = await columns();
    expect(new Set(before).size).toBe(5);
    publish(allocation("a-much-longer-name", [], { addressStatus: "pending", state: "disconnected" }));
    await says("#list", "pending");
    expect(await columns()).toEqual(before);
  });

  test("a page that is opened while the feed is stale does not make up a time", async () => {
    const { url, setHealth } = await served([shop]);
    setHealth({ stale: true, problem: "Redis is away" });
    const { says } = await open(`${url}/?q=10.0.0.1`);
    await says("#problem", /Stale since before \d{4}-.*Redis is away/);
    await says("#list", "No allocation is known to hold 10.0.0.1 now.");
  });

  test("before the first snapshot it says why there is none, and lists it once it is there", async () => {
    const { url, feed, setHealth } = await served(null);
    setHealth({ stale: true, sources: failing(null) });
    const { text, says, lists } = await open(url);
    await says("#problem", "refused");
    expect(await text("main")).toBe("");
    feed.replace(1, filed([shop]));
    await lists("shop.web[0]");
    expect(await text("#changes")).toBe("None since this page was opened.");
  });

  test("an allocation that ends while it is open says so", async () => {
    const { publish, says } = await watching([shop], `?allocation=${shop.id.slice(0, 8)}`);
    await says("#record", shop.id);
    publish(shop.id);
    await says("#record", "No live allocation has the ID");
  });

  test("follows the system's colour scheme", async () => {
    const { page } = await watching([]);
    const background = () => page.evaluate("getComputedStyle(document.body).backgroundColor");
    const light = await background();
    await page.emulateMedia({ colorScheme: "dark" });
    expect(await background()).not.toBe(light);
  });
});
