import { execFileSync } from "node:child_process";
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { describeWith, REPO } from "../lab/index.ts";
import { instance } from "./zones.ts";

const describe = await describeWith("jq");

describe("the hosts file example", () => {
  test("lists only ready instances that are not canaries", () => {
    const directory = mkdtempSync(join(tmpdir(), "allocwatch-hosts-"));
    onTestFinished(() => rmSync(directory, { recursive: true }));
    const allocations = [instance(1), instance(2, { health: "failing", ready: false }), instance(3, { canary: true })];
    const file = join(directory, "hosts");
    execFileSync(join(REPO, "deploy/examples/hosts.sh"), [file], { input: JSON.stringify({ allocations }) });
    expect(readFileSync(file, "utf8")).toBe("10.0.0.1 shop.default.alloc\n");
  });
});
