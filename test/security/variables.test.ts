import { once } from "node:events";
import { symlinkSync } from "node:fs";
import { createServer } from "node:http";
import { dirname, join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import { consulOptions, nomadOptions } from "../../src/cli/upstreams.ts";
import { readJson } from "../../src/http/json.ts";
import { Upstream } from "../../src/http/upstream.ts";
import { Catalog } from "../../src/sources/consul/catalog.ts";
import { describeWith, eventually, openLab, startServe, until } from "../lab/index.ts";
import { consulToken, nomadToken, startSecured } from "./cluster.ts";
import { withEnv } from "./environment.ts";
import { authority, text } from "./pki.ts";

const describe = await describeWith("nomad", "consul", "openssl");
const { signal } = new AbortController();
const UNKNOWN_TOKEN = "00000000-1111-2222-3333-444444444444";

describe("the standard variables, against ACLs and mutual TLS", () => {
  let lab, nomad, consul, env, stranger;
  beforeAll(async () => {
    lab = await openLab();
    ({ nomad, consul, env } = await startSecured(lab));
    env.NOMAD_TOKEN = (await nomadToken(nomad)).secret;
    env.CONSUL_HTTP_TOKEN = (await consulToken(consul)).secret;
    stranger = await (await authority(lab)).issue("DNS:stranger");
    await eventually(() => read.CONSUL({}));
  });
  afterAll(() => lab?.close());

  /** Makes one read that needs the token, with some variables changed. */
  const read = {
    async NOMAD(changes) {
      const upstream = new Upstream(
        "nomad",
        withEnv({ ...env, ...changes }, () => nomadOptions(undefined)),
      );
      const nodes = upstream.request({ route: "/v1/nodes", signal }, (body) => readJson(body));
      expect(await nodes.finally(() => upstream.close())).toEqual([]);
    },
    async CONSUL(changes) {
      const options = withEnv({ ...env, ...changes }, consulOptions);
      const upstream = new Upstream("consul", options);
      const node = { name: `consul-${consul.machine.name}`, datacenter: undefined };
      const report = new Catalog(upstream, options.tenancy).registrationsOn(node, signal);
      expect((await report.finally(() => upstream.close())).registrations).toEqual(new Map());
    },
  };

  /** A reverse proxy that serves `api` under /behind to me:word. Gives the URLs that it was asked for. */
  async function proxy(api, address) {
    const asked = [];
    const server = createServer(({ url, headers }, response) => {
      asked.push(url);
      if (headers.authorization !== `Basic ${btoa("me:word")}`) return void response.writeHead(401).end();
      const tokens = ["X-Nomad-Token", "X-Consul-Token"].map((name) => [name, headers[name.toLowerCase()] ?? ""]);
      void api.fetch(url.replace(/^\/behind/, ""), { headers: Object.fromEntries(tokens) }).then(async (answer) => {
        const own = [...answer.headers].filter(([name]) => name.startsWith("x-"));
        response.writeHead(answer.status, Object.fromEntries(own)).end(await answer.text());
      });
    });
    lab.onClose(() => server.close());
    await once(server.listen(address), "listening");
    return asked;
  }

  for (const product of ["NOMAD", "CONSUL"]) {
    const [ADDR, TOKEN, AUTH, unverified] =
      product === "NOMAD"
        ? ["NOMAD_ADDR", "NOMAD_TOKEN", "NOMAD_HTTP_AUTH", { NOMAD_SKIP_VERIFY: "1" }]
        : ["CONSUL_HTTP_ADDR", "CONSUL_HTTP_TOKEN", "CONSUL_HTTP_AUTH", { CONSUL_HTTP_SSL_VERIFY: "false" }];
    const [CACERT, CAPATH, CERT, KEY, NAME] = ["CACERT", "CAPATH", "CLIENT_CERT", "CLIENT_KEY", "TLS_SERVER_NAME"].map(
      (suffix) => `${product}_${suffix}`,
    );
    const fails = (changes, message) => expect(read[product](changes)).rejects.toThrow(message);

    test(`${TOKEN} is needed`, async () => {
      await read[product]({ [TOKEN]: ` ${env[TOKEN]}\r\n` });
      await fails({ [TOKEN]: UNKNOWN_TOKEN }, `(check ${TOKEN})`);
      await fails({ [TOKEN]: undefined }, /check NOMAD_TOKEN|the token may not read it/);
    });

    test(`the server is checked against ${CACERT} and ${NAME}, unless that is turned off`, async () => {
      await fails({ [CACERT]: undefined }, `set ${CACERT}`);
      await fails({ [CACERT]: stranger.ca }, `set ${CACERT}`);
      await fails({ [NAME]: undefined }, `give ${NAME}`);
      await fails({ [NAME]: "another.name" }, `give ${NAME}`);
      await read[product]({ [CACERT]: undefined, [NAME]: undefined, ...unverified });
    });

    test(`${CAPATH} is a directory, which may hold links and directories`, async () => {
      const directory = dirname(lab.host.write(`${product}/stranger.pem`, text(stranger.ca)));
      await fails({ [CACERT]: undefined, [CAPATH]: directory }, `set ${CACERT}`);
      lab.host.write(`${product}/2026/ca.pem`, text(env[CACERT]));
      symlinkSync("2026", join(directory, "current"));
      await read[product]({ [CACERT]: undefined, [CAPATH]: directory });
    });

    test(`${CERT} is needed`, async () => {
      // The server's alert races its closing of the connection.
      await eventually(() => fails({ [CERT]: undefined, [KEY]: undefined }, `set ${CERT}`));
      await eventually(() => fails({ [CERT]: stranger.cert, [KEY]: stranger.key }, `set ${CERT}`));
    });

    test(`${ADDR} with the wrong scheme says so`, () =>
      eventually(() => fails({ [ADDR]: env[ADDR].replace("https", "http") }, `begin ${ADDR} with https://`)));

    test(`${AUTH} and a path in ${ADDR} get through a proxy`, async () => {
      const port = await lab.freePort();
      const asked = await proxy((product === "NOMAD" ? nomad : consul).api, { host: "127.0.0.1", port });
      const address = `http://127.0.0.1:${port}/behind/`;
      await fails({ [ADDR]: address }, "401");
      await read[product]({ [ADDR]: address, [AUTH]: "me:word" });
      await read[product]({ [ADDR]: address.replace("//", "//me:word@") });
      await fails({ [ADDR]: address.replace("http", "https") }, `does not speak TLS: check ${ADDR}`);
      // One refusal and two reads. In Consul a read is two calls: a node's checks, and its services.
      expect(asked).toEqual(Array(product === "NOMAD" ? 3 : 5).fill(expect.stringMatching(/^\/behind\/v1\//)));
    });
  }

  test("NOMAD_ADDR may be bare, or a socket", async () => {
    await read.NOMAD({ NOMAD_ADDR: new URL(env.NOMAD_ADDR).host });
    const path = join(lab.directory, "nomad.sock");
    await proxy(nomad.api, { path });
    await read.NOMAD({ NOMAD_ADDR: `unix://${path}`, NOMAD_HTTP_AUTH: "me:word" });
  });

  test("CONSUL_HTTP_ADDR may be bare, or a socket, and CONSUL_HTTP_SSL wins over its scheme", async () => {
    await read.CONSUL({ CONSUL_HTTP_ADDR: new URL(consul.api.url).host });
    await read.CONSUL({ CONSUL_HTTP_ADDR: `unix://${consul.socket}` });
    await read.CONSUL({ CONSUL_HTTP_ADDR: consul.httpsAddress, CONSUL_HTTP_SSL: "true" });
    await read.CONSUL({ CONSUL_HTTP_ADDR: `http://${consul.httpsAddress}`, CONSUL_HTTP_SSL: "true" });
    await read.CONSUL({ CONSUL_HTTP_SSL: "false" });
  });

  test("CONSUL_HTTP_TOKEN_FILE wins over CONSUL_HTTP_TOKEN", () =>
    read.CONSUL({
      CONSUL_HTTP_TOKEN: UNKNOWN_TOKEN,
      CONSUL_HTTP_TOKEN_FILE: lab.host.write("consul.token", `${env.CONSUL_HTTP_TOKEN}\n`),
    }));

  test("CONSUL_NAMESPACE and CONSUL_PARTITION are sent, though only Consul Enterprise takes them", async () => {
    const path = join(lab.directory, "tenancy.sock");
    const asked = await proxy(consul.api, { path });
    const tenancy = { CONSUL_NAMESPACE: "shop", CONSUL_PARTITION: "eu" };
    const reading = read.CONSUL({ CONSUL_HTTP_ADDR: `unix://${path}`, CONSUL_HTTP_AUTH: "me:word", ...tenancy });
    await expect(reading).rejects.toThrow(/400.*Enterprise/);
    expect(asked).toEqual([expect.stringContaining("?ns=shop&partition=eu")]);
  });

  test("a NOMAD_REGION that does not exist is refused, with those that do", async () => {
    const { process } = await startServe(lab, { env: { ...env, NOMAD_REGION: "mars" }, ready: false });
    await until(() => !process.running, "it to refuse");
    expect(await process.exited).toBe(2);
    expect(process.log).toMatch(/^error: .*set NOMAD_REGION to one of global$/m);
  });
});
