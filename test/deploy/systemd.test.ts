import { spawnSync } from "node:child_process";
import { mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { ALLOCWATCH, describeWith, program, REPO, run } from "../lab/index.ts";

const describe = await describeWith("systemd-analyze");
const UNITS = join(REPO, "deploy/systemd");

describe("the systemd units", () => {
  const units = readdirSync(UNITS).filter((name) => name.endsWith(".service"));
  const cases = [...units.map((name) => [name, ""]), ["allocwatch-agent.service", "enforce.conf"]];
  test.each(cases)("%s %s passes systemd-analyze without a remark, and runs a real command", async (name, dropIn) => {
    const directory = mkdtempSync(join(tmpdir(), "allocwatch-units-"));
    onTestFinished(() => rmSync(directory, { recursive: true }));
    const unit = [name, dropIn]
      .filter(Boolean)
      .map((file) => readFileSync(join(UNITS, file), "utf8"))
      .join("\n");
    // The check wants the program to exist, and allocwatch is not installed here.
    writeFileSync(join(directory, name), unit.replace("ExecStart=allocwatch", `ExecStart=${process.execPath}`));
    const { status, stderr } = spawnSync(await program("systemd-analyze"), ["verify", join(directory, name)]);
    // A misspelt setting is only a remark. Those about the machine's other units are not ours.
    const remarks = String(stderr)
      .split("\n")
      .filter((line) => line.includes(name));
    expect({ status, remarks }).toEqual({ status: 0, remarks: [] });

    const command = /^ExecStart=allocwatch (\w+)/m.exec(unit)?.[1] ?? "";
    expect(await run([...ALLOCWATCH, command, "--help"])).toContain(`Usage: allocwatch ${command}`);
  });
});
