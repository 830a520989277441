import { once } from "node:events";
import { createServer as createHttpServer } from "node:http";
import { connect, createServer } from "node:net";
import { expect, onTestFinished, test } from "vitest";
import { watch } from "../../src/client/index.ts";
import { HttpError } from "../../src/http/errors.ts";
import { served } from "../api/served.ts";
import { ALLOCWATCH } from "../lab/allocwatch.ts";
import { openLab } from "../lab/lab.ts";
import { until } from "../lab/until.ts";
import { address, record } from "../model/samples.ts";
import { consume } from "./rig.ts";

async function listening(server) {
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void server.close());
  return `http://127.0.0.1:${server.address().port}`;
}

test("a proxy that cuts a working stream makes nothing stale and loses nothing", async () => {
  const { url, publish } = await served([record("a")]);
  let cuts = 0;
  // It cuts each stream as soon as it has gone quiet after a heartbeat: a proxy with no patience at all.
  const proxy = createServer((client) => {
    const server = connect(Number(new URL(url).port), "127.0.0.1").on("error", () => {});
    client.on("error", () => {}).on("close", () => server.destroy());
    client.pipe(server).pipe(client);
    server.on("data", (chunk) => {
      if (!chunk.includes('"heartbeat"')) return;
      cuts++;
      server.unpipe(client);
      client.end();
    });
  });
  const seen = consume({ address: await listening(proxy) });
  await until(() => cuts >= 2);
  publish(record("b", { addresses: [address("10.0.0.2")] }));
  await until(() => seen.granted.has("10.0.0.2") && cuts >= 4);
  expect([seen.updates.map(({ stale }) => stale), seen.errors]).toEqual([[false, false], []]);
});

test("a Nomad token goes only to a service that says that it accepts one", async () => {
  const headers = [];
  const other = createHttpServer((request, response) => {
    headers.push(request.rawHeaders.join());
    response
      .writeHead(401, { connection: "close" })
      .end('{"error":{"code":"unauthorized","message":"send the token"}}');
  });
  const address = await listening(other);
  await expect(watch({ address, nomadToken: "hush" }).next()).rejects.toThrow("send the token");
  await expect(watch({ address, token: "wrong", nomadToken: "hush" }).next()).rejects.toThrow("send the token");
  expect(headers).toEqual(Array(2).fill(expect.not.stringContaining("hush")));

  const sent = [];
  const admit = async (given) => {
    sent.push(given["x-nomad-token"]);
    throw new HttpError(401, "unauthorized", "no", { acceptsNomadTokens: true });
  };
  const { url } = await served([], { callers: { admit } });
  await expect(watch({ address: url, nomadToken: () => " hush\n" }).next()).rejects.toThrow("no");
  expect(sent).toEqual([undefined, "hush"]);
});

test("the service's error arrives whole, however long it is and however it is cut into pieces", async () => {
  const message = `${"long ".repeat(200)}"quoted"\tend`;
  const body = JSON.stringify({ error: { message, code: "bad_parameter" } }, null, 2);
  const server = createHttpServer((_, response) => {
    response.writeHead(400, { connection: "close" }).write(body.slice(0, 5), () => response.end(body.slice(5)));
  });
  const refusal = watch({ address: await listening(server) }).next();
  await expect(refusal).rejects.toMatchObject({ status: 400, code: "bad_parameter", message });
});

test("list and watch warn, with the likely fix, when nothing matches", async () => {
  const [{ url }, lab] = await Promise.all([served([record("a", { namespace: "shop" })]), openLab()]);
  onTestFinished(() => lab.close());
  const start = (...args) => lab.host.start([...ALLOCWATCH, ...args], { env: { ALLOCWATCH_ADDR: url } });
  const [list, watcher] = await Promise.all([
    start("list", "--namespace", "shpo", "--ready"),
    start("watch", "--job", "shop,db"),
  ]);
  await Promise.all([list.exited, watcher.until(() => watcher.log.includes("Give job once for each value"))]);
  expect(list.log).toContain(
    "warning: nothing matches the selector: no live allocation has namespace=shpo. Did you mean namespace=shop?",
  );
});
