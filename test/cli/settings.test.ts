import { readFileSync } from "node:fs";
import { createServer } from "node:net";
import fc from "fast-check";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { tidyVariables } from "../../src/cli/flags.ts";
import { parseListen } from "../../src/cli/listener.ts";
import { serveCommand } from "../../src/cli/serve/command.ts";
import { sourceSettings } from "../../src/cli/source-flags.ts";
import { nomadOptions } from "../../src/cli/upstreams.ts";
import { describeEndpoint } from "../../src/http/endpoint.ts";
import { ALLOCWATCH, openLab } from "../lab/index.ts";
import { withEnv } from "../security/environment.ts";

/** What `serve` makes of these arguments and variables, without running. */
function flagsOf(args, env = {}) {
  const command = serveCommand()
    .action(() => {})
    .exitOverride()
    .configureOutput({ writeErr: () => {} });
  return withEnv({ ...env }, () => {
    tidyVariables(command.options);
    return command.parse(args, { from: "user" }).opts();
  });
}

const doc = (name) => readFileSync(new URL(`../../docs/${name}.md`, import.meta.url), "utf8");

test("the manual has every flag of serve with its default, and no other", () => {
  const rows = [
    ...doc("configuration")
      .split("## Reaching the service")[0]
      .matchAll(/^\| `(--[\w-]+)[^|]*\|([^|]*)\|/gm),
  ];
  const documented = Object.fromEntries(rows.map(([, flag, value]) => [flag, /^ `(.*)` +$/.exec(value)?.[1]]));
  const actual = serveCommand().options.map(({ long, description, defaultValue, defaultValueDescription }) => [
    long,
    defaultValueDescription ?? defaultValue?.toString() ?? /\(default: (\S+)\)/.exec(description)?.[1],
  ]);
  expect(documented).toStrictEqual(Object.fromEntries(actual));
});

test.each([
  ["127.0.0.1:4656", "127.0.0.1"],
  ["http://localhost:4656/", "127.0.0.1"],
  [":4656", "0.0.0.0"],
  ["[::1]:4656", "::1"],
  ["[0:0:0:0:0:0:0:1]:4656\r\n", "0:0:0:0:0:0:0:1"],
  ["node-1.example:4656", "node-1.example"],
])("--listen %j", (text, host) => {
  expect(flagsOf([], { ALLOCWATCH_LISTEN: text }).listen).toEqual({ host, port: 4656 });
});

test.each(["4656", "localhost", "::1:4656", "[web]:4656", "0:4656", "127.1:4656", "localhost:65536", '":4656"'])(
  "--listen %s is refused",
  (text) => expect(() => flagsOf(["--listen", text])).toThrow(/--listen.*Give HOST:PORT/),
);

test("any host and port can be listened on as typed", () => {
  fc.assert(
    fc.property(fc.oneof(fc.ipV4(), fc.ipV6(), fc.domain()), fc.nat(65_535), (host, port) => {
      expect(parseListen(host.includes(":") ? `[${host}]:${port}` : `${host}:${port}`)).toEqual({ host, port });
    }),
    { seed: 4656, numRuns: 500 },
  );
});

test("no text means every interface unless it says so", () => {
  fc.assert(
    fc.property(
      fc.string({ unit: fc.constantFrom("http://", ":4656", "::1", ...":[]/ 0.a"), maxLength: 5 }),
      (text) => {
        let listen;
        try {
          listen = parseListen(text);
        } catch (error) {
          return void expect(error.message).toContain("Give HOST:PORT");
        }
        expect(listen.host === "0.0.0.0" ? /^ *(http:\/\/)?:\d/.test(text) : text.includes(listen.host)).toBe(true);
      },
    ),
    { seed: 4656, numRuns: 2_000 },
  );
});

test.each([
  ["true", false],
  ["1", false],
  ["false", true],
  ["0", true],
  ["Off\r", true],
  ["", true],
])("ALLOCWATCH_NO_AUTH=%j leaves auth %s", (value, auth) =>
  expect(flagsOf([], { ALLOCWATCH_NO_AUTH: value }).auth).toBe(auth),
);

test("a flag wins over its variable, and an empty variable is unset", () => {
  const env = {
    ALLOCWATCH_RETENTION: "1h",
    ALLOCWATCH_REDIS_PREFIX: "",
    ALLOCWATCH_NODE_SCOPED: "10.0.0.0/8, fd00::/8",
  };
  const flags = flagsOf(["--retention", "1m30s"], env);
  expect(flags).toMatchObject({ retention: 90_000, redisPrefix: "allocwatch" });
  expect(flags.nodeScoped.map(([ip, bits]) => `${ip}/${bits}`)).toEqual(["10.0.0.0/8", "fd00::/8"]);
});

test("NOMAD_ADDR may list servers", () => {
  const { endpoints } = withEnv({ NOMAD_ADDR: "a, https://b:443/ [::1]:5000," }, () => nomadOptions(undefined));
  expect(endpoints.map(describeEndpoint)).toEqual(["http://a:4646", "https://b", "http://[::1]:5000"]);
});

test.each([
  [["--retention", "24"], /--retention.*such as 30s or 24h/],
  [["--retention", "0"], /--retention.*at least 1s/],
  [["--retention-events", "200,000"], /--retention-events.*in digits alone/],
  [["--node-scoped", "10.88/16"], /--node-scoped.*such as 10.88.0.0\/16/],
  [["--redis-prefix", "{eu}"], /--redis-prefix.*Use letters/],
  [["--log-level", "loud"], /--log-level.*debug, info/],
])("%j is refused with the fix", (args, message) => expect(() => flagsOf(args)).toThrow(message));

test.each([
  [{ ALLOCWATCH_NO_AUTH: "maybe" }, 'ALLOCWATCH_NO_AUTH is "maybe": set it to true or false'],
  [{ NOMAD_ADDR: "," }, "NOMAD_ADDR is not an address"],
  [{ NOMAD_TOKEN: "Bearer word" }, "NOMAD_TOKEN must hold the token alone"],
  [{ NOMAD_CAPATH: "/no/such/directory" }, "NOMAD_CAPATH must be a directory of PEM files"],
  [{ CONSUL_HTTP_ADDR: "8500" }, "write it as http://HOST:8500"],
  [{ CONSUL_HTTP_ADDR: "consul", CONSUL_HTTP_TOKEN_FILE: "/no/such/file" }, "CONSUL_HTTP_TOKEN_FILE must name a"],
  [{ ALLOCWATCH_AGENT_URL: "http://{ip}:4657" }, "--agent-url has {ip}: use {address}, {name} or {id}"],
  [{ ALLOCWATCH_AGENT_URL: "http://{address:4657" }, "--agent-url is not an address"],
  [{ REDIS_URL: "http://redis" }, "REDIS_URL is not usable"],
])("%j is refused with the fix", (env, message) => {
  const read = () => {
    const flags = flagsOf([], env);
    withEnv(env, () => sourceSettings(flags, undefined));
  };
  expect(read).toThrow(message);
});

describe("the real command", () => {
  let lab;
  beforeAll(async () => {
    lab = await openLab();
  });
  afterAll(() => lab?.close());

  async function expectOneLine(args, message) {
    const env = { NOMAD_ADDR: `127.0.0.1:${await lab.freePort()}` };
    const process = await lab.host.start([...ALLOCWATCH, "serve", ...args], { env });
    expect(await process.exited).toBe(2);
    expect(process.log.trimEnd().split("\n")).toEqual([expect.stringMatching(message)]);
  }

  test("names a mistyped flag in one line", () =>
    expectOneLine(["--lisen", "127.0.0.1:0"], /--lisen.*Did you mean --listen/));

  test("names a port that is taken in one line", async () => {
    const port = await lab.freePort();
    const squatter = createServer().listen(port, "127.0.0.1");
    lab.onClose(() => squatter.close());
    await expectOneLine(["--listen", `localhost:${port}`], /^error: cannot listen on .*EADDRINUSE.*change --listen$/);
  });
});
