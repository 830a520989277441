import { appendFileSync, readdirSync, statSync } from "node:fs";
import { join } from "node:path";
import { pino } from "pino";
import { expect, test } from "vitest";
import { unpackEvidence } from "../../src/evidence/packed.ts";
import { EvidenceFile } from "../../src/feed/evidence-file.ts";
import { evidence } from "../model/samples.ts";
import { temporaryDirectory } from "./rig.ts";

// test/e2e/services.test.ts has a real `kill -9`.

const seen = (id, ip) => {
  const interfaces = [{ name: "eth0", addresses: [ip], scope: null }];
  return { id, evidence: { ...evidence({ id }), sighting: { watched: true, interfaces, tasks: [] } } };
};
const releases = (...rows) => [{ name: "releases", rows }];
const pathIn = (dataDir) => join(dataDir, "evidence", "evidence.jsonl");

async function opened(dataDir) {
  const file = new EvidenceFile(dataDir, pino({ enabled: false }));
  await file.load();
  return file;
}

test("the next process gets each allocation's last evidence and the releases, past a torn line", async () => {
  const dataDir = temporaryDirectory();
  const file = await opened(dataDir);
  file.stage([seen("changes", "10.0.0.1"), seen("ends", "10.0.0.2")], true);
  file.rebuild(new Map([["releases", new Map([["confirmed", { at: 1 }]])]]));
  await file.close();
  file.save([seen("changes", "10.0.0.3"), { id: "ends", evidence: null }], []);
  file.save([], releases(["confirmed", null], ["open", { at: 2 }]));
  await file.close();
  appendFileSync(pathIn(dataDir), '{"version":2,"placement":{"id":"torn"');

  const next = await opened(dataDir);
  expect([...next.evidence.values()].map(unpackEvidence)).toEqual([seen("changes", "10.0.0.3").evidence]);
  expect(next.tables).toEqual(new Map([["releases", new Map([["open", { at: 2 }]])]]));
});

test("what Nomad alone has said makes no file, and changes do not make one grow without end", async () => {
  const dataDir = temporaryDirectory();
  const file = await opened(dataDir);
  file.stage([{ id: "a", evidence: evidence() }], true);
  file.rebuild(new Map());
  await file.close();
  expect(readdirSync(dataDir)).toEqual([]);

  for (let n = 0; n < 2_000; n++) file.save([seen("a", `10.0.${n >> 8}.${n & 255}`)], []);
  await file.close();
  expect(statSync(pathIn(dataDir)).size).toBeLessThan(100_000);
  expect([...(await opened(dataDir)).evidence.values()].map(unpackEvidence)).toEqual([
    seen("a", "10.0.7.207").evidence,
  ]);
});
