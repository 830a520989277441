import { once } from "node:events";
import { createServer } from "node:http";
import { expect, onTestFinished, test } from "vitest";
import { bundleProgram } from "../../src/binary/bundle.ts";
import { QUICK_COMMANDS } from "../../src/binary/programs.ts";
import { parseEndpoint } from "../../src/http/endpoint.ts";
import { readJson } from "../../src/http/json.ts";
import { briefPool } from "../../src/http/pool.ts";
import { Upstream } from "../../src/http/upstream.ts";

test.for(QUICK_COMMANDS)("%s loads no large package", async (command) => {
  const source = await bundleProgram(command);
  expect(source).toContain(`("${command}").description(`);
  const packages = new Set(Array.from(source.matchAll(/node_modules\/((?:@[\w-]+\/)?[\w.-]+)\//g), ([, name]) => name));
  for (const name of packages) expect(["commander", "ipaddr.js", "@msgpack/msgpack"]).toContain(name);
});

test.for(["ip", "exec"])("%s loads Node's slow modules only when it has a use for them", async (command) => {
  expect(await bundleProgram(command)).not.toMatch(/require\("node:(crypto|tls|zlib)"\)/);
});

async function upstreamOf(handler) {
  const server = createServer(handler);
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => server.close().closeAllConnections());
  const endpoints = [parseEndpoint(`127.0.0.1:${server.address().port}/base`, "the address", { port: 1 })];
  const upstream = new Upstream("test", { endpoints, token: () => "secret", openPool: briefPool });
  const get = (call = {}) =>
    upstream.request({ route: "/x", signal: new AbortController().signal, ...call }, (body) => readJson(body));
  return { server, upstream, get };
}

test("their HTTP client sends the path and the token", async () => {
  const { get } = await upstreamOf(({ url, headers }, response) =>
    response.end(JSON.stringify([url, headers.authorization])),
  );
  expect(await get({ query: { a: "b c" } })).toEqual(["/base/x?a=b+c", "Bearer secret"]);
});

test("their HTTP client fails on silence, on an answer that is cut or stalls, and when it is closed", async () => {
  const silent = await upstreamOf(() => {});
  await expect(silent.get({ timeoutMs: 50 })).rejects.toThrow("no answer in");
  const begin = (response, then) => response.writeHead(200, { "content-length": 9 }).write("1", then);
  await expect((await upstreamOf((_, response) => begin(response, () => response.destroy()))).get()).rejects.toThrow();
  await expect((await upstreamOf((_, response) => begin(response))).get({ timeoutMs: 200 })).rejects.toThrow();

  const closing = await upstreamOf(() => void closing.upstream.close());
  await expect(closing.get({ timeoutMs: 1e6 })).rejects.toThrow();
});
