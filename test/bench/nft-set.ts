import { execFile } from "node:child_process";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { parseSet } from "../../src/sinks/nft/sets.ts";
import { NftSink } from "../../src/sinks/nft/sink.ts";
import { TSX } from "../lab/allocwatch.ts";
import { run } from "../lab/process.ts";
import { program } from "../lab/programs.ts";
import { address, record } from "../model/samples.ts";

const CHANGES = 50;
const SELF = fileURLToPath(import.meta.url);

/** The median times to add an address to a large set and to remove one: by the `nft` command's sink, and by nft alone. */
export async function measureSetChange(size = 50_000): Promise<Awaited<ReturnType<typeof measure>>> {
  return JSON.parse(await run(["unshare", "--net", ...TSX, SELF, String(size), await program("nft")]));
}

async function measure(size: number, nft: string) {
  const holder = (n: number) => record(`a${n}`, { addresses: [address(`10.${n >> 16}.${(n >> 8) & 255}.${n & 255}`)] });
  const allocations = new Map(Array.from({ length: size }, (_, n) => [`a${n}`, holder(n)]));
  const options = { table: "bench", specs: [parseSet("s=namespace=default")], node: undefined, recheckMs: 5_000 };
  const sink = new NftSink({ ...options, isNameShared: async () => false }, { info() {}, warn() {} });
  await sink.apply({ allocations }, true, []);

  const times = { addMs: [], removeMs: [], bareAddMs: [], bareRemoveMs: [] } as Record<string, number[]>;
  const timed = async (name: string, work: () => Promise<unknown>) => {
    const start = performance.now();
    await work();
    times[name]?.push(performance.now() - start);
  };
  const bare = (verb: string) => promisify(execFile)(nft, [`${verb} element inet bench s_v4 { 192.0.2.1 }`]);
  for (let n = size; n < size + CHANGES; n++) {
    await timed("bareAddMs", () => bare("add"));
    await timed("bareRemoveMs", () => bare("delete"));
    allocations.set(`a${n}`, holder(n));
    await timed("addMs", () => sink.apply({ allocations }, true, [`a${n}`]));
    allocations.delete(`a${n}`);
    await timed("removeMs", () => sink.apply({ allocations }, true, [`a${n}`]));
  }
  const median = (name: string) => times[name]?.sort((a, b) => a - b)[CHANGES / 2] ?? Number.NaN;
  return {
    addMs: median("addMs"),
    removeMs: median("removeMs"),
    bareAddMs: median("bareAddMs"),
    bareRemoveMs: median("bareRemoveMs"),
  };
}

// The sink writes to the namespace that it runs in, so the measuring is done by a process in one of its own.
if (process.argv[1] === SELF)
  console.log(JSON.stringify(await measure(Number(process.argv[2]), process.argv[3] ?? "")));
