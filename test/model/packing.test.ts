import fc from "fast-check";
import { expect, test } from "vitest";
import { packEvidence, unpackEvidence } from "../../src/evidence/packed.ts";
import { idOf, mayHavePort, nodeOf, packRecord, unpackRecord } from "../../src/model/packed-record.ts";
import { partsOf } from "../../src/model/packing.ts";
import { compileSelector } from "../../src/model/selector.ts";
import { address, evidence, filed, NODE, record } from "./samples.ts";

const FUZZ = { seed: 4656, numRuns: 300 };
const few = (arbitrary) => fc.array(arbitrary, { maxLength: 3 });
const plain = (fields) => fc.record(fields, { noNullPrototype: true });
const name = fc.constantFrom("a", "b", "10.0.0.");
const number = fc.constantFrom(0, 80, 8080);
const ip = fc.constantFrom("10.0.0.1", "10.0.0.2", "10.0.1.1", "fd00::1");
const port = plain({ label: name, hostIp: fc.option(ip), hostPort: number, port: number });
const service = plain({ name, address: fc.option(ip), port: fc.option(number), tags: few(name) });

/** Few values, so that records often share a form. `later` stands for a field of a later release. */
const records = fc
  .tuple(
    fc.constantFrom("1", "2", "3", "4"),
    plain({
      namespace: name,
      job: name,
      parentJob: fc.option(name),
      node: name.map((id) => ({ ...NODE, id, name: `node-${id}` })),
      addresses: few(fc.tuple(ip, fc.boolean()).map(([each, conflict]) => address(each, { conflict }))),
      ports: few(port),
      services: few(service),
    }),
    fc.constantFrom({}, { later: [1] }),
  )
  .map(([id, fields, more]) => record(id, { ...fields, ...more }));

test("a record comes back as the same JSON, whatever was held before it", () => {
  fc.assert(
    fc.property(records, records, (first, second) => {
      const before = packRecord(first);
      const packed = packRecord(second, before);
      expect(JSON.stringify(unpackRecord(before))).toBe(JSON.stringify(first));
      expect(JSON.stringify(unpackRecord(packed))).toBe(JSON.stringify(second));
      expect(packed === before).toBe(JSON.stringify(first) === JSON.stringify(second));
      expect(packRecord(structuredClone(second), packed)).toBe(packed);
      expect([idOf(packed), nodeOf(packed)]).toEqual([second.id, second.node]);
      for (const { hostPort } of second.ports) expect(mayHavePort(packed, hostPort)).toBe(true);
    }),
    FUZZ,
  );
});

test("so does evidence", () => {
  const interfaces = fc.option(few(plain({ name, addresses: few(ip) })));
  const tasks = few(plain({ task: name, startedUs: number, driverIp: fc.option(ip), interfaces }));
  const known = fc
    .tuple(
      plain({ ips: few(ip), ports: few(port), runs: few(plain({ task: name, endedUs: number })) }),
      plain({
        registrations: few(plain({ key: name, version: number, service })),
        claims: few(plain({ key: name, ip: fc.option(ip), version: number, endedUs: number })),
        sighting: fc.option(plain({ watched: fc.boolean(), interfaces, tasks })),
      }),
    )
    .map(([placement, rest]) => ({ ...evidence(placement), ...rest }));
  fc.assert(
    fc.property(known, known, (first, second) => {
      expect(unpackEvidence(packEvidence(second, packEvidence(first)))).toEqual(second);
    }),
    FUZZ,
  );
});

test("the allocations of a group share their form", () => {
  const [a, b] = ["10.0.0.1", "10.0.0.2"].map((each) => packRecord(record(each, { addresses: [address(each)] })));
  expect(partsOf(a)[0]).toBe(partsOf(b)[0]);
});

test("after any changes, a selector's keys find each record that it matches, once", () => {
  const change = fc.oneof(records, fc.constantFrom("1", "2", "3", "4"));
  const query = fc.oneof(
    fc.tuple(fc.constantFrom("job", "service", "node", "namespace"), fc.array(name, { minLength: 1 })),
    fc.tuple(fc.constant("ip"), fc.array(ip, { minLength: 1 })),
  );
  fc.assert(
    fc.property(fc.array(change), query, (changes, [key, values]) => {
      const held = filed();
      for (const each of changes) held.put(each.id ?? each, each.id ? each : null);
      const { keys, matches } = compileSelector({ [key]: values });
      const ids = (list) => list.flatMap((each) => (matches(each) ? each.id : [])).sort();
      expect(ids(held.under(keys).map(unpackRecord))).toEqual(ids([...held.values()]));
    }),
    FUZZ,
  );
});
