import { expect, test } from "vitest";
import { canonicalIp, inAnyCidr, parseCidr, workloadIp } from "../../src/model/ip.ts";

test.each([
  ["10.0.0.1", "10.0.0.1"],
  ["FD00:0000:0:0:0:0:0:0001", "fd00::1"],
  ["[fd00::1]", "fd00::1"],
  ["fe80::1%eth0", "fe80::1"],
  ["2001:db8:0:1:1:1:1:1", "2001:db8:0:1:1:1:1:1"],
  ["2001:0:0:1:0:0:0:1", "2001:0:0:1::1"],
  ["::ffff:10.0.0.1", "10.0.0.1"],
  ["::10.0.0.1", "::a00:1"],
  ["10.1", null],
  ["010.0.0.1", null],
  ["10.0.0.1/24", null],
  ["db.example.com", null],
  ["", null],
])("the canonical form of %j is %j", (text, ip) => {
  expect(canonicalIp(text)).toBe(ip);
});

test.each(["0.0.0.0", "127.0.0.53", "169.254.1.1", "224.0.0.1", "::", "::1", "fe80::1", "FEBF::1", "ff02::1"])(
  "%s is no workload's address",
  (ip) => expect(workloadIp(ip)).toBeNull(),
);

test.each(["22.0.0.1", "23.0.0.1", "169.25.4.1", "240.0.0.1", "fd00::1", "fe8::1", "ff::1"])(
  "%s can be a workload's",
  (ip) => expect(workloadIp(ip)).toBe(ip),
);

test.each([
  ["10.0.0.1", "10.0.0.0/8", true],
  ["10.0.0.1", "10.0.0.1", true],
  ["10.0.0.2", "10.0.0.1", false],
  ["10.0.0.1", "::ffff:10.0.0.0/120", true],
  ["10.0.0.1", "::/0", false],
  ["fd00::1", "FD00:0::/64", true],
])("%s in %s: %s", (ip, cidr, inside) => {
  expect(inAnyCidr(ip, [parseCidr(cidr)])).toBe(inside);
});

test.each(["10.0.0.0/33", "fd00::/129", "10.0/8", "10.0.0.0/", "10.0.0.0/8/8", "::ffff:10.0.0.0/8"])(
  "%s is no range",
  (text) => expect(parseCidr(text)).toBeNull(),
);
