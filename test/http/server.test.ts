import { readFileSync } from "node:fs";
import { connect } from "node:net";
import { pino } from "pino";
import { Agent, request } from "undici";
import { afterAll, beforeAll, expect, test } from "vitest";
import { parseListen, serverOptions } from "../../src/cli/listener.ts";
import { createServer } from "../../src/http/server.ts";
import { describeWith, eventually, openLab } from "../lab/index.ts";
import { withEnv } from "../security/environment.ts";
import { authority, text } from "../security/pki.ts";

const describe = await describeWith("openssl");

/** The server of both `serve` and `agent`, made from their flags. It does not listen yet. */
function make(flags, env = {}) {
  const listen = parseListen(flags.listen ?? "127.0.0.1:0");
  const app = createServer(
    withEnv(env, () => serverOptions({ auth: true, ...flags, listen })),
    pino({ enabled: false }),
  );
  return app.get("/v1/private", async () => "private");
}

describe("who is let in", () => {
  let lab, ca, own;
  beforeAll(async () => {
    lab = await openLab();
    ca = await authority(lab);
    own = await ca.issue("IP:127.0.0.1");
  });
  afterAll(() => lab?.close());

  async function start(flags, env) {
    const app = make(flags, env);
    lab.onClose(() => app.close());
    const url = await app.listen({ host: "127.0.0.1", port: 0 });
    const status = async (path, headers = {}, tls = {}) => {
      const dispatcher = new Agent({ connect: tls });
      return request(url + path, { headers, dispatcher })
        .then(async ({ statusCode, body }) => body.dump().then(() => statusCode))
        .finally(() => dispatcher.destroy());
    };
    return { status, port: Number(new URL(url).port) };
  }

  test.each([":4656", "0.0.0.0:4656", "[::]:4656", "192.0.2.1:4656", "localhost.example:4656", "[::ffff:0:0]:4656"])(
    "%s needs a token, client certificates or --no-auth",
    (listen) => {
      const tls = { tlsCert: own.cert, tlsKey: own.key };
      expect(() => make({ listen })).toThrow("set ALLOCWATCH_TOKEN or --tls-client-ca, or pass --no-auth");
      expect(() => make({ listen }, { ALLOCWATCH_TOKEN: " " })).toThrow("beyond loopback");
      expect(() => make({ listen, ...tls })).toThrow("beyond loopback");
      make({ listen }, { ALLOCWATCH_TOKEN: "word" });
      make({ listen, ...tls, tlsClientCa: own.ca });
      make({ listen, auth: false });
    },
  );

  test("without a token, only a loopback Host is answered", async () => {
    const { status } = await start({});
    for (const host of ["localhost", "LOCALHOST:4656", "127.0.0.1:4656", "[::1]", "[0:0:0:0:0:0:0:1]:4656"]) {
      expect(await status("/v1/private", { host }), host).toBe(200);
    }
    for (const host of ["web.example:4656", "localhost.web.example", "127.0.0.1.web.example", "0.0.0.0:4656"]) {
      expect(await status("/v1/private", { host }), host).toBe(403);
    }
  });

  test("--no-auth lets in a proxy's Host, but does not turn off a token that is set", async () => {
    expect(await (await start({ auth: false })).status("/v1/private", { host: "web.example" })).toBe(200);
    expect(await (await start({ auth: false }, { ALLOCWATCH_TOKEN: "word" })).status("/v1/private")).toBe(401);
  });

  test("with a token, only that token is answered, but for liveness", async () => {
    const { status } = await start({}, { ALLOCWATCH_TOKEN: "word" });
    for (const authorization of ["", "word", "Bearer", "Bearer wor", "Bearer words", "Bearer WORD", "Basic word"]) {
      expect(await status("/v1/private", { authorization }), authorization).toBe(401);
    }
    for (const path of ["/v1/private?token=word", "/v1/%70rivate", "/v1/none"]) expect(await status(path)).toBe(401);
    expect(await status("/v1/private", { authorization: "bearer word", host: "web.example" })).toBe(200);
    expect(await status("/healthz")).toBe(200);
  });

  test("a token file wins over the variable, and a new token in it replaces the old", async () => {
    const { status } = await start({ tokenFile: lab.host.write("token", "first\n") }, { ALLOCWATCH_TOKEN: "word" });
    const statuses = () =>
      Promise.all(
        ["word", "first", "second"].map((token) => status("/v1/private", { authorization: `Bearer ${token}` })),
      );
    expect(await statuses()).toEqual([401, 200, 401]);
    lab.host.write("token", "second\n");
    await eventually(async () => expect(await statuses()).toEqual([401, 401, 200]));
  });

  test("with a client CA, only its certificates are answered", async () => {
    const { status } = await start({ tlsCert: own.cert, tlsKey: own.key, tlsClientCa: own.ca });
    const as = (who) =>
      status("/v1/private", {}, { ca: text(own.ca), cert: who && text(who.cert), key: who && text(who.key) });
    expect(await as(await ca.issue("DNS:client"))).toBe(200);
    await expect(as(undefined)).rejects.toThrow();
    await expect(as(await (await authority(lab)).issue("DNS:client"))).rejects.toThrow();
  });

  test.each([
    ["CRLF and a byte order mark", (pem) => `\ufeff${pem.replaceAll("\n", "\r\n")}`],
    ["indentation and blank lines", (pem) => pem.replace(/^/gm, "  ").replaceAll("\n", " \n\n")],
    ["a comment and no final newline", (pem) => `subject=CN = allocwatch\n${pem.trim()}`],
    ["the key and the certificate in one file", () => readFileSync(own.key, "utf8") + text(own.cert)],
  ])("PEM files may have %s", async (_, save) => {
    const [tlsCert, tlsKey] = [own.cert, own.key].map((path) =>
      lab.host.write(lab.uniqueName("pem"), save(text(path))),
    );
    const { status } = await start({ tlsCert, tlsKey });
    expect(await status("/v1/private", {}, { ca: text(own.ca) })).toBe(200);
  });

  test("a wrong PEM file is refused by its flag, without its content", () => {
    const damaged = lab.host.write("damaged.pem", text(own.ca).split("\n").toSpliced(2, 1).join("\n"));
    const refusals = [
      [{ tlsKey: undefined }, "TLS needs both --tls-cert and --tls-key"],
      [{ tlsKey: ca.key }, "--tls-cert and --tls-key must be a certificate and its key"],
      [{ tlsKey: text(own.key) }, /^--tls-key must be the path of a PEM file, not its content$/],
      [{ tlsCert: lab.host.write("wide.pem", Buffer.from(text(own.cert), "utf16le")) }, "not DER or UTF-16"],
      [{ tlsCert: lab.directory }, "--tls-cert must name a readable file"],
      [{ tlsClientCa: ca.key }, `--tls-client-ca ${ca.key} holds no certificate`],
      [{ tlsClientCa: damaged }, `--tls-client-ca ${damaged} holds a damaged certificate`],
    ];
    for (const [flags, message] of refusals) {
      expect(() => make({ tlsCert: own.cert, tlsKey: own.key, ...flags })).toThrow(message);
    }
  });

  test("what is not HTTP gets an error in our format", async () => {
    const socket = connect((await start({})).port, "127.0.0.1");
    socket.write("SUBSCRIBE allocwatch:events\r\n\r\n");
    expect(String(Buffer.concat(await socket.toArray()))).toMatch(/^HTTP\/1.1 400 .*\{"error":\{"code":"bad_request"/s);
  });
});
