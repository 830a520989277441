import { afterAll, beforeAll, expect, test } from "vitest";
import { describeWith, job, openLab, service, startNode, startNomad, startRedis, until } from "../lab/index.ts";
import { startCountingProxy } from "./counting-proxy.ts";
import { watch } from "./watch.ts";

const describe = await describeWith("nomad", "redis-server");

for (const stream of [true, false]) {
  describe(`following Nomad with its event stream ${stream ? "on" : "disabled"}`, () => {
    let lab, nomad, node, proxy, feed;

    beforeAll(async () => {
      lab = await openLab();
      const redis = await startRedis(lab);
      nomad = await startNomad(lab, { config: `server { enable_event_broker = ${stream} }` });
      proxy = await startCountingProxy(lab, nomad.api.url);
      [node, feed] = await Promise.all([startNode(nomad), watch(nomad, redis, { env: { NOMAD_ADDR: proxy.url } })]);
    });
    afterAll(() => lab?.close());

    // Without the stream, every change has to be fetched, and the job comes with it.
    if (stream) {
      test("a job is read once a version and a node at most once, whatever the number of allocations", async () => {
        const withJob = /^\/v1\/(job\/many|allocation\/[^/]+|node\/[^/]+\/allocations)$/;
        const reconciles = () => feed.metric("allocwatch_reconciles_total");
        async function readsForNextVersion() {
          const [reads, before] = [proxy.count(withJob), await reconciles()];
          const tags = [lab.uniqueName("version")];
          const spec = job("many", { count: 6, services: [service("many", "nomad", { Tags: tags })] });
          for (const { ID } of await nomad.run(spec)) {
            await feed.shows(ID, { state: "running", node: { address: node.address }, services: [{ tags }] });
          }
          // On a busy machine the stream can fall so far behind that a reconcile fetches for it. That round is void.
          return (await reconciles()) === before && { reads: proxy.count(withJob) - reads };
        }
        // The first version places the allocations, and the next updates them in place.
        expect([await until(readsForNextVersion), await until(readsForNextVersion)]).toEqual([
          { reads: 1 },
          { reads: 1 },
        ]);
        expect(proxy.count(/^\/v1\/node\/[^/]+$/)).toBeLessThanOrEqual(1);
      });
    }

    test("an allocation comes and goes, and is not stale", async () => {
      const spec = job("brief");
      const [{ ID }] = await nomad.run(spec);
      await feed.shows(ID, { state: "running" });
      await nomad.stop(spec);
      await feed.drops(ID);
      expect(feed.pubsub.events(ID)[0].type).toBe("added");
      expect((await feed.api.get("/v1/allocations")).stale).toBe(false);
    });

    test("a purge, which Nomad announces for no allocation, removes the records for good", async () => {
      const spec = job("purged", { count: 2 });
      const allocations = await nomad.run(spec);
      for (const { ID } of allocations) await feed.shows(ID, { state: "running" });
      await nomad.purge(spec);
      for (const { ID } of allocations) await feed.drops(ID);
      await feed.flush();
      for (const { ID } of allocations) {
        expect(feed.pubsub.events(ID).filter(({ type }) => type === "added")).toHaveLength(1);
      }
    });

    test("a namespace created after the start is followed", async () => {
      await nomad.createNamespace("later");
      const spec = job("newcomer", { namespace: "later" });
      const [{ ID }] = await nomad.run(spec);
      await feed.shows(ID, { namespace: "later", state: "running" });
      await nomad.stop(spec);
      await feed.drops(ID);
    });

    test("a dispatched job is found by its parent, and goes when it is stopped", async () => {
      const spec = job("parent", { group: { Update: null }, extra: { Type: "batch", ParameterizedJob: {} } });
      await nomad.submit(spec);
      const { DispatchedJobID } = await nomad.api.put("/v1/job/parent/dispatch", {});
      const { id } = await until(async () => (await feed.api.get("/v1/allocations?job=parent")).allocations[0]);
      await feed.shows(id, { job: DispatchedJobID, parentJob: "parent", state: "running" });
      await nomad.stop({ ID: DispatchedJobID });
      await feed.drops(id);
    });

    test("both outputs told one unbroken history", () => feed.expectOneHistory());
  });
}
