import { expect, test } from "vitest";
import { addressMistake, loggedAddress, loggedRange } from "../../src/input/logged-address.ts";

test.each([
  "10.0.0.7",
  " 10.0.0.7\r\n",
  "\u200e10.0.0.7\u00a0",
  "10.0.0.7:443",
  "10.0.0.7:443:",
  "10.0.0.7:",
  "10.0.0.7.443",
  "10.0.0.7#53",
  '"10.0.0.7",',
  "(10.0.0.7).",
  "SRC=10.0.0.7",
  'remote_addr="10.0.0.7:443"',
  "/10.0.0.7:443",
  "https://10.0.0.7:8443/login",
  "10[.]0[.]0[.]7",
  "::ffff:10.0.0.7",
  "::ffff:10.0.0.7:443",
  "[::FFFF:a00:7]:443",
  "[10.0.0.7]",
  "[10.0.0.7]:443",
])("%j is 10.0.0.7", (text) => {
  expect([loggedAddress(text), loggedRange(text), addressMistake(text)]).toEqual(["10.0.0.7", "10.0.0.7", null]);
});

test.each([
  "[fd00::7]",
  "[fd00::7]:443",
  "FD00:0000:0000:0000:0000:0000:0000:0007",
  "fd00:0:0:0:0:0:0:7:443",
  "fd00::7%eth0",
  "fd00::7.443",
  "fd00::7:",
  "fd00::7:54321",
  "http://[fd00::7]:80/",
])("%j is fd00::7", (text) => expect(loggedAddress(text)).toBe("fd00::7"));

test("what is a whole IPv6 address is never cut into an address and a port", () => {
  expect(["fd00::7:443", "fd00::"].map(loggedAddress)).toEqual(["fd00::7:443", "fd00::"]);
});

test("a CIDR is a range, and no address", () => {
  const texts = ['"10.0.0.0/24"', "FD00:0::/64", "::ffff:10.0.0.0/120"];
  expect(texts.map(loggedRange)).toEqual(["10.0.0.0/24", "fd00::/64", "10.0.0.0/24"]);
  expect(texts.map(loggedAddress)).toEqual([null, null, null]);
});

test.each([
  ["010.000.000.007", "octal"],
  ["10.0.0.07:443", "octal"],
  ["10.0.0.256", "above 255"],
  ["10.0.0.0/33", "/33 is not a prefix length"],
])("%j is refused, with the cause", (text, cause) => {
  expect(loggedRange(text)).toBeNull();
  expect(addressMistake(text)).toContain(cause);
});

test.each(["", "shop", "10.0.0", "10.0.", "cni/frontend"])("%j is not meant as an address", (text) => {
  expect([loggedRange(text), addressMistake(text)]).toEqual([null, null]);
});
