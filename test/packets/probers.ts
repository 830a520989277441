import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { Client } from "undici";
import type { Machine } from "../lab/machine.ts";
import { program } from "../lab/programs.ts";

const PROBER = fileURLToPath(new URL("prober.js", import.meta.url));

/**
 * How long the probes that should be dropped get, once those that should pass have all been answered. A slow machine
 * can thus hide a wrong verdict, but never make one up.
 */
const LINGER_MS = 150;

export type Prober = Awaited<ReturnType<typeof startProber>>;

/**
 * Starts a prober that answers on these ports, over TCP and UDP. `enter` puts it in a namespace or a cgroup on the machine.
 * Where it has several addresses, `ips` makes it answer a datagram from the one that was dialled.
 */
export async function startProber(machine: Machine, enter: string[], ports: number[], ips = ["::"]) {
  const { lab } = machine;
  const socketPath = join(lab.directory, `${lab.uniqueName("prober")}.sock`);
  const argv = [
    ...enter,
    process.execPath,
    PROBER,
    socketPath,
    await program("busybox"),
    JSON.stringify({ ips, ports }),
  ];
  const started = await machine.start(argv, { ready: ({ stdout }) => stdout.includes("ready") });
  const client = new Client("http://prober", { socketPath });
  lab.onClose(() => client.destroy());
  return {
    async ask(command: string, body = {}) {
      return (await client.request({ method: "POST", path: `/${command}`, body: JSON.stringify(body) })).body.json();
    },
    async stop() {
      await client.destroy();
      await started.kill();
    },
  };
}

export interface Probe {
  from: Prober;
  to?: Prober;
  protocol: "tcp" | "udp" | "icmp";
  ip: string;
  port?: number;
  /** It should pass, so it is given all of the patience. */
  awaited: boolean;
}

export interface Outcome {
  /** `pass`, `drop`, or what happened that is neither, such as a refusal. */
  result: string;
  /** The sender's address as the receiver saw it. */
  seen?: string;
  /** Over TCP, the address that it sent from. */
  own?: string;
}

let sent = 0;

/** Sends all of the probes at once, and gives what came of each. */
export async function probeAll(probes: Probe[], patienceMs: number): Promise<Outcome[]> {
  const numbered = probes.map((probe) => ({ ...probe, id: String(++sent) }));
  const probers = [...new Set(probes.flatMap(({ from, to }) => [from, to ?? from]))];
  await Promise.all(
    probers.map((prober) => {
      const own = numbered.flatMap(({ from, to: _, ...probe }) => (from === prober ? probe : []));
      return prober.ask("start", { probes: own, patienceMs });
    }),
  );
  await sleep(LINGER_MS);
  const answers = await Promise.all(probers.map((prober) => prober.ask("finish")));
  const results = Object.assign({}, ...answers.map((answer) => answer.results));
  const arrived = new Set(answers.flatMap((answer) => answer.arrived));
  return numbered.map(({ id }) => {
    const { seen, own, error } = results[id] ?? {};
    if (seen !== undefined) return { result: "pass", seen, own };
    return { result: error ?? (arrived.has(id) ? "arrived, but no answer" : "drop") };
  });
}
