import { readdirSync, readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import { z } from "zod";
import { canonicalRange } from "../../model/ip.ts";
import { watchDirectory } from "./directory.ts";

/** CNI's library writes a file here for each interface that it has made, with the network's settings. */
const RESULTS_DIR = "/var/lib/cni/results";
/** The name of Nomad's own `bridge`, whose addresses are node-scoped anyway. */
const NOMAD_BRIDGE = "nomad";

const resultSchema = z.object({
  networkName: z.string(),
  config: z.string().describe("The network's list of plugins, in base64"),
  result: z.object({ ips: z.array(z.object({ address: z.string() })) }),
});
const listSchema = z.object({ plugins: z.array(z.object({ ipMasq: z.boolean().optional() })) });

/** Follows which of the node's CNI networks masquerade, as `bridge` and `ptp` do with `ipMasq`. */
export class CniResults {
  /** A range stays after its last allocation, because the next one's file comes only once that has passed the gate. */
  readonly masqueraded = new Set<string>();
  readonly #changed: () => void;

  constructor(changed: () => void) {
    this.#changed = changed;
  }

  run(signal: AbortSignal): Promise<void> {
    const changed = (name: string | null): void => {
      const before = [...this.masqueraded].join();
      for (const path of name === null ? oldestFirst() : [join(RESULTS_DIR, name)]) this.#read(path);
      if (before !== [...this.masqueraded].join()) this.#changed();
    };
    return watchDirectory(RESULTS_DIR, changed, signal);
  }

  #read(path: string): void {
    try {
      const { networkName, config, result } = resultSchema.parse(JSON.parse(readFileSync(path, "utf8")));
      const { plugins } = listSchema.parse(JSON.parse(Buffer.from(config, "base64").toString()));
      const masquerades = networkName !== NOMAD_BRIDGE && plugins.some(({ ipMasq }) => ipMasq);
      for (const range of result.ips.flatMap(({ address }) => canonicalRange(address) ?? [])) {
        if (masquerades) this.masqueraded.add(range);
        else this.masqueraded.delete(range);
      }
    } catch {
      // It has gone, or is still being written. Another event then follows.
    }
  }
}

/** A file can outlive its allocation, and a network's settings can change. */
function oldestFirst(): string[] {
  try {
    return readdirSync(RESULTS_DIR)
      .map((name) => join(RESULTS_DIR, name))
      .map((path) => ({ path, atMs: statSync(path, { throwIfNoEntry: false })?.mtimeMs ?? 0 }))
      .sort((a, b) => a.atMs - b.atMs)
      .map(({ path }) => path);
  } catch {
    // CNI makes the directory for its first network.
    return [];
  }
}
