import { chromium } from "playwright-core";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { jobAt } from "../client/rig.ts";
import {
  describeWith,
  eventually,
  job,
  mockTask,
  openLab,
  program,
  startNode,
  startNomad,
  startServe,
} from "../lab/index.ts";
import { address, record } from "../model/samples.ts";
import { served } from "./served.ts";

const describe = await describeWith("chromium", "mock_driver");

describe("the page", () => {
  let lab, browser;
  beforeAll(async () => {
    lab = await openLab();
    const args = [
      "--disable-gpu",
      "--disable-quic",
      "--disable-background-networking",
      "--disable-component-update",
      "--disable-sync",
    ];
    browser = await chromium.launch({ executablePath: await program("chromium"), args });
  });
  afterAll(() => Promise.all([browser?.close(), lab?.close()]));

  async function open(url) {
    const page = await browser.newPage();
    const faults = [];
    page.setDefaultTimeout(60_000);
    page.on("pageerror", (error) => faults.push(error.message));
    page.on(
      "console",
      (message) => /Content Security Policy|Trusted/.test(message.text()) && faults.push(message.text()),
    );
    page.on("request", (request) => request.url().startsWith(url) || faults.push(request.url()));
    onTestFinished(() => page.close());
    await page.goto(url);
    const text = (selector) => page.locator(selector).innerText();
    const names = () => page.locator("#rows .name").allTextContents();
    const lists = (...expected) => eventually(async () => expect(await names()).toEqual(expected));
    const says = (selector, expected) => eventually(async () => expect(await text(selector)).toContain(expected));
    return { page, faults, names, lists, says };
  }

  test("follows a real cluster behind a token, through an outage, and shows names as text", async () => {
    const nomad = await startNomad(lab);
    const [serve] = await Promise.all([
      startServe(lab, { env: { ...nomad.env, ALLOCWATCH_TOKEN: "s3cret" } }),
      startNode(nomad),
    ]);
    await nomad.run(jobAt("shop", "10.0.10.2"));
    const { page, faults, lists, says } = await open(serve.url);
    for (const token of ["wrong", "s3cret"]) {
      await page.fill("#token", token);
      await Promise.all([page.waitForEvent("load"), page.press("#token", "Enter")]);
      if (token === "wrong") await says("#problem", "not accepted");
    }
    await says("#rows", "10.0.10.2");
    await says("#sources", "nomad ok");

    const markup = "<b>x<img>";
    await Promise.all([nomad.run(jobAt(markup, "10.0.10.2")), nomad.run(job("blind", { tasks: [mockTask()] }))]);
    await page.click("[data-view=conflicts]");
    await lists(`${markup}.web[0]`, "shop.web[0]");
    await says("#changes", "−10.0.10.2");
    expect(await page.locator("#rows b, #changes b, img").count()).toBe(0);
    await page.click("[data-view=unknown]");
    await lists("blind.web[0]");
    await page.click("[data-view=all]");
    await page.fill("#search", "10.0.10.2");
    await lists(`${markup}.web[0]`, "shop.web[0]");

    await serve.process.kill();
    await says("#problem", "Stale");
    await lists(`${markup}.web[0]`, "shop.web[0]");
    await nomad.purge({ ID: markup });
    await serve.process.start();
    await lists("shop.web[0]");
    await page.waitForSelector("#problem", { state: "hidden" });

    const background = () => page.evaluate("getComputedStyle(document.body).backgroundColor");
    const light = await background();
    await page.emulateMedia({ colorScheme: "dark" });
    expect(await background()).not.toBe(light);
    expect(faults).toEqual([]);
  });

  test("draws a bounded number of rows of 100,000 allocations, and still finds and follows any one", async () => {
    const numbered = (n) =>
      record(`id${n}`, { name: `shop.web[${n}]`, addresses: [address(`10.${n >> 16}.${(n >> 8) & 255}.${n & 255}`)] });
    const { url, publish, setHealth } = await served(Array.from({ length: 100_000 }, (_, n) => numbered(n)));
    const { page, faults, names, lists, says } = await open(url);
    await says("[data-view=all]", "100,000");
    expect(await names()).toEqual(Array.from({ length: 200 }, (_, n) => `shop.web[${n}]`));

    await page.fill("#search", "10.1.134.159");
    await lists("shop.web[99999]");
    publish("id99999", { ...numbered(99_999), id: "heir", name: "heir.web[0]" });
    await lists("heir.web[0]");
    setHealth({ sources: [{ name: "agents", state: "failing", message: "refused", answeredAt: null, nodes: ["n1"] }] });
    await says("#problem", "agents: refused");
    expect(faults).toEqual([]);
  });
});
