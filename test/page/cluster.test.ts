import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { jobAt } from "../client/rig.ts";
import {
  describeWith,
  job,
  mockTask,
  openLab,
  service,
  startConsul,
  startNode,
  startNomad,
  startRedis,
  startServe,
} from "../lab/index.ts";
import { authority } from "../security/pki.ts";
import { useBrowser } from "./browser.ts";

const describe = await describeWith("chromium", "mock_driver", "consul", "redis-server", "openssl");

describe("the page on a real cluster", () => {
  const open = useBrowser();
  let lab, nomad, consul, node;
  beforeAll(async () => {
    lab = await openLab();
    [nomad, consul] = await Promise.all([startNomad(lab), startConsul(lab)]);
    node = await startNode(nomad, { consul });
  });
  afterAll(() => lab?.close());

  async function serveFor(options) {
    const serve = await startServe(lab, { ...options, env: { ...nomad.env, ...options.env } });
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
    const { says } = await open(`${serve.url}/?allocation=${ID}`);
    await says("#record", /10\.0\.11\.2 task main cluster consul/);
    await says("#record", "cache consul 10.0.11.2:6379 passing");
    await says("#sources", "consul ok");

    const [check] = Object.keys(await node.consul.api.get("/v1/agent/checks"));
    await node.consul.api.put(`/v1/agent/check/fail/${check}`);
    await says("#record", "Health failing Ready no");
    await says("#changes", "health passing → failing");

    await consul.process.kill();
    await says("#problem", /Stale since .*consul: /);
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
});
