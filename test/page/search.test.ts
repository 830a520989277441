import { expect, test } from "vitest";
import { served } from "../api/served.ts";
import { describeWith, eventually, until } from "../lab/index.ts";
import { address, NODE } from "../model/samples.ts";
import { useBrowser } from "./browser.ts";
import { allocation, numbered } from "./records.ts";

const describe = await describeWith("chromium");

const disputed = (fields = {}) => [address("10.60.0.5", { conflict: true, ...fields })];
const CLUSTER = [
  allocation("api", ["10.70.0.7", "fd00:20::12:3"]),
  allocation("blind", [], { addressStatus: "unobserved", network: null }),
  allocation("cache", ["10.70.0.71"], { network: "bridge" }),
  allocation("db", ["110.70.0.7", "10.80.0.25"], { state: "stopping" }),
  allocation("proxy", [], { addressStatus: "host", network: null }),
  allocation("vm-a", disputed()),
  allocation("vm-b", disputed(), { node: { ...NODE, id: "node-2", name: "worker-2" } }),
];

describe("searching on the page", () => {
  const open = useBrowser();

  test("a whole IP matches exactly", async () => {
    const { page, lists, says } = await open((await served(CLUSTER)).url);
    await page.fill("#search", "10.70.0.7");
    await lists("api.web[0]");
    await page.fill("#search", "10.80.0.2");
    await says("#list", "No allocation holds 10.80.0.2 now.");
    await lists();
    await page.fill("#search", "010.70.0.7");
    await says("#list", "octal");
  });

  test("finds an address however a log writes it, and whatever is on screen", async () => {
    const { page, lists } = await open((await served(CLUSTER)).url);
    // Each search has another result than the one before, so none can pass on an old one.
    for (const [text, ...jobs] of [
      ["FD00:0020:0000:0000:0000:0000:0012:0003", "api"],
      ["::ffff:10.70.0.71", "cache"],
      ["[fd00:20::12:3]", "api"],
      ["110.70.0.7:443", "db"],
      ["10.70.0.0/24", "api", "cache"],
      ["192.0.2.10", "proxy"],
      ["bridge", "cache"],
      ["unobserved", "blind"],
      ["stopping", "db"],
      ["host 192.0.2.10", "proxy"],
      ["10.60.0.5 conflict", "vm-a", "vm-b"],
    ]) {
      await page.fill("#search", text);
      await lists(...jobs.map((job) => `${job}.web[0]`));
    }
  });

  test("keeps the search and the filter in the URL, through a reload and a visit to an allocation", async () => {
    const { page, lists, says } = await open((await served(CLUSTER)).url);
    await page.getByRole("link", { name: "Conflicts" }).click();
    await page.fill("#search", "worker-1");
    await lists("vm-a.web[0]");
    const copied = await open(page.url());
    await copied.lists("vm-a.web[0]");

    await page.reload();
    await page.getByRole("link", { name: "vm-a.web[0]" }).click();
    await says("#record", "10.60.0.5 the group eth0 cluster nomad");
    await page.goBack();
    await lists("vm-a.web[0]");
    expect(await page.inputValue("#search")).toBe("worker-1");
    await says("[aria-current=true]", "Conflicts 1");
  });

  test("a conflict names the other claimant, and the fix", async () => {
    const { page, names, says } = await open((await served(CLUSTER)).url);
    await page.getByRole("link", { name: "conflict", exact: true }).first().click();
    await says(".conflict", /also claimed by vm-b\.web\[0\] .* running on worker-2 Stop one of them.*--node-scoped/);
    expect(await names(".conflict")).toEqual(["vm-b.web[0]"]);
  });

  test("a node-scoped conflict names only the claimants on that node", async () => {
    const on = (job, id) => allocation(job, disputed({ scope: "node" }), { node: { ...NODE, id } });
    const records = [on("a", "node-1"), on("b", "node-1"), on("c", "node-2"), on("d", "node-2")];
    const { names, says } = await open(`${(await served(records)).url}/?allocation=${records[0].id}`);
    await says(".conflict", "also claimed by");
    expect(await names(".conflict")).toEqual(["b.web[0]"]);
  });

  test("an unobserved allocation has its reason and its fix on screen", async () => {
    const { page, says } = await open((await served(CLUSTER)).url);
    const fix = /unobserved: no source sees .*allocwatch agent.* on worker-1 .*--agent-url/;
    await says("#list", fix);
    await page.getByRole("link", { name: "blind.web[0]" }).click();
    await says("#record", fix);
  });

  test("a line from a log finds its addresses' holders, and a node's port its owner", async () => {
    const behind = (job, hostPort) =>
      allocation(job, [address("172.26.64.2", { scope: "node" })], {
        ports: [{ label: "http", hostIp: NODE.address, hostPort, port: 80 }],
      });
    const { page, lists, says } = await open((await served([...CLUSTER, behind("one", 1), behind("two", 2)])).url);
    await page.fill("#search", "Dec 29 smtpd[81]: lost connection from unknown[10.70.0.7] to db/10.80.0.25:5432");
    await lists("api.web[0]", "db.web[0]");
    await says("#list", "Showing who has 10.70.0.7 or 10.80.0.25.");
    await page.fill("#search", "192.0.2.10:2");
    await lists("two.web[0]");
    await page.fill("#search", "192.0.2.0/24");
    await lists("one.web[0]", "proxy.web[0]", "two.web[0]");
    await says("#list", "port 192.0.2.10:1");
  });

  test("at every width, nothing leaves its place and no address is cut", async () => {
    const longest = "fd00:1111:2222:3333:4444:5555:6666:7777";
    const ports = [{ label: "http", hostIp: longest, hostPort: 24_000, port: 80 }];
    const tags = ["traefik.enable=true", `traefik.http.routers.${"shop-".repeat(20)}.rule=Host(\`shop.example.com\`)`];
    const services = [{ name: "www", provider: "nomad", address: longest, port: 8080, tags, health: "passing" }];
    const node = { ...NODE, name: "ip-10-200-100-100.eu-central-1.compute.internal" };
    const long = allocation("x".repeat(120), [longest], { network: "bridge", ports, services, node });
    const { url, publish, parking } = await served([...CLUSTER, { ...long, addresses: [] }]);
    const { page, says } = await open(url);
    await until(() => parking.size > 0);
    publish(long);
    await says("#changes", longest);
    const faults = () =>
      page.$$eval("main *", (all) =>
        all.flatMap((node) => {
          const { right, height } = node.getBoundingClientRect();
          const room = node.parentElement.closest("td, main > *, main").getBoundingClientRect().right;
          // With its port, the longest address is wider than a phone.
          const isCut = node.matches(".ip") && height > 25 && !(innerWidth < 500 && node.textContent.includes("]:"));
          return right > Math.min(room, innerWidth) + 1 || isCut
            ? `${node.tagName} ${node.textContent.slice(0, 50)}`
            : [];
        }),
      );
    for (const [panel, text] of [
      ["#list", "fd00:20::12:3"],
      ["#record", `[${longest}]:24000`],
    ]) {
      if (panel === "#record") await page.locator("#list .name", { hasText: "xxx" }).click();
      await says(panel, text);
      for (const width of [390, 768, 900, 1_140, 1_280, 1_920]) {
        await page.setViewportSize({ width, height: 700 });
        expect(await faults(), `${panel} at ${width} px`).toEqual([]);
      }
    }
  });

  test("an empty cluster says that it is empty", async () => {
    const { page, says } = await open((await served([])).url);
    await says("#list", "The cluster has no live allocations.");
    await page.fill("#search", "shop");
    await says("#list", "No allocation matches.");
  });

  test("pages through 100,000 allocations, finds and follows any one, and downloads little", async () => {
    const records = numbered(100_000);
    const { url, publish } = await served(records);
    const { page, lists, says } = await open(url);
    const pageOf = (start) => records.slice(start, start + 100).map(({ name }) => name);
    await lists(...pageOf(0));
    await page.getByRole("link", { name: "Next" }).click();
    await lists(...pageOf(100));
    await says("#list", "101 to 200 of 100,000");
    await page.getByRole("link", { name: "Previous" }).click();
    await lists(...pageOf(0));

    await page.fill("#search", "10.1.134.159");
    await lists("shop.web[99999]");
    publish("id99999", { ...records[99_999], id: "heir", name: "heir.web[0]" });
    await lists("heir.web[0]");
    const sizes = await page.evaluate(() => performance.getEntriesByType("resource").map((r) => r.decodedBodySize));
    expect(Math.max(...sizes)).toBeLessThan(100_000);
    await eventually(async () => expect(await page.locator("#changes > li").count()).toBe(2));
  });
});
