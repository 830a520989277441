import pino from "pino";
import { UpstreamError } from "../../../src/http/upstream.ts";
import { Wakeup } from "../../../src/loop/wakeup.ts";
import { hasOutcome, LINGERING_FILTER, LIVE_FILTER } from "../../../src/sources/nomad/allocation.ts";
import { NomadApi } from "../../../src/sources/nomad/api.ts";
import { JobReader } from "../../../src/sources/nomad/job.ts";
import { NomadSource } from "../../../src/sources/nomad/source.ts";
import { pass, runOnFakeClock } from "../../loop/clock.ts";

// A Nomad in memory, for the orders of events that the real one cannot be made to produce. The tests in test/e2e and
// test/faults show that the real one answers these routes alike.

export const refusal = (status) => new UpstreamError(String(status), status);

/** Service IDs hold an allocation's whole ID, so the short names of the tests are padded. */
export const idOf = (name) => name.padEnd(36, "0");
const nameOf = (id) => id.replace(/0+$/, "");

export class ScriptedNomad {
  index = 10;
  allocations = new Map();
  nodes = [{ ID: "node", Status: "ready" }];
  registrations = [];
  /** The paths that were asked for, but for the long polls. */
  asked = [];
  /** Gets each path with the true answer, and gives the one to send. It may wait, or throw. */
  answer = (_path, truth) => truth;
  /** After how long a proxy cuts a connection on which nothing has come. */
  idleMs = Number.POSITIVE_INFINITY;
  #blocked = new Set<Wakeup>();
  #frames = null;

  /** Commits a change to some allocations, making those that are new. Gives the function that streams it. */
  commit(names, fields = {}) {
    this.#advance();
    const changed = [names].flat().map((name) => {
      const base = { ID: idOf(name), Namespace: "default", JobID: "shop", TaskGroup: "web", NodeID: "node" };
      const old = this.allocations.get(name) ?? { ...base, EvalID: "first", JobVersion: 0, ClientStatus: "running" };
      return this.allocations.set(name, { ...old, ...fields, ModifyIndex: this.index }).get(name);
    });
    return this.#frame(
      changed.map(({ JobVersion, ...Allocation }) => ({ Topic: "Allocation", Payload: { Allocation } })),
    );
  }

  purge() {
    this.#advance();
    this.allocations.clear();
    const Job = { ID: "shop", Namespace: "default" };
    return this.#frame([{ Topic: "Job", Type: "JobDeregistered", Payload: { Job } }]);
  }

  register(name, ServiceName) {
    this.#advance();
    const [AllocID, ModifyIndex] = [idOf(name), this.index];
    this.registrations.push({ ID: `_nomad-task-${AllocID}-${ServiceName}`, AllocID, ServiceName, ModifyIndex });
    return this.#frame([{ Topic: "Service", Payload: { Service: { AllocID } } }]);
  }

  setNodes(nodes) {
    this.nodes = nodes;
    this.#advance();
  }

  stream(line) {
    this.#frames?.lines.push(line);
    this.#frames?.wakeup.notify();
  }

  async moveOn() {}

  async request({ route, params, query, block, signal }, read) {
    if (route === "/v1/event/stream") return read(this.#subscribe(signal), {});
    const path = route.replace(/:(\w+)/, (_, key) => nameOf(params[key]));
    const isPoll = query.per_page || /^\/v1\/(services|nodes|namespaces)$/.test(route);
    if (!isPoll) this.asked.push(query.filter === LINGERING_FILTER ? `${path}?filter` : path);
    if (block && block.index >= this.index) {
      const wakeup = new Wakeup();
      this.#blocked.add(wakeup);
      // Nomad adds up to a sixteenth to the wait.
      const waitMs = (block.waitMs * 17) / 16;
      if (!(await wakeup.wait(signal, Math.min(waitMs, this.idleMs))) && waitMs >= this.idleMs) throw refusal(504);
    }
    const truth = { index: this.index, body: structuredClone(this.#body(route, params, query)) };
    const { index, body } = query.per_page ? truth : await this.answer(path, truth);
    signal.throwIfAborted();
    if (body === undefined) throw refusal(404);
    return read([Buffer.from(JSON.stringify(body))], { "x-nomad-index": String(index) });
  }

  #body(route, params, query) {
    const all = [...this.allocations.values()];
    const lingers = ({ TaskStates = {} }) => Object.values(TaskStates).some(({ State }) => State !== "dead");
    const filters = {
      [LINGERING_FILTER]: lingers,
      [LIVE_FILTER]: (row) => (hasOutcome(row) ? lingers(row) : row.ClientStatus !== "lost"),
    };
    const names = [...new Set(this.registrations.map(({ ServiceName }) => ServiceName))];
    return {
      "/v1/allocations": () => all.filter(filters[query.filter] ?? (() => true)),
      "/v1/allocation/:id": () => all.filter(({ ID }) => ID === params.id).map(withJob)[0],
      "/v1/node/:id/allocations": () => all.filter(({ NodeID }) => NodeID === params.id).map(withJob),
      "/v1/job/:job/allocations": () => all.filter(({ JobID }) => JobID === params.job),
      "/v1/evaluation/:id/allocations": () => all.filter(({ EvalID }) => EvalID === params.id),
      "/v1/nodes": () => this.nodes,
      "/v1/namespaces": () => [],
      "/v1/services": () => [{ Namespace: "default", Services: names.map((ServiceName) => ({ ServiceName })) }],
      "/v1/service/:name": () => this.registrations.filter(({ ServiceName }) => ServiceName === params.name),
      "/v1/allocation/:id/services": () => this.registrations.filter(({ AllocID }) => AllocID === params.id),
    }[route]();
  }

  #advance() {
    this.index++;
    for (const wakeup of this.#blocked) wakeup.notify();
    this.#blocked.clear();
  }

  #frame(Events) {
    const Index = this.index;
    return () => this.stream({ Index, Events });
  }

  async *#subscribe(signal) {
    const frames = { lines: [{}], wakeup: new Wakeup() };
    this.#frames = frames;
    do while (frames.lines.length > 0) yield Buffer.from(`${JSON.stringify(frames.lines.shift())}\n`);
    while (await frames.wakeup.wait(signal, this.idleMs));
  }
}

function withJob({ JobVersion, declares = [], ...allocation }) {
  const TaskGroups = [{ Name: "web", Services: declares.map((Name) => ({ Name, Provider: "nomad" })) }];
  return { ...allocation, Job: { Version: JobVersion, JobModifyIndex: 1 + JobVersion, TaskGroups } };
}

/** Runs the Nomad source against `nomad` on a fake clock, for its first second. */
export async function follow(nomad: ScriptedNomad, stored = []) {
  /** What the source has reported, in order. */
  const told = [];
  const placements = new Map();
  const live = new Map(stored.map((placement) => [placement.id, placement]));
  const registered = {};
  const sink = {
    placed(placement) {
      live.set(placement.id, placement);
      placements.set(nameOf(placement.id), placement);
      told.push(`${nameOf(placement.id)} ${placement.state} v${placement.spec.jobVersion} ${placement.ips}`.trim());
    },
    ended(id) {
      live.delete(id);
      told.push(`${nameOf(id)} ended`);
    },
    nodes: () => {},
    registered(id, registrations) {
      registered[nameOf(id)] = registrations.map(({ service }) => service.name);
    },
  };
  const meter = { reconcile: () => {}, malformed: () => {} };
  const context = { log: pino({ enabled: false }), meter, statusChanged: () => {} };
  // Nomad's table of namespaces has an index of its own, which the other changes do not move.
  const request = (call, read) =>
    nomad.request(call, (body, headers) =>
      read(body, call.route === "/v1/namespaces" ? { "x-nomad-index": "1" } : headers),
    );
  const source = new NomadSource(
    new NomadApi({ request, moveOn: nomad.moveOn }, "global"),
    new JobReader([]),
    sink,
    live,
    context,
  );
  for (const placement of stored) source.adopt(placement);
  runOnFakeClock((signal) => source.run(signal));
  await pass(1_000);
  return {
    source,
    told,
    placements,
    registered,
    /** `ok`, `stale`, or the allocations that alone are stale. */
    status() {
      const { state, unread } = source.monitor.status();
      return state === "ok" ? "ok" : (unread?.map(({ id }) => nameOf(id)) ?? "stale");
    },
  };
}
