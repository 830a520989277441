import { onTestFinished, vi } from "vitest";
import { UpstreamError } from "../../../src/http/upstream.ts";
import { pause } from "../../../src/loop/pause.ts";
import { together } from "../../../src/loop/together.ts";
import { WorkQueue } from "../../../src/loop/work-queue.ts";
import { Catalog } from "../../../src/sources/consul/catalog.ts";
import { ConsulIntake } from "../../../src/watcher/consul.ts";
import { Ledger } from "../../../src/watcher/ledger.ts";
import { evidence } from "../../model/samples.ts";

// A Consul in memory, on a fake clock, for the orders of events that a real one cannot be made to produce.

export const pass = (ms) => vi.advanceTimersByTimeAsync(ms);
export const idOf = (n) => `00000000-0000-0000-0000-${String(n).padStart(12, "0")}`;
export const serviceIdOf = (n) => `_nomad-task-${idOf(n)}-group-web-www-http`;

class StandIn {
  /** By the node's name: its datacenter, and the rows of its services and checks. */
  nodes = new Map();
  indexes = { "/v1/catalog/services": 1, "/v1/health/state/critical": 1 };
  calls = [];
  open = new Set();
  mostOpen = 0;
  /** Runs between making an answer and sending it. It may wait, or throw. */
  meddle: (call) => unknown = () => {};

  node(name, dc = "dc1") {
    if (!this.nodes.has(name)) this.nodes.set(name, { dc, services: new Map(), checks: new Map() });
    return this.nodes.get(name);
  }

  register(name, n, fields = {}) {
    const ModifyIndex = ++this.indexes["/v1/catalog/services"];
    this.node(name).services.set(n, { ID: serviceIdOf(n), Service: "www", ModifyIndex, ...fields });
  }

  /** Sets the one check of allocation `n`'s service. Like Consul, it wakes the watch only if it is or was critical. */
  check(Node, n, Status) {
    const { checks } = this.node(Node);
    if ([Status, checks.get(n)?.Status].includes("critical")) this.indexes["/v1/health/state/critical"]++;
    checks.set(n, { Node, CheckID: `check-${n}`, ServiceID: serviceIdOf(n), Status });
  }

  readsOf(name) {
    return this.calls.filter(({ route, params }) => route.includes("node-services") && params.name === name).length;
  }

  async request(call, read) {
    const { route, block, signal } = call;
    this.calls.push(call);
    this.mostOpen = Math.max(this.mostOpen, this.open.add(call).size);
    try {
      await pause(1, signal);
      for (let ms = 0; block && ms < block.waitMs && this.indexes[route] === block.index; ms += 10) {
        await pause(10, signal);
        signal.throwIfAborted();
      }
      const [body, index] = [JSON.stringify(this.#answer(call)), this.indexes[route] ?? 1];
      await this.meddle(call);
      signal.throwIfAborted();
      return await read([Buffer.from(body)], { "x-consul-index": String(index) });
    } finally {
      this.open.delete(call);
    }
  }

  #answer({ route, params, query }) {
    if (route === "/v1/catalog/services") return {};
    const inDatacenter = [...this.nodes].filter(([, { dc }]) => dc === query.dc);
    if (route === "/v1/health/state/critical") {
      return inDatacenter.flatMap(([, { checks }]) => [...checks.values()].filter((row) => row.Status === "critical"));
    }
    const node = new Map(inDatacenter).get(params.name);
    if (route === "/v1/health/node/:name") return [...(node?.checks.values() ?? [])];
    return node ? { Node: { Node: params.name }, Services: [...node.services.values()] } : null;
  }
}

export const refusal = (status) => new UpstreamError(`${status} from the stand-in`, status);

/** Runs the source as the watcher does. A Nomad node's ID is also its name in Consul, unless `nomad.names` differs. */
export function startIntake(tenancy = {}) {
  vi.useFakeTimers();
  const consul = new StandIn();
  const nomad = {
    queue: new WorkQueue(6),
    names: new Map(),
    async one({ params: { id } }) {
      const name = nomad.names.has(id) ? nomad.names.get(id) : id;
      if (name instanceof Error) throw name;
      return { Attributes: { "unique.consul.name": name, "consul.datacenter": consul.nodes.get(name)?.dc } };
    },
  };
  const ledger = new Ledger({ region: "global", scopes: [], consul: true, consulTenancy: tenancy });
  const log = { child: () => log, info() {}, warn() {} };
  const states = new Set();
  const status = () => intake.source.monitor.status();
  const context = { log, statusChanged: () => states.add(status().state) };
  const intake = new ConsulIntake(new Catalog(consul, tenancy), nomad, ledger, context);
  const stop = new AbortController();
  const running = together(stop.signal, [(signal) => intake.source.run(signal), (signal) => nomad.queue.run(signal)]);
  onTestFinished(async () => {
    stop.abort();
    await vi.runAllTimersAsync();
    await running;
    vi.useRealTimers();
  });

  let version = 0;
  return {
    consul,
    nomad,
    status,
    /** Every state that the source has been in. */
    states,
    /** Nomad shows allocation `n` running on a node, with one Consul service. */
    place(nodeId, n, { atStart = false, ...service } = {}) {
      const services = [
        { provider: "consul", task: null, name: "www", portLabel: "http", origin: "other", ...service },
      ];
      const fresh = evidence({ id: idOf(n), nodeId }, { services });
      ledger.set({ ...fresh, ...ledger.get(idOf(n)), placement: fresh.placement });
      intake.placed(ledger.get(idOf(n)), atStart);
    },
    end(n) {
      const { nodeId } = ledger.get(idOf(n)).placement;
      ledger.delete(idOf(n));
      intake.ended(nodeId);
    },
    /** Nomad lists its nodes, each of which has changed. */
    list(up, down = []) {
      version++;
      intake.setNodes([...up, ...down].map((id) => ({ node: { id }, down: down.includes(id), version })));
    },
    registration: (n) => ledger.get(idOf(n)).registrations[0],
  };
}
