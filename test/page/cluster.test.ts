import { join } from "node:path";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { jobAt, published } from "../client/rig.ts";
import { startCountingProxy } from "../e2e/counting-proxy.ts";
import { Api } from "../lab/http.ts";
import {
  describeWith,
  job,
  mockTask,
  openLab,
  program,
  record,
  service,
  startConsul,
  startNode,
  startNomad,
  startRedis,
  startServe,
  until,
} from "../lab/index.ts";
import { authority } from "../security/pki.ts";
import { useBrowser } from "./browser.ts";

const describe = await describeWith("chromium", "mock_driver", "consul", "redis-server", "openssl", "traefik");

describe("the page on a real cluster", () => {
  const open = useBrowser();
  let lab, nomad, consul, node;
  beforeAll(async () => {
    lab = await openLab();
    [nomad, consul] = await Promise.all([startNomad(lab, { acl: true }), startConsul(lab)]);
    node = await startNode(nomad, { consul });
  });
  afterAll(() => lab?.close());

  async function serveFor(options) {
    const serve = await startServe(lab, {
      ...options,
      env: { ...nomad.env, NOMAD_TOKEN: nomad.token, ...options.env },
    });
    onTestFinished(() => serve.process.kill());
    return serve;
  }

  test("over TLS and behind a token, keeps a link through the sign-in, and owns up to what a restart lost", async () => {
    const tls = await (await authority(lab)).issue("IP:127.0.0.1");
    const markup = "<b>x<img>";
    const [serve] = await Promise.all([
      serveFor({ env: { ALLOCWATCH_TOKEN: "s3cret" }, args: ["--tls-cert", tls.cert, "--tls-key", tls.key], tls }),
      nomad.run(jobAt("shop", "10.0.10.2")),
      nomad.run(jobAt("other", "10.0.10.20")),
    ]);
    // Chromium knows nothing of the lab's authority.
    const { page, says, lists, signIn } = await open(`${serve.url}/?q=10.0.10.2`, { ignoreHTTPSErrors: true });
    await page.waitForSelector("#token:focus");
    await signIn("wrong");
    await says("#problem", "not accepted");
    await signIn(" s3cret ");
    await lists("shop.web[0]");
    await says("#sources", "nomad ok");
    expect(page.url()).toBe(`https://127.0.0.1:${serve.port}/?q=10.0.10.2`);

    await nomad.run(jobAt(markup, "10.0.10.2"));
    await lists(`${markup}.web[0]`, "shop.web[0]");
    await says("#changes", "−10.0.10.2");
    expect(await page.locator("main b, img").count()).toBe(0);

    await serve.process.kill();
    await says("#problem", /Stale since \d{4}-.*cannot be reached/);
    await lists(`${markup}.web[0]`, "shop.web[0]");
    await nomad.purge({ ID: markup });
    await serve.process.start();
    await lists("shop.web[0]");
    await says("#changes", "Some changes may have been missed");
    await page.waitForSelector("#problem", { state: "hidden" });

    await page.click("#logout");
    await page.waitForSelector("#token:focus");
    await lists();
  });

  test("shows an address and a check's result that come from Consul, and Consul's failure", async () => {
    const Checks = [{ Name: "up", Type: "script", Command: "/bin/true", Interval: 3600e9, Timeout: 1e9 }];
    const Services = [service("cache", "consul", { AddressMode: "driver", PortLabel: "6379", Checks })];
    const [serve, [{ ID }]] = await Promise.all([
      serveFor({ env: consul.env }),
      nomad.run(job("cache", { tasks: [mockTask({ driver_ip: "10.0.11.2" }, { Services })] })),
    ]);
    const { says, code } = await open(`${serve.url}/?allocation=${ID}`);
    await says("#record", /10\.0\.11\.2 task main cluster consul/);
    await says("#record", "cache consul 10.0.11.2:6379 passing");
    await says("#sources", "consul ok");

    const [check] = Object.keys(await node.consul.api.get("/v1/agent/checks"));
    await node.consul.api.put(`/v1/agent/check/fail/${check}`);
    await says("#record", "Health failing Ready no");
    await says("#changes", "health passing → failing");
    await says("#record .bad", 'the check "up" of the service cache');
    const [path] = await code("#record");
    expect((await consul.api.get(path))[0].Checks).toContainEqual(
      expect.objectContaining({ Name: "up", Status: "critical" }),
    );

    await consul.process.kill();
    await says("#problem", /^Warning: addresses and health .* may be out of date \(consul: /);
    await says("#record", "10.0.11.2");
  });

  test("on a standby, lasts through a failing Redis and a takeover, and misses no change", async () => {
    const redis = await startRedis(lab);
    const writer = await serveFor({ env: redis.env });
    const standby = await serveFor({ env: redis.env });
    const { page, says, text, lists } = await open(`${standby.url}/?q=10.0.12.0/24`);
    await says("#about", "redis · standby");
    await nomad.run(jobAt("first", "10.0.12.2"));
    await lists("first.web[0]");

    redis.process.pause();
    await says("#problem", /Stale since .*Redis/);
    await lists("first.web[0]");
    redis.process.resume();
    await page.waitForSelector("#problem", { state: "hidden" });

    await standby.process.kill();
    await says("#problem", "cannot be reached");
    await nomad.run(jobAt("second", "10.0.12.3"));
    await standby.process.start();
    await says("#changes", /second\.web\[0\][^[]*\+10\.0\.12\.3/);
    await writer.process.stop();
    await says("#about", "redis · writer");
    await lists("first.web[0]", "second.web[0]");
    expect(await text("#changes")).not.toContain("missed");
  });

  test("with a Nomad token, shows a team only its own allocations", async () => {
    await nomad.createNamespace("team");
    await nomad.api.put("/v1/acl/policy/team", { Name: "team", Rules: 'namespace "team" { policy = "read" }' });
    const [serve, token, [theirs]] = await Promise.all([
      serveFor({ args: ["--accept-nomad-tokens"] }),
      nomad.api.put("/v1/acl/token", { Type: "client", Policies: ["team"] }),
      nomad.run(jobAt("theirs", "10.0.14.2")),
      nomad.run(jobAt("ours", "10.0.14.2", { namespace: "team" })),
    ]);
    const { page, says, text, lists, signIn } = await open(serve.url);
    await says("#login", "Sign in with your Nomad token");
    await signIn(token.SecretID);
    await lists("ours.web[0]");
    await page.getByRole("link", { name: "conflict", exact: true }).click();
    await says(".conflict", "an allocation that you may not see");
    await says("#history", "ours.web[0]");
    expect(await text("body")).not.toContain("theirs");
    await page.goto(`${serve.url}/?allocation=${theirs.ID}`);
    await says("#record", "No live allocation that you may see has the ID");
  });

  test("with a task's identity, shows that allocation and no error", async () => {
    const spec = jobAt("self", "10.0.15.2");
    spec.TaskGroups[0].Tasks[0].Identity = { File: true };
    const [serve, [{ ID }]] = await Promise.all([
      serveFor({ args: ["--accept-nomad-tokens", "--policies"], env: { ALLOCWATCH_AGENT_TOKEN: "agents" } }),
      nomad.run(spec),
    ]);
    const file = join(node.dataDir, "alloc", ID, "main/secrets/nomad_token");
    const { page, says, text, lists, signIn } = await open(`${serve.url}/?allocation=${ID}`);
    await signIn(await until(() => node.machine.run(["cat", file])));
    await says("#record", "10.0.15.2");
    await says("#history", "self.web[0]");
    await says("#denials", "None.");
    expect(await text("body")).not.toMatch(/service says|null/);
    await page.getByRole("link", { name: "allocwatch" }).click();
    await lists("self.web[0]");
  });

  test("forgets a token that is revoked, and sends nothing more", async () => {
    const serve = await serveFor({ args: ["--token-file", lab.host.write("page-token", "first")] });
    const { page, says, signIn } = await open(serve.url);
    await signIn("first");
    await says("#list", "All");
    lab.host.write("page-token", "second");
    await says("#problem", "not accepted, and has been forgotten");
    expect(await page.evaluate(() => sessionStorage.length)).toBe(0);
    const sent = [];
    page.on("request", (request) => sent.push(request.url()));
    await page.evaluate(() => dispatchEvent(new PopStateEvent("popstate")));
    await page.waitForSelector("#list >> text=the token was refused", { state: "attached" });
    expect(sent).toEqual([]);
  });

  test("behind a TLS proxy that answers 502, and when the service is back before Nomad, the rows stay", async () => {
    const toNomad = await startCountingProxy(lab, nomad.api.url);
    const [serve, tls, port] = await Promise.all([
      serveFor({ args: ["--history", "0"], env: { NOMAD_ADDR: toNomad.url } }),
      authority(lab).then((ca) => ca.issue("IP:127.0.0.1")),
      lab.freePort(),
      nomad.run(jobAt("kept", "10.0.16.2")),
    ]);
    const routes = {
      http: {
        routers: { page: { rule: "PathPrefix(`/`)", service: "page", tls: {} } },
        services: { page: { loadBalancer: { servers: [{ url: serve.url }] } } },
      },
      tls: { certificates: [{ certFile: tls.cert, keyFile: tls.key }] },
    };
    const proxy = await lab.host.start(
      [
        await program("traefik"),
        "--global.checkNewVersion=false",
        "--global.sendAnonymousUsage=false",
        `--entryPoints.page.address=127.0.0.1:${port}`,
        `--providers.file.filename=${lab.host.write("page-routes.yml", JSON.stringify(routes))}`,
      ],
      { ready: () => new Api(lab, `https://127.0.0.1:${port}`, tls).text("/readyz") },
    );
    onTestFinished(() => proxy.kill());
    const { page, says, text, lists } = await open(`https://127.0.0.1:${port}/?q=10.0.16.2`, {
      ignoreHTTPSErrors: true,
    });
    await lists("kept.web[0]");
    await page.waitForFunction(() =>
      performance.getEntriesByType("resource").some(({ name }) => name.includes("history")),
    );
    expect(await text("#search-view"), "with --history 0").not.toMatch(/held|history|service says/i);

    toNomad.setAway(true);
    await serve.process.kill();
    await says("#problem", /Stale since \d{4}-.*a proxy answers 502/);
    await page.fill("#search", "10.0.16.27");
    await says("#list", "What is below answers what you asked before.");
    await lists("kept.web[0]");

    const restarted = serve.process.start();
    await says("#problem", /Stale since \d{4}-.*The service says/);
    await says("#list .outdated", "The service says");
    await lists("kept.web[0]");
    toNomad.setAway(false);
    await restarted;
    await says("#list", /^All 0 .*No allocation holds 10.0.16.27 now/);
    await page.waitForSelector("#problem", { state: "hidden" });
  });

  test("names the holder of each moment of an address that three jobs held, after a reset, a takeover and the log's end", async () => {
    const ip = "10.0.13.7";
    const redis = await startRedis(lab);
    const options = { env: redis.env, args: ["--retention", "1s"] };
    const writer = await serveFor(options);
    const standby = await serveFor(options);
    const channel = await record(redis.connect());
    const moments = [];
    async function hold(name, serve) {
      const [{ ID }] = await nomad.run(jobAt(name, ip));
      await published(serve, ID, ip);
      moments.push({ name, ID, at: new Date().toISOString() });
      await nomad.purge({ ID: name });
      await until(async () => (await serve.api.get(`/v1/allocations?ip=${ip}`)).allocations.length === 0);
    }
    await hold("one", writer);
    await redis.connect().del("{allocwatch}:allocations");
    const { index } = await until(() => channel.messages.find(({ type }) => type === "reset"));
    await hold("two", writer);
    await writer.process.stop();
    await hold("three", standby);
    await until(async () => (await standby.api.fetch(`/v1/events?index=${index}&wait=0s`)).status === 410);

    const { page, names, says } = await open(`${standby.url}/?q=[::ffff:${ip}]:443`);
    await says("#list", `No allocation holds ${ip} now.`);
    await says("#holders", /three\.web.*two\.web.*one\.web/);
    for (const { name, at } of moments) {
      await page.fill("#at", at);
      await until(async () => String(await names("#holders")) === `${name}.web[0]`, `${name} alone`);
    }
    await page.fill("#at", "31/Jan/2020:03:12:00 +0100");
    await says("#holders", `No allocation is known to have held ${ip} at 2020-01-31 02:12:00.`);
    await page.fill("#at", "01/02/2020");
    await says("#holders .bad", /\w/);

    await page.goto(`${standby.url}/?allocation=${moments[0].ID}`);
    await says("#record", "It may have ended");
    await says("#history", `${ip} one.web[0]`);
  });
});
