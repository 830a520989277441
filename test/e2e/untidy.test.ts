import { afterAll, afterEach, beforeAll, expect, onTestFinished, test } from "vitest";
import { startRelay } from "../faults/tap.ts";
import {
  describeWith,
  eventually,
  job,
  mockTask,
  openLab,
  service,
  startNode,
  startNomad,
  startServe,
  task,
  until,
} from "../lab/index.ts";

const describe = await describeWith("nomad", "cni", "mock_driver");

describe("a cluster where one thing is odd", () => {
  let lab, nomad, node, relay;
  beforeAll(async () => {
    lab = await openLab();
    nomad = await startNomad(lab);
    [node, relay] = await Promise.all([startNode(nomad), startRelay(lab, () => nomad.api.url)]);
  });
  afterEach(() => {
    relay.tampering = {};
  });
  afterAll(() => lab?.close());

  async function serve(options = {}) {
    const started = await startServe(lab, { env: { NOMAD_ADDR: `${relay.url}/nomad` }, ...options });
    onTestFinished(() => started.process.stop());
    const select = (query) => started.api.get(`/v1/allocations?${query}`);
    const expectAnswer = (query, answer) => eventually(async () => expect(await select(query)).toMatchObject(answer));
    return { ...started, select, expectAnswer };
  }

  test("a service named after a dispatched job is listed, with the others, and nothing is stale", async () => {
    const extra = { Type: "batch", ParameterizedJob: {} };
    const services = [service("${NOMAD_JOB_NAME}", "nomad")];
    await nomad.submit(job("etl", { services, tasks: [mockTask()], group: { Update: null }, extra }));
    const { DispatchedJobID } = await nomad.api.put("/v1/job/etl/dispatch", {});
    await nomad.run(job("plain", { services: [service("plain", "nomad")], tasks: [mockTask()] }));
    await until(async () => (await nomad.api.get("/v1/services"))[0].Services.length === 2);

    const { expectAnswer } = await serve();
    await expectAnswer("job=etl", { stale: false, allocations: [{ services: [{ name: DispatchedJobID }] }] });
    await expectAnswer("job=plain", { stale: false, allocations: [{ services: [{ name: "plain" }] }] });
  });

  test("one allocation whose read gives 500 makes only its selections stale, and is retried alone", async () => {
    const [[bad]] = await Promise.all(["bad", "good"].map((id) => nomad.run(job(id, { tasks: [mockTask()] }))));
    let refusals = 0;
    relay.tampering.instead = (path) => {
      if (path.includes(bad.ID)) refusals++;
      return path.includes(bad.ID) || path.startsWith("/v1/node/") ? { status: 500, body: "rpc error" } : undefined;
    };
    const { expectAnswer, metric } = await serve();
    await expectAnswer("job=good", { stale: false, allocations: [{ job: "good" }] });
    await expectAnswer("job=bad", { stale: true, allocations: [] });
    await expectAnswer("namespace=default", { stale: true });
    await until(() => refusals >= 5);
    expect(await metric("allocwatch_reconciles_total", { cause: "retry" })).toBeFalsy();

    relay.tampering = {};
    await expectAnswer("job=bad", { stale: false, allocations: [{ id: bad.ID }] });
  });

  test("a proxy's 404 for a live allocation releases nothing", async () => {
    const version = (n) =>
      job("shop", { network: "cni/frontend", services: [service("shop", "nomad", { Tags: [n] })] });
    const [{ ID }] = await nomad.run(version("1"));
    const [{ ip }] = await node.addresses(ID);
    const { api, select, expectAnswer } = await serve();
    await expectAnswer("job=shop", { stale: false, allocations: [{ addresses: [{ ip }] }] });
    const { index } = await select("job=shop");

    relay.tampering.instead = (path) => (path.includes(ID) ? { status: 404, body: "no route" } : undefined);
    await nomad.run(version("2"));
    await expectAnswer("job=shop", { stale: true, allocations: [{ addresses: [{ ip }] }] });
    relay.tampering = {};
    await expectAnswer("job=shop", { stale: false, allocations: [{ jobVersion: 1, services: [{ tags: ["2"] }] }] });
    const { batches } = await api.get(`/v1/events?index=${index}&job=shop`);
    expect(batches.flatMap(({ events }) => events).flatMap(({ released }) => released)).toEqual([]);
  });

  test("a failed allocation keeps its address until its poststop task has ended", async () => {
    const [fail, done] = ["fail", "done"].map((name) => `${lab.directory}/${name}`);
    const awaiting = (file, code, extra) =>
      task(
        "raw_exec",
        { command: "/bin/sh", args: ["-c", `until [ -e ${file} ]; do sleep 0.1; done; exit ${code}`] },
        extra,
      );
    const tasks = [awaiting(fail, 1), awaiting(done, 0, { Name: "cleanup", Lifecycle: { Hook: "poststop" } })];
    const group = { RestartPolicy: { Attempts: 0, Mode: "fail" }, ReschedulePolicy: { Attempts: 0, Unlimited: false } };
    await nomad.submit(job("export", { network: "cni/frontend", tasks, group }));
    const early = await serve();
    const { id } = await until(async () => (await early.select("job=export&state=running")).allocations[0]);
    const [{ ip }] = await node.addresses(id);
    const { index } = await early.select("job=export");

    await lab.host.run(["touch", fail]);
    await until(async () => (await nomad.allocation(id)).TaskStates.cleanup.State === "running");
    expect((await nomad.allocation(id)).ClientStatus).toBe("failed");
    const late = await serve();
    for (const { expectAnswer } of [early, late]) {
      await expectAnswer("job=export", { allocations: [{ state: "stopping", addresses: [{ ip }] }] });
    }
    expect(await early.api.text(`/v1/events?index=${index}&job=export`)).not.toContain('"removed"');
    expect(await node.addresses(id)).toMatchObject([{ ip }]);

    await lab.host.run(["touch", done]);
    for (const { expectAnswer } of [early, late]) await expectAnswer("job=export", { allocations: [] });
  });

  test("with 90 of Nomad's 100 connections taken by others, it gets ready and follows changes", async () => {
    const spread = await Promise.all(
      Array.from({ length: 12 }, (_, n) =>
        job(`spread-${n}`, { services: [service(`spread-${n}`, "nomad")], tasks: [mockTask()] }),
      ).map((spec) => nomad.submit(spec)),
    );
    await until(async () => (await nomad.api.text("/v1/services")).match(/spread-/g)?.length === spread.length);
    const { hostname: host, port } = new URL(nomad.api.url);
    // Nomad counts by source address, so the service runs where the test's own connections do not count.
    const machine = await lab.machine();
    const script = `let held = 0; for (let n = 0; n < 90; n++) require("net").connect(${port}, "${host}", () => ++held === 90 && console.log("held"))`;
    const others = await machine.start([process.execPath, "-e", script], {
      ready: ({ stdout }) => stdout.includes("held"),
    });
    onTestFinished(() => others.stop());

    const { expectAnswer } = await serve({ machine, env: nomad.env });
    await expectAnswer("service=spread-*", { stale: false, allocations: { length: spread.length } });
    await nomad.run(job("after", { tasks: [mockTask()] }));
    await expectAnswer("job=after", { stale: false, allocations: [{ state: "running" }] });
  });
});
