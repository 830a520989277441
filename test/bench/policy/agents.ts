import { Api } from "../../lab/http.ts";
import type { Lab } from "../../lab/lab.ts";
import { Hopeless, until } from "../../lab/until.ts";
import type { Placed } from "../fleet.ts";
import { script } from "../rig.ts";

export const AGENT_TOKEN = { ALLOCWATCH_AGENT_TOKEN: "the-benchmark-has-no-secrets" };
const PATIENCE_MS = 180_000;

/** Of all agents, since `begin`. Each `…At` is the latest of their times. */
export interface Tally {
  /** How many have rules that are not stale, from the service to which they were last sent. */
  current: number;
  /** How many have a change to confirm. */
  busy: number;
  /** How many have had a change. */
  changed: number;
  bytes: number;
  questions: number;
  failures: number;
  mostBytes: number;
  reportBytes: number;
  confirmedAt: number;
  currentAt: number;
}

export type Agents = Awaited<ReturnType<typeof startAgents>>;

/** Starts agents-main.ts. `size` is the stand-in's, or a number of nodes. */
export async function startAgents(lab: Lab, url: string, size: number | { nodes: number }) {
  const nodes = typeof size === "number" ? size : size.nodes;
  const port = await lab.freePort();
  const process = await lab.host.start(script("policy/agents-main.ts", port, url, JSON.stringify(size)), {
    env: AGENT_TOKEN,
    ready: ({ stdout }) => stdout.includes("ready"),
  });
  const api = new Api(lab, `http://127.0.0.1:${port}`);
  const tally = (): Promise<Tally> => api.put("/tally", {});
  return {
    process,
    tally,
    begin: ({ record = false } = {}) => api.put("/begin", { record }),
    /** Writes the lines that were recorded, for bare-server.js. */
    save: (path: string) => api.put("/save", { path }),
    /** They go there once their service fails. */
    moveTo: (url: string) => api.put("/move", { url }),
    started: (placed: Placed) => api.put("/started", placed),

    /** Waits until this many have had a change, all are current and have confirmed, and nothing has come for a while. */
    async settled({ changed = 0, quietMs = 0 } = {}) {
      let [last, sinceMs]: [Tally | null, number] = [null, 0];
      const isSettled = async () => {
        if (process.log.includes('"error"')) throw new Hopeless(`The service refuses the agents: ${process.log}`);
        const latest = await tally();
        if (latest.bytes !== last?.bytes) sinceMs = performance.now();
        last = latest;
        const isQuiet = performance.now() - sinceMs >= quietMs;
        return isQuiet && last.current === nodes && last.busy === 0 && last.changed >= changed && last;
      };
      return until(isSettled, "the agents to settle", PATIENCE_MS).catch((error) => {
        throw new Error(`${error.message}\n${JSON.stringify(last)}`);
      });
    },
  };
}
