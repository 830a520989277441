import { once } from "node:events";
import { createServer } from "node:http";
import { pipeline } from "node:stream/promises";
import { createGzip } from "node:zlib";
import { afterAll, beforeAll, expect, test } from "vitest";
import { describeWith, eventually, job, openLab, startNode, startNomad, startServe } from "../lab/index.ts";

const describe = await describeWith("nomad");
const SECRET = "planted-in-a-bad-answer";

async function* endless(opening) {
  yield opening;
  for (const filler = Buffer.alloc(2 ** 20, "a"); ; ) yield filler;
}

describe("answers that no real Nomad gives", () => {
  let lab, nomad, address;
  /** Gives a body to send in place of Nomad's for this path, if it has one. */
  let tamper;

  beforeAll(async () => {
    lab = await openLab();
    nomad = await startNomad(lab);
    await startNode(nomad);
    async function relay({ url }, response) {
      const stop = new AbortController();
      response.on("close", () => stop.abort());
      const answer = await nomad.api.fetch(url, { signal: stop.signal });
      const body = await tamper(url.split("?")[0], answer);
      const headers = { "x-nomad-index": answer.headers.get("x-nomad-index") ?? "" };
      if (body === undefined) return pipeline(answer.body, response.writeHead(answer.status, headers));
      // Compressed, so that a limit on the bytes received would not do.
      response.writeHead(200, { ...headers, "content-encoding": "gzip" });
      return pipeline(body, createGzip({ level: 1 }), response);
    }
    const proxy = createServer((request, response) => void relay(request, response).catch(() => response.destroy()));
    lab.onClose(() => proxy.close().closeAllConnections());
    await once(proxy.listen(0, "127.0.0.1"), "listening");
    address = `127.0.0.1:${proxy.address().port}`;
  });
  afterAll(() => lab?.close());

  test("a malformed or endless allocation, and an endless event, are reported and do not stop the rest", async () => {
    const [[good], [malformed], [huge]] = await Promise.all(
      ["good", "malformed", "huge"].map((id) => nomad.run(job(id))),
    );
    let streams = 0;
    tamper = async (path, answer) => {
      // A real stream would bring one of the allocations in good order.
      if (path === "/v1/event/stream") return streams++ === 0 ? endless(`{"Events":"${SECRET}`) : [SECRET];
      if (path === `/v1/allocation/${huge.ID}`) return endless(`{"Job":"${SECRET}`);
      if (path !== `/v1/allocation/${malformed.ID}`) return undefined;
      return [JSON.stringify({ ...(await answer.json()), NetworkStatus: SECRET })];
    };
    const serve = await startServe(lab, { env: { NOMAD_ADDR: address }, args: ["--log-level", "debug"] });
    const listed = async () => (await serve.api.get("/v1/allocations")).allocations.map(({ id }) => id);
    await eventually(async () => expect(await listed()).toContain(good.ID));
    await eventually(() => {
      expect(serve.process.log).toMatch(new RegExp(`${malformed.ID}.*unexpected shape at NetworkStatus`));
      expect(serve.process.log).toMatch(new RegExp(`${huge.ID}.*the answer is larger than the limit of 64 MiB`));
    });
    expect(await serve.metric("allocwatch_malformed_allocations_total")).toBeGreaterThanOrEqual(2);
    // On a slow machine the stream's greeting is overdue before the line has reached its limit.
    expect(serve.process.log).toMatch(/the event stream is off.*(one line .* the limit of 128 MiB|it is silent)/);

    tamper = () => undefined;
    const [later] = await nomad.run(job("later"));
    await eventually(async () => expect(await listed()).toContain(later.ID));
    expect(await serve.metric("process_resident_memory_bytes")).toBeLessThan(2 ** 30);
    await serve.process.stop();
    expect(serve.process.log).not.toContain(SECRET);
  });

  test("a list that is cut short, is no JSON or is endless is a failure, and never an empty cluster", async () => {
    const [{ ID }] = await nomad.run(job("standing"));
    tamper = () => undefined;
    const serve = await startServe(lab, { env: { NOMAD_ADDR: address } });
    const expectStale = (stale) =>
      eventually(async () => expect(await serve.api.get(`/v1/allocation/${ID}`)).toMatchObject({ stale }));
    const { index } = await serve.api.get("/v1/allocations");
    const faults = [
      [() => ["[", JSON.stringify({ ID: "a", ClientStatus: "lost", Env: SECRET }), ","], "not valid JSON"],
      [() => ["null"], "not a list"],
      [() => endless(`["${SECRET}`), "one element of the answer is larger than the limit of 64 MiB"],
    ];
    for (const [body, message] of faults) {
      tamper = (path) => (path === "/v1/allocations" ? body() : undefined);
      // A new namespace makes the service list the allocations.
      await nomad.createNamespace(lab.uniqueName("wake"));
      await eventually(async () => expect(await serve.api.text("/v1/status")).toContain(message));
      await expectStale(true);
    }
    tamper = () => undefined;
    await expectStale(false);
    expect(await serve.api.text(`/v1/events?index=${index}`)).not.toContain('"removed"');
    await serve.process.stop();
    expect(serve.process.log).not.toContain(SECRET);
  });
});
