import { setTimeout as sleep } from "node:timers/promises";
import { afterAll, afterEach, beforeAll, expect, onTestFinished, test } from "vitest";
import {
  describeWith,
  job,
  mockTask,
  openLab,
  service,
  startConsul,
  startNode,
  startNomad,
  startServe,
  until,
} from "../lab/index.ts";
import { startRelay } from "./tap.ts";

const describe = await describeWith("nomad", "consul", "mock_driver");

// Orders of events that churn would hardly ever produce. The index's long poll is kept still where the clients'
// later reports would move it, and so cover up a miss.
describe("a race with Nomad", () => {
  let lab, nomad, consul, relay;
  beforeAll(async () => {
    lab = await openLab();
    [nomad, consul] = await Promise.all([startNomad(lab), startConsul(lab)]);
    const locate = (name) => (name === "consul" ? consul : nomad).api.url;
    [relay] = await Promise.all([startRelay(lab, locate), startNode(nomad, { consul })]);
  });
  afterEach(() => {
    relay.tampering = {};
  });
  afterAll(() => lab?.close());

  const mock = (id) => job(id, { tasks: [mockTask()] });
  const isPoll = (path) => path.includes("per_page=1");
  const run = async (id) => (await nomad.run(mock(id)))[0].ID;

  async function serve(options = {}) {
    const started = await startServe(lab, { env: { NOMAD_ADDR: `${relay.url}/nomad` }, ...options });
    onTestFinished(() => started.process.stop());
    const states = async (job) => (await started.api.get(`/v1/allocations?job=${job}`)).allocations.map((a) => a.state);
    return { ...started, states };
  }

  test("a change during the first reconcile is found without the event stream", async () => {
    await run("early");
    let fetching = false;
    let index = 1;
    let polled = 0;
    let release;
    const released = new Promise((resolve) => {
      release = resolve;
    });
    relay.tampering = {
      instead(path) {
        if (path.startsWith("/v1/event/stream")) return { status: 403, body: "denied" };
        if (!isPoll(path)) return undefined;
        polled = Number(/index=(\d+)/.exec(path)?.[1]);
        return { status: 200, headers: { "x-nomad-index": String(index) }, body: "[]" };
      },
      hold(path) {
        if (!path.startsWith("/v1/allocation/")) return undefined;
        fetching = true;
        return released;
      },
    };
    const { states } = await serve({ ready: false });
    await until(() => fetching);
    index = (await nomad.allocation(await run("late"))).ModifyIndex;
    await until(() => polled === index);
    release();
    await until(async () => (await states("late")).length > 0);
    expect(await states("late")).toEqual(["running"]);
  });

  test.for(["nomad", "consul"])(
    "the first snapshot has the %s registrations of an allocation that was read late",
    async (provider) => {
      const registered = (name, driver_ip) =>
        job(name, {
          tasks: [mockTask({ driver_ip }, { Services: [service(name, provider, { AddressMode: "driver" })] })],
        });
      const jobs = [registered(`prompt-${provider}`, "10.70.0.1"), registered(`slow-${provider}`, "10.70.0.2")];
      onTestFinished(() => Promise.all(jobs.map((each) => nomad.purge(each))));
      const [, [{ ID }]] = await Promise.all(jobs.map((each) => nomad.run(each)));
      const [registry, path] = provider === "nomad" ? [nomad, "/v1/service"] : [consul, "/v1/catalog/service"];
      await until(async () => (await registry.api.get(`${path}/slow-${provider}`)).length > 0);

      relay.tampering = {
        // The node's allocations then come one by one.
        instead: (path) => (/^\/v1\/node\/.*\/allocations/.test(path) ? { status: 200, body: "[]" } : undefined),
        hold: (path) => sleep(path.includes(ID) ? 1_500 : /^\/v1\/(service|catalog)\//.test(path) ? 300 : 0),
      };
      const env = { NOMAD_ADDR: `${relay.url}/nomad`, CONSUL_HTTP_ADDR: `${relay.url}/consul` };
      const { api } = await serve({ env, ready: false });
      const { allocations } = await until(() => api.get(`/v1/allocations?job=slow-${provider}`));
      expect(allocations).toMatchObject([{ addresses: [{ ip: "10.70.0.2" }] }]);
    },
  );

  // Nomad announces a purge just before it applies it. A query that arrives in between is "overtaken".
  test.for([
    ["the leader is behind the server that announced it", "behind", (_, oldIndex) => oldIndex],
    ["a blocked query gives the old rows under the new index", "overtaken", (blockedOn) => blockedOn && blockedOn + 1],
  ])("a purge is found when %s", async ([, name, indexFor]) => {
    await run(name);
    const path = `/v1/job/${name}/allocations`;
    const old = await nomad.api.fetch(path);
    const [oldIndex, body] = [Number(old.headers.get("x-nomad-index")), await old.text()];
    relay.tampering.instead = (asked) => {
      const blockedOn = Number(/index=(\d+)/.exec(asked)?.[1]);
      const index = isPoll(asked) ? oldIndex : asked.startsWith(path) && indexFor(blockedOn, oldIndex);
      return index ? { status: 200, headers: { "x-nomad-index": String(index) }, body } : undefined;
    };
    const { states } = await serve();
    expect(await states(name)).toEqual(["running"]);
    await nomad.purge(mock(name));
    await until(async () => (await states(name)).length === 0);
  });

  test("an allocation is found when the leader did not know it yet", async () => {
    const { states } = await serve();
    const denied = new Set();
    relay.tampering = {
      instead(path) {
        if (!path.startsWith("/v1/allocation/") || denied.has(path)) return undefined;
        denied.add(path);
        return { status: 404, body: "alloc not found" };
      },
    };
    await run("unheard");
    await until(async () => (await states("unheard")).join() === "running");
    expect(denied.size).toBeGreaterThan(0);
  });

  test("a new namespace is followed when the server that streams hears of it late", async () => {
    const index = (await nomad.api.fetch("/v1/allocations")).headers.get("x-nomad-index");
    relay.tampering.instead = (path) =>
      isPoll(path) ? { status: 200, headers: { "x-nomad-index": index }, body: "[]" } : undefined;
    const { states } = await serve();
    let subscriptions = 0;
    relay.tampering.detour = (path) =>
      path.startsWith("/v1/event/stream") && ++subscriptions === 1
        ? path.replace(/namespace=[^&]+/, "namespace=default")
        : path;
    await nomad.createNamespace("young");
    await until(() => subscriptions > 1, "a second subscription");
    await nomad.run(job("newcomer", { namespace: "young", tasks: [mockTask()] }));
    await until(async () => (await states("newcomer")).join() === "running");
  });

  test("a new namespace is followed when the query that it wakes may not see it", async () => {
    let subscriptions = 0;
    const { states } = await serve();
    const [index, names] = [await nomad.api.fetch("/v1/allocations"), await nomad.api.text("/v1/namespaces")];
    const still = { status: 200, headers: { "x-nomad-index": index.headers.get("x-nomad-index") }, body: "[]" };
    relay.tampering = {
      instead(path) {
        if (path.startsWith("/v1/event/stream")) subscriptions++;
        return isPoll(path) ? still : undefined;
      },
      only: /^\/v1\/namespaces/,
      rewrite: () => names,
    };
    await nomad.createNamespace("hidden");
    await until(() => subscriptions > 0, "a new subscription");
    await nomad.run(job("unlisted", { namespace: "hidden", tasks: [mockTask()] }));
    await until(async () => (await states("unlisted")).join() === "running");
  });
});
