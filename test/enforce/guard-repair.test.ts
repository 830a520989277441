import { pino } from "pino";
import { expect, test, vi } from "vitest";
import { KernelTables } from "../../src/agent/enforce/kernel/kernel-tables.ts";
import { membersOf } from "../../src/agent/enforce/tables/builder.ts";
import { until } from "../lab/until.ts";

// A stand-in for nft, in which no table is ever found, and a namespace's write lasts for as long as the test likes.
const nft = vi.hoisted(() => ({ guardWrites: 0, endWrite: null }));
vi.mock("../../src/nftables/listing.ts", () => ({ listTable: async () => null }));
vi.mock("../../src/nftables/nft.ts", async (original) => ({
  ...(await original()),
  transact: async (_, namespace) => (namespace ? new Promise((end) => (nft.endWrite = end)) : nft.guardWrites++),
}));

test("flushed guards are put back while an allocation's table is still being written", async () => {
  const tables = new KernelTables(pino({ level: "silent" }), () => {});
  const guards = { chains: new Map(), addresses: membersOf([]), ports: membersOf([]), ways: null, hostNetwork: null };
  const namespace = { allocationId: "db", path: "/absent", inode: 1, interfaces: [] };
  const rules = { ingress: null, egress: null, heldBack: ["10.0.0.1"], keptFrom: { addresses: [], ports: [] } };
  const pass = tables.write({ workloads: [{ namespace, rules }], guards, guarded: new Set() }, [], 0);
  await until(() => nft.endWrite !== null && nft.guardWrites === 1);

  tables.distrustGuards();
  await until(() => nft.guardWrites === 2);
  nft.endWrite();
  await pass;
  expect([tables.error, tables.failures]).toEqual([null, []]);
});
