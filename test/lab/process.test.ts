import { join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import { openLab } from "./lab.ts";

let lab;
beforeAll(async () => {
  lab = await openLab();
});
afterAll(() => lab?.close());

/** Starts a program whose first run writes `lastWords` and ends. */
function crashOnce(lastWords) {
  const script = 'if mkdir "$0" 2>/dev/null; then echo "$1"; exit 2; fi; echo ready; exec sleep 600';
  return lab.host.start(["sh", "-c", script, join(lab.directory, lab.uniqueName("ran")), lastWords], {
    ready: ({ stdout }) => stdout.includes("ready"),
    knownCrash: /a known race/,
  });
}

test("a program is started again after its known crash", async () => {
  expect(await crashOnce("a known race")).toMatchObject({ running: true, stdout: "a known race\nready\n" });
});

test("any other crash fails the start", async () => {
  await expect(crashOnce("something new")).rejects.toThrow(/It ended.*something new/s);
});
