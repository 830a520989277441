import { createHash } from "node:crypto";
import { once } from "node:events";
import { existsSync, readFileSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import { describeWith, openLab, run } from "./index.ts";
import { exclusively, fromRelease } from "./install.ts";

const describe = await describeWith("unzip", "python3");

describe("installing from a release archive", () => {
  const platform = `${process.platform}_${process.arch === "x64" ? "amd64" : process.arch}`;
  const files = new Map();
  const server = createServer(({ url }, response) =>
    response.writeHead(files.has(url) ? 200 : 404).end(files.get(url)),
  );
  let lab;
  let url;

  beforeAll(async () => {
    lab = await openLab();
    const archive = join(lab.directory, "tool.zip");
    await run(["python3", "-m", "zipfile", "-c", archive, lab.host.write("tool", "#!/bin/sh\necho works\n", 0o755)]);
    const zip = readFileSync(archive);
    for (const [version, signed] of [
      ["1.0.0", zip],
      ["2.0.0", "other bytes"],
    ]) {
      const name = `tool_${version}_${platform}.zip`;
      files.set(`/tool/${version}/${name}`, zip);
      files.set(
        `/tool/${version}/tool_${version}_SHA256SUMS`,
        `${createHash("sha256").update(signed).digest("hex")}  ${name}\n`,
      );
    }
    const port = await lab.freePort();
    await once(server.listen(port, "127.0.0.1"), "listening");
    lab.onClose(() => server.close());
    url = `http://127.0.0.1:${port}`;
  });
  afterAll(() => lab?.close());

  test("unpacks a program that runs", async () => {
    await fromRelease(url, "tool", "1.0.0", join(lab.directory, "good"));
    expect(await run([join(lab.directory, "good/bin/tool")])).toBe("works\n");
  });

  test.for([
    ["2.0.0", "does not match its published checksum"],
    ["3.0.0", "answered 404"],
  ])("installs nothing of version %s: %s", async ([version, reason]) => {
    const prefix = join(lab.directory, version);
    await expect(fromRelease(url, "tool", version, prefix)).rejects.toThrow(reason);
    expect(existsSync(prefix)).toBe(false);
  });

  test("lets one install run at a time", async () => {
    const steps = [];
    const install = async () => {
      steps.push("begin");
      await fromRelease(url, "tool", "1.0.0", join(lab.directory, "shared"));
      steps.push("end");
    };
    await Promise.all([exclusively(lab.directory, install), exclusively(lab.directory, install)]);
    expect(steps).toEqual(["begin", "end", "begin", "end"]);
  });
});
