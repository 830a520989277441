import { expect, test, vi } from "vitest";
import { ipsOf } from "../../src/policy/selected.ts";
import { clusterOf, DB_POLICY, policy, workload } from "./samples.ts";

const DB = policy("db", DB_POLICY);
const db = (n: number, ip = `10.0.0.${n}`) => workload(`db-${n}`, 1, [ip]);

function setUp() {
  const cluster = clusterOf([db(3), db(1), db(2)], [DB]);
  const itemsOf = vi.fn((record) => ipsOf(record));
  const read = () => cluster.selected(DB.select).gathered("addresses", itemsOf);
  expect(read()).toEqual(["10.0.0.1", "10.0.0.2", "10.0.0.3"]);
  itemsOf.mockClear();
  return { cluster, read, asked: () => itemsOf.mock.calls.map(([{ id }]) => id) };
}

test("after a change, a selector's list asks only the allocations that changed", () => {
  const { cluster, read, asked } = setUp();
  cluster.setRecord("db-2", db(2, "10.0.0.9"));
  cluster.setRecord("db-3", null);
  expect(read()).toEqual(["10.0.0.1", "10.0.0.9"]);
  expect(read()).toBe(read());
  expect(asked()).toEqual(["db-2"]);
});

test("a list that nobody reads is dropped, and made anew when it is asked for", () => {
  const { cluster, read, asked } = setUp();
  for (const n of [4, 5, 6, 7]) {
    cluster.setRecord(`db-${n}`, db(n));
    cluster.setRecord(`db-${n}`, null);
  }
  expect(read()).toEqual(["10.0.0.1", "10.0.0.2", "10.0.0.3"]);
  expect(asked()).toHaveLength(3);
});
