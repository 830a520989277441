import { pino } from "pino";
import { expect, onTestFinished, test, vi } from "vitest";
import { KernelTables } from "../../src/agent/enforce/kernel/kernel-tables.ts";
import { WORKLOAD_TABLE } from "../../src/agent/enforce/tables/workload.ts";
import { listTable } from "../../src/nftables/listing.ts";
import { describeWith, openLab } from "../lab/index.ts";
import { bareNamespace, MANY_PEERS } from "./wire.ts";

vi.mock("../../src/nftables/listing.ts", { spy: true });
// The node's own table would be this machine's.
vi.mock("../../src/nftables/nft.ts", async (original) => {
  const nft = await original();
  return {
    ...nft,
    runIn: async (namespace, ...rest) => (namespace ? nft.runIn(namespace, ...rest) : '{"nftables":[]}'),
  };
});

const describe = await describeWith("root", "nft");

describe("a node with large tables", () => {
  test("reads them whole in turn, with a rest between, and so mends a changed element in each", async () => {
    const lab = await openLab();
    onTestFinished(() => lab.close());
    const boxes = await Promise.all([1, 2].map((n) => bareNamespace(lab, `fd00:98::${n}`)));
    const rules = { ingress: null, egress: null, heldBack: [], keptFrom: { addresses: MANY_PEERS, ports: [] } };
    const workloads = boxes.map(({ namespace }, n) => ({
      namespace: { ...namespace, allocationId: `a${n}`, interfaces: [] },
      rules,
    }));
    const tables = new KernelTables(pino({ level: "silent" }), () => {});
    let nowMs = performance.now();
    vi.spyOn(performance, "now").mockImplementation(() => nowMs);
    onTestFinished(() => void vi.restoreAllMocks());
    async function recheckAfter(ms) {
      nowMs += ms;
      tables.recheck();
      await tables.write({ workloads, guards: null, guarded: new Set() }, [], 0);
    }
    const peer = ["element", "inet", WORKLOAD_TABLE, "kept_from_v4", `{ ${MANY_PEERS[1]} }`];
    const mended = async () => {
      const found = await Promise.allSettled(boxes.map(({ machine }) => machine.run(["nft", "get", ...peer])));
      return found.filter(({ status }) => status === "fulfilled").length;
    };

    await recheckAfter(0);
    await recheckAfter(5_000);
    listTable.mockClear();
    await recheckAfter(5_000);
    expect(listTable).not.toHaveBeenCalled();

    for (const { machine } of boxes) await machine.run(["nft", "delete", ...peer]);
    await recheckAfter(6_000);
    expect(await mended()).toBe(1);
    await recheckAfter(11_000);
    expect(await mended()).toBe(2);
  });
});
