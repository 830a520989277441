import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { job, mockTask, SECOND_NS, service, sleepTask } from "../lab/jobs.ts";
import type { Nomad } from "../lab/nomad.ts";
import { until } from "../lab/until.ts";

/** Where a job's address shows: in Nomad, in a native or a Consul registration, or only to the agent. */
export const KINDS = ["cni", "nomad", "consul", "agent"] as const;
const NAMESPACES = ["default", "blue"];
const MOST_JOBS = 8;
const MEAN_PAUSE_MS = 400;

export type Random = ReturnType<typeof seeded>;

export function seeded(seed: number) {
  let state = seed;
  const fraction = () => {
    state = (Math.imul(state, 1_664_525) + 1_013_904_223) >>> 0;
    return state / 2 ** 32;
  };
  return { fraction, pick: <T>(items: readonly T[]) => items[Math.floor(fraction() * items.length)] as T };
}

interface Spec {
  id: string;
  kind: (typeof KINDS)[number];
  namespace: string;
  node?: string;
  ip?: string;
  tag?: string;
  group?: object;
  /** Bytes of meta, to make the job large. */
  padding?: number;
}

/** Starts, replaces, retags, stops and purges jobs, in an order that the seed decides. */
export class Workload {
  /** Every job has this in its environment. */
  readonly secret = `secret-${randomUUID()}`;
  /** By job, every address that its driver was ever told to give. */
  readonly driverIps = new Map<string, Set<string>>();
  changes = 0;
  readonly #specs = new Set<Spec>();
  /** The jobs that faults have started. */
  readonly #extras = new Map<string, object>();
  #serial = 0;
  #churning: { stop: boolean; done: Promise<void> } | null = null;

  constructor(
    private readonly nomad: Nomad,
    private readonly random: Random,
  ) {}

  /** A job that the churn leaves alone. */
  build({ id, kind, namespace, node, ip = this.#freshIp(), tag = "first", group, padding = 0 }: Spec) {
    const Env = { PASSWORD: this.secret };
    if (kind === "cni") return job(id, { namespace, node, group, network: "cni/logged", tasks: [sleepTask({ Env })] });
    this.driverIps.set(id, (this.driverIps.get(id) ?? new Set<string>()).add(ip));
    const Services = kind === "agent" ? [] : [service(id, kind, { AddressMode: "driver", Tags: [tag] })];
    const extra = { Meta: { padding: "x".repeat(padding) } };
    return job(id, { namespace, node, group, extra, tasks: [mockTask({ driver_ip: ip }, { Env, Services })] });
  }

  /** A job of its own name, running. */
  async run(kind: Spec["kind"], more: Partial<Spec> = {}) {
    const built = this.build({ id: `${kind}-${++this.#serial}`, kind, namespace: "default", ...more });
    this.#extras.set(built.ID, built);
    const [allocation] = await this.nomad.run(built);
    return { job: built, id: allocation.ID as string };
  }

  /** The jobs that `run` has started so far are to outlive every fault. */
  keep() {
    this.#extras.clear();
  }

  /** Stops the other jobs that `run` has started. Their dead allocations stay, so the cluster grows ever less tidy. */
  async retire() {
    for (const built of this.#extras.values()) await this.nomad.stop(built).catch(() => {});
    this.#extras.clear();
  }

  start() {
    if (this.#churning) return;
    const churning = { stop: false, done: Promise.resolve() };
    churning.done = (async () => {
      while (!churning.stop) {
        // Nomad refuses changes during some faults, and may or may not have made one that timed out.
        if (await this.#change().catch(() => false)) this.changes++;
        await sleep(this.random.fraction() * 2 * MEAN_PAUSE_MS);
      }
    })();
    this.#churning = churning;
  }

  async stop() {
    if (!this.#churning) return;
    this.#churning.stop = true;
    await this.#churning.done;
    this.#churning = null;
  }

  /** Resolves once Nomad has accepted this many more changes. */
  async advance(changes = 5) {
    const target = this.changes + changes;
    await until(() => this.changes >= target, `Nomad to accept ${changes} changes`);
  }

  async #change() {
    const { pick, fraction } = this.random;
    if (fraction() >= this.#specs.size / MOST_JOBS) {
      const kind = pick(KINDS);
      const group = { ShutdownDelay: pick([0, SECOND_NS / 2]) };
      const spec = { id: `${kind}-${++this.#serial}`, kind, namespace: pick(NAMESPACES), ip: this.#freshIp(), group };
      this.#specs.add(spec);
      return this.#submit(spec);
    }
    const spec = pick([...this.#specs]);
    const action = pick(["replace", "retag", "stop", "purge"]);
    if (action === "replace" && spec.kind !== "cni") return this.#submit(Object.assign(spec, { ip: this.#freshIp() }));
    if (action === "retag") return this.#submit(Object.assign(spec, { tag: `tag-${++this.#serial}` }));
    const done = await this.#ask("DELETE", `/v1/job/${spec.id}?namespace=${spec.namespace}&purge=${action !== "stop"}`);
    this.#specs.delete(spec);
    return done;
  }

  #submit(spec: Spec) {
    return this.#ask("PUT", "/v1/jobs", JSON.stringify({ Job: this.build(spec) }));
  }

  async #ask(method: string, path: string, body?: string) {
    const response = await this.nomad.api.fetch(path, { method, body, signal: AbortSignal.timeout(3_000) });
    await response.text();
    return response.ok;
  }

  #freshIp() {
    const serial = ++this.#serial;
    return `10.70.${Math.floor(serial / 250)}.${(serial % 250) + 1}`;
  }
}
