import fc from "fast-check";
import { expect, test } from "vitest";
import { describeEndpoint, parseEndpoint } from "../../src/http/endpoint.ts";
import { ConfigError } from "../../src/util/errors.ts";

const FUZZ = { seed: 4656, numRuns: 1_000 };
const REFUSAL = new ConfigError("NOMAD_ADDR is not an address: write it as http://HOST:4646 or unix:///PATH");

const parse = (text: string, https = false) => parseEndpoint(text, "NOMAD_ADDR", { port: 4646, https });

test.each([
  ["nomad", "http://nomad:4646"],
  ["nomad:80", "http://nomad"],
  ["10.0.0.1:5000/", "http://10.0.0.1:5000"],
  [" HTTP://Nomad.Example:4646//\r\n", "http://nomad.example:4646"],
  ["https://nomad.example", "https://nomad.example"],
  ["https://proxy/nomad/eu/", "https://proxy/nomad/eu"],
  ["nomad_server:4646", "http://nomad_server:4646"],
  ["::1", "http://[::1]:4646"],
  ["[::1]:4656", "http://[::1]:4656"],
  ["http://[FD00:0:0:0:0:0:0:0001]:4646", "http://[fd00::1]:4646"],
  ["unix:///secrets/api.sock", "unix:///secrets/api.sock"],
  ["unix:/secrets/api.sock", "unix:///secrets/api.sock"],
])("%j is %s", (text, expected) => {
  expect(describeEndpoint(parse(text))).toBe(expected);
});

test.each([
  ["consul", "https://consul:4646"],
  ["http://consul:8501", "https://consul:8501"],
  ["http://consul:80", "https://consul:80"],
])("%s is %s where TLS is asked for", (text, expected) => {
  expect(describeEndpoint(parse(text, true))).toBe(expected);
});

test.each([
  ...["", "4646", ":4646", "10.1", "010.0.0.1:4646", "nomad:0", "nomad:65536", "nomad:http", "nomad 4646"],
  ...["http:/nomad:4646", "http//nomad:4646", "http://", "tcp://nomad:4646", "unix://", "/run/nomad.sock"],
  ...[
    '"http://nomad:4646"',
    "http://nomad:4646?region=eu",
    "http://user:12/34@nomad:4646",
    "[::1",
    "a;b",
    "${NOMAD_IP}:4646",
  ],
])("%j is refused", (text) => {
  expect(() => parse(text)).toThrow(REFUSAL);
});

test("an address comes back in its parts, and its password is never described", () => {
  const host = fc.oneof(fc.domain(), fc.ipV4(), fc.constant("[fd00::1]"));
  const port = fc.integer({ min: 444, max: 65_535 });
  fc.assert(
    fc.property(fc.constantFrom("http", "https"), fc.string(), host, port, (scheme, password, host, port) => {
      const endpoint = parse(`${scheme}://me:${encodeURIComponent(password)}@${host}:${port}/a/`);
      expect(endpoint.credentials).toBe(`me:${password}`);
      expect(describeEndpoint(endpoint)).toBe(`${scheme}://${host}:${port}/a`);
    }),
    FUZZ,
  );
});

test("any text is refused in the one way, or reads as an address that reads as itself", () => {
  const pieces = ["http://", "https://", "unix:", "nomad", "10.0.0.1", "::1", ":4646", ...":/@[]%?#\\. 0é"];
  fc.assert(
    fc.property(fc.string({ unit: fc.constantFrom(...pieces), maxLength: 6 }), (text) => {
      let described;
      try {
        described = describeEndpoint(parse(text));
      } catch (error) {
        return void expect(error).toEqual(REFUSAL);
      }
      expect(describeEndpoint(parse(described))).toBe(described);
    }),
    FUZZ,
  );
});
