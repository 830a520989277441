import { expect, test } from "vitest";
import { VersionTable } from "../../../src/sources/nomad/table.ts";
import { evidence } from "../../model/samples.ts";

function table() {
  const told = [];
  const reported = new Map();
  const sink = {
    placed(placement) {
      reported.set(placement.id, placement);
      told.push(`${placement.id}@${placement.modifyIndex}`);
    },
    ended(id) {
      reported.delete(id);
      told.push(`${id} ended`);
    },
    settled: () => {},
  };
  const made = new VersionTable(sink, reported);
  return {
    told,
    table: made,
    put: (id, modifyIndex) => made.put(evidence({ id, modifyIndex }).placement, 0),
    listed: (ID, ModifyIndex, listIndex, fields = {}) =>
      made.compare({ ID, ModifyIndex, Namespace: "default", JobID: "shop", JobVersion: 0, ...fields }, listIndex),
  };
}

test("only a higher ModifyIndex counts", () => {
  const { told, put } = table();
  for (const index of [5, 5, 4, 6]) put("a", index);
  expect(told).toEqual(["a@5", "a@6"]);
});

test("a late fetch or a replayed event revives nothing, also once a list has passed", () => {
  const { told, table: made, put } = table();
  put("a", 5);
  made.end("a", 7);
  put("a", 6);
  made.listed(8);
  put("a", 6);
  expect(told).toEqual(["a@5", "a ended"]);
});

test("a list that is older than the stream changes nothing", () => {
  const { told, table: made, put, listed } = table();
  put("a", 9);
  made.end("b", 9);
  expect([listed("a", 5, 8), listed("b", 5, 8)]).toEqual([false, false]);
  made.end("a", 8);
  expect(told).toEqual(["a@9"]);
});

test("what a list shows is fetched and taken in, however old", () => {
  const { told, table: made, put, listed } = table();
  expect(listed("a", 5, 8)).toBe(true);
  made.listed(8);
  put("a", 5);
  expect([told, listed("a", 5, 9)]).toEqual([["a@5"], false]);
});

test.each([
  ["a lower ModifyIndex, as after a restore", 4, {}],
  ["another version of the job", 5, { JobVersion: 1 }],
])("a list that shows %s has the allocation fetched again", (_, modifyIndex, fields) => {
  const { told, put, listed } = table();
  put("a", 5);
  expect(listed("a", modifyIndex, 8, fields)).toBe(true);
  put("a", modifyIndex);
  expect(told).toEqual(["a@5", `a@${modifyIndex}`]);
});
