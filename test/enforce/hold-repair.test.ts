import { beforeEach, expect, test, vi } from "vitest";
import { HOLD_COMMANDS, Hold } from "../../src/agent/enforce/kernel/hold.ts";
import { until } from "../lab/until.ts";

// A stand-in for nft, which can be made to fail, on a node with no links.
const nft = vi.hoisted(() => ({ holds: false, fails: false, failures: 0 }));
vi.mock("node:fs", async (original) => ({ ...(await original()), readdirSync: () => [] }));
vi.mock("../../src/nftables/nft.ts", async (original) => ({
  ...(await original()),
  runIn: async () => (nft.holds ? "sent drop\ndelivered drop\n" : ""),
  async transact(commands) {
    if (nft.fails) throw new Error(`failure ${++nft.failures}`);
    nft.holds = commands === HOLD_COMMANDS;
  },
}));

let hold: Hold;
const write = (wanted) => hold.write(wanted, { namespaces: [], judged: [] }, async () => false);
function flush() {
  nft.holds = false;
  hold.ruleDeleted();
}

beforeEach(async () => {
  Object.assign(nft, { holds: false, fails: false, failures: 0 });
  hold = new Hold();
  await write(true);
});

test("a flushed hold is put back with no pass over the tables", async () => {
  flush();
  expect(await until(() => nft.holds)).toBe(true);
});

test("a repair that fails is reported, and tried again, by every pass until it works", async () => {
  nft.fails = true;
  flush();
  await expect(write(true)).rejects.toThrow("failure 2");
  await expect(write(true)).rejects.toThrow("failure 3");
  nft.fails = false;
  await write(true);
  expect(nft.holds).toBe(true);
});

test("the hold's own removal does not bring it back", async () => {
  const removed = write(false);
  hold.ruleDeleted();
  await removed;
  await write(false);
  expect(nft.holds).toBe(false);
});
