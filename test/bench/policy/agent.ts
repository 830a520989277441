import { request as httpRequest } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";
import { Client } from "undici";
import { backoffMs } from "../../../src/loop/pause.ts";
import { Wakeup } from "../../../src/loop/wakeup.ts";
import { REPORT_EVERY_MS } from "../../../src/protocol/enforcement-report.ts";
import { nodeAddress, nodeId } from "../stand-in/shape.js";
import { type Line, splitLines } from "./lines.ts";

// The times of agent/enforce/reporter.ts and rules-follower.ts.
const REST_MS = 20;
const REPEAT_EVERY_MS = 60_000;
const ASK_AGAIN_MS = 3_000;

const FOREVER = new AbortController().signal;
const HEADERS = { "content-type": "application/json", authorization: `Bearer ${process.env.ALLOCWATCH_AGENT_TOKEN}` };

export const now = () => performance.timeOrigin + performance.now();

/** What the agents of one cluster have in common. */
export interface Surroundings {
  /** Where an agent goes at first, and after a failure. */
  url: string;
  /** Hears each line of an update that changes something. */
  record(node: number, line: Line): void;
}

/** What an agent has been through since it was last asked. */
const newTally = () => ({ bytes: 0, confirmedAt: 0, currentAt: 0, questions: 0, reportBytes: 0, failures: 0 });

/**
 * Talks to the service as an enforcing agent does, with no kernel behind it. A thousand of these share the service's
 * cores, so it holds only the version of each set, and reads only the ends of each line.
 */
export class SimulatedAgent {
  tally = newTally();
  /** The service from which it has rules that are not stale. */
  currentFrom: string | null = null;
  readonly #node: number;
  readonly #path: string;
  readonly #around: Surroundings;
  readonly #versions = new Map<string, string>();
  readonly #toReport = new Wakeup();
  readonly #toAsk = new Wakeup();
  #index: number | null = null;
  /** The index of its last change, until the service has its confirmation. Infinite while that is arriving. */
  #owed: number | null = null;
  /** Set while something waits for other nodes: the index before that began, and the one at which it last grew. */
  #waiting: { since: number | null; at: number; behind: string[] | null } | null = null;
  #admitsNodes = false;
  #observed: Buffer | null = null;
  #repeatAt = 0;

  constructor(node: number, around: Surroundings) {
    this.#node = node;
    this.#path = `/v1/node/${nodeId(node)}`;
    this.#around = around;
  }

  get busy() {
    return this.#owed !== null;
  }

  startTally() {
    this.tally = newTally();
  }

  /** Takes what its probes see. */
  observe(body: Buffer) {
    this.#observed = body;
    this.#repeatAt = 0;
    this.#toReport.notify();
  }

  run() {
    return Promise.all([this.#follow(), this.#report(), this.#ask()]);
  }

  async #follow() {
    for (let failures = 1; ; failures++) {
      const status = await this.#readStream(this.#around.url);
      if (status === 200) failures = 1;
      if (status === 503) this.#toReport.notify();
      this.currentFrom = null;
      this.tally.failures++;
      await sleep(backoffMs(failures));
    }
  }

  #readStream(url: string) {
    let [changed, mustAsk, lostMembers] = [false, false, false];
    const onLine = (line: Line) => {
      if (line.set !== null || changed) {
        this.tally.bytes += line.bytes;
        this.#around.record(this.#node, line);
      }
      if (line.set !== null) {
        changed = true;
        this.#owed = Number.POSITIVE_INFINITY;
        if (line.version === null) this.#versions.delete(line.set);
        else this.#versions.set(line.set, line.version);
        // A real agent asks before it admits a node, and before it forgets a peer or a member that has left its class.
        if (line.set.startsWith("sources:") && line.has("@")) mustAsk = this.#admitsNodes = true;
        else if (line.set === "allocations") mustAsk ||= this.#admitsNodes || line.removes;
        else if (line.set === "roles") mustAsk ||= this.#admitsNodes;
        else if (line.set.startsWith("members:")) lostMembers ||= line.removes;
        return;
      }
      const { index, stale, reclassified } = JSON.parse(line.text());
      if (mustAsk || (lostMembers && reclassified)) {
        this.#waiting = { since: this.#waiting?.since ?? this.#index, at: index, behind: null };
        this.#toAsk.notify();
      }
      if (this.#owed === Number.POSITIVE_INFINITY) this.#owed = index;
      if (!stale && this.currentFrom !== url) this.tally.currentAt = now();
      this.currentFrom = stale ? null : url;
      this.#index = index;
      changed = mustAsk = lostMembers = false;
      this.#toReport.notify();
    };
    return new Promise<number | undefined>((resolve) => {
      httpRequest(`${url}${this.#path}/rules`, { method: "POST", headers: HEADERS }, (response) => {
        const { statusCode } = response.on("error", () => {}).on("close", () => resolve(statusCode));
        if (statusCode === 200) response.on("data", splitLines(onLine));
        else response.resume();
      })
        .on("error", () => resolve(undefined))
        .end(JSON.stringify({ index: this.#index, versions: [...this.#versions] }));
    });
  }

  async #report() {
    const call = this.#caller();
    for (let failures = 0, wanted: string[] = []; ; ) {
      try {
        if (this.#observed !== null && now() >= this.#repeatAt) {
          this.#repeatAt = now() + REPEAT_EVERY_MS * (0.5 + Math.random());
          await call("PUT", "/observed", this.#observed).catch((error) => {
            this.#repeatAt = 0;
            throw error;
          });
        }
        const [index, waiting, asked] = [this.#index, this.#waiting, wanted];
        const body = JSON.stringify({
          enforcing: true,
          index,
          settled: waiting?.behind === null ? waiting.since : index,
          awaited: waiting?.behind?.slice(0, 30) ?? [],
          staleMs: 0,
          gate: true,
          addresses: [nodeAddress(this.#node)],
          unenforced: [],
          error: null,
          hostNetwork: { cgroups: true, ownPorts: [22, 4646, 4657], allocations: [] },
          ...Object.fromEntries(asked.map((what) => [what, []])),
        });
        this.tally.reportBytes = Math.max(this.tally.reportBytes, body.length);
        ({ wanted } = await call("PUT", "/enforcement", body));
        if (wanted.some((what) => !asked.includes(what))) this.#toReport.notify();
        if (waiting === null && this.#owed !== null && index >= this.#owed) {
          this.#owed = null;
          this.tally.confirmedAt = now();
        }
        failures = 0;
      } catch {
        failures++;
      }
      await sleep(REST_MS);
      await this.#toReport.wait(FOREVER, failures > 0 ? backoffMs(failures) : REPORT_EVERY_MS - REST_MS);
    }
  }

  /** It does not know which nodes matter to it, so it asks until none is behind. */
  async #ask() {
    const call = this.#caller();
    for (let tries = 0; ; ) {
      const asked = this.#waiting;
      if (asked !== null) {
        this.tally.questions++;
        const { behind } = await call("GET", `/confirmations?index=${this.#index}`).catch(() => ({ behind: null }));
        if (behind !== null && this.#waiting === asked) this.#waiting = behind.length > 0 ? { ...asked, behind } : null;
        if (behind !== null) this.#toReport.notify();
      }
      if (await this.#toAsk.wait(FOREVER, this.#waiting ? backoffMs(++tries, ASK_AGAIN_MS) : undefined)) tries = 0;
    }
  }

  /** Calls over one connection. */
  #caller() {
    let client: Client | null = null;
    return async (method: "GET" | "PUT", route: string, body?: string | Buffer) => {
      client ??= new Client(this.#around.url);
      try {
        const answer = await client.request({ method, path: this.#path + route, headers: HEADERS, body });
        const text = await answer.body.text();
        if (answer.statusCode === 400) console.error(text);
        if (answer.statusCode !== 200) throw new Error(text);
        return JSON.parse(text);
      } catch (error) {
        void client.destroy();
        client = null;
        throw error;
      }
    };
  }
}
