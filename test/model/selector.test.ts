import { parse } from "node:querystring";
import fc from "fast-check";
import { expect, test } from "vitest";
import { canonicalIp } from "../../src/model/ip.ts";
import { compileSelector, lookupKeys, selectorSchema } from "../../src/model/selector.ts";
import { matchesParts } from "../../src/util/glob.ts";
import { address, record, SEEDED } from "./samples.ts";

const service = (name, ...tags) => ({
  name,
  provider: "nomad",
  address: null,
  port: null,
  tags,
  health: name === "www" ? "passing" : "failing",
});
const sample = record("a", {
  job: "report/periodic-17",
  parentJob: "report",
  meta: { role: "scraper" },
  health: "failing",
  ready: false,
  addresses: [address("10.0.10.3"), address("fd00::3")],
  services: [service("www", "public"), service("admin", "private")],
});

test.each([
  ["", true],
  ["job=report", true],
  ["job=report/periodic-17", true],
  ["job=rep", false],
  ["job=rep*17", true],
  ["job=r.port", false],
  ["job=other&job=report", true],
  ["job=report&namespace=other", false],
  ["namespace=*", true],
  ["node=n1", true],
  ["node=worker-1", true],
  ["service=www&tag=public", true],
  ["service=www&tag=private", false],
  ["tag=priv*", true],
  ["state=stopping", false],
  ["ip=10.0.0.0/16", true],
  ["ip=FD00:0::3", true],
  ["ip=10.0.10.30", false],
  ["ip=10.0.10.3", true],
  ["ip=::ffff:10.0.10.3", true],
  ["namespace=default", true],
  ["datacenter=dc*", true],
  ["datacenter=dc2", false],
  ["meta.role=scraper", true],
  ["meta.role=other", false],
  ["meta.team=*", false],
  ["meta.toString=*", false],
  ["canary=false", true],
  ["canary=true", false],
  ["health=failing", true],
  ["health=passing", false],
  ["ready=true", false],
  ["service=www&health=passing&ready=true", true],
  ["tag=public&ready=true", true],
  ["service=admin&ready=true", false],
  ["service=www&health=failing", false],
])("%j selects the sample: %s", (query, selected) => {
  const { matches, keys } = compileSelector(selectorSchema.parse({ ...parse(query) }));
  expect(matches(sample)).toBe(selected);
  if (selected && keys !== null) expect(lookupKeys(sample).filter((key) => keys.includes(key))).not.toEqual([]);
});

test("a pattern matches what the same regular expression does", () => {
  const text = (...letters) => fc.string({ unit: fc.constantFrom(...letters), maxLength: 7 });
  fc.assert(
    fc.property(text("a", "b", "*"), text("a", "b"), (pattern, value) => {
      expect(matchesParts(pattern.split("*"), value)).toBe(
        new RegExp(`^${pattern.replaceAll("*", ".*")}$`).test(value),
      );
    }),
    { ...SEEDED, numRuns: 5_000 },
  );
});

test("the index finds every record that an address or a range selects", () => {
  const ranges = fc.oneof(
    fc.tuple(fc.ipV4(), fc.integer({ min: 12, max: 32 })),
    fc.tuple(fc.ipV6(), fc.constantFrom(120, 128)),
  );
  fc.assert(
    fc.property(ranges, fc.nat(255), fc.nat(255), ([typed, bits], third, fourth) => {
      const ip = canonicalIp(typed);
      const { matches, keys } = compileSelector({ ip: [`${ip}/${ip.includes(":") ? bits : Math.min(bits, 32)}`] });
      for (const other of [ip, ip.replace(/\.\d+\.\d+$/, `.${third}.${fourth}`)]) {
        const holder = record("a", { addresses: [address(other)] });
        if (other === ip) expect(matches(holder)).toBe(true);
        if (matches(holder) && keys !== null) expect(lookupKeys(holder).some((key) => keys.includes(key))).toBe(true);
      }
    }),
    SEEDED,
  );
});
