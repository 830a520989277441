import { fileURLToPath } from "node:url";
import { chromium } from "playwright-core";
import { afterAll, beforeAll, expect, onTestFinished } from "vitest";
import { eventually, program } from "../lab/index.ts";

const ARGS = [
  "--disable-gpu",
  "--disable-quic",
  "--disable-background-networking",
  "--disable-component-update",
  "--disable-sync",
];

/**
 * Runs one Chromium for the enclosing suite, and gives the function that opens a page in it. A test fails if its page
 * throws, breaks its content security policy, asks for the whole snapshot or talks to another server.
 */
export function useBrowser() {
  let browser;
  beforeAll(async () => {
    await program("python3");
    browser = await chromium.launch({
      executablePath: fileURLToPath(new URL("without-netlink.py", import.meta.url)),
      env: { ...process.env, BROWSER_PROGRAM: await program("chromium") },
      args: ARGS,
    });
  });
  afterAll(() => browser?.close());

  return async function open(url, options = {}) {
    const page = await browser.newPage({ timezoneId: "UTC", ...options });
    const faults = [];
    page.setDefaultTimeout(60_000);
    page.on("pageerror", (error) => faults.push(error.message));
    page.on("console", (line) => /Content Security Policy|Trusted/.test(line.text()) && faults.push(line.text()));
    page.on("request", (request) => {
      const { origin, pathname } = new URL(request.url());
      if (origin !== new URL(url).origin || pathname === "/v1/allocations") faults.push(request.url());
    });
    onTestFinished(async () => {
      await page.close();
      expect(faults).toEqual([]);
    });
    await page.goto(url);

    /** What can be read on screen, with single spaces. A tooltip or a hidden element does not count. */
    const text = async (selector) =>
      (await page.locator(`${selector} >> visible=true`).allInnerTexts()).join(" ").replace(/\s+/g, " ");
    const names = (selector = "#list") => page.locator(`${selector} .name >> visible=true`).allTextContents();
    const says = (selector, expected) => eventually(async () => expect(await text(selector)).toMatch(expected));
    return {
      page,
      text,
      names,
      says,
      /** The commands and settings that some advice spells out. */
      code: (selector) => page.locator(`${selector} code`).allTextContents(),
      lists: (...expected) => eventually(async () => expect(await names()).toEqual(expected)),
      async signIn(token) {
        await page.fill("#token", token);
        await Promise.all([page.waitForEvent("load"), page.press("#token", "Enter")]);
      },
    };
  };
}
