import dnsPacket from "dns-packet";
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { answer } from "../../src/dns/answer.ts";
import { SEEDED } from "../model/samples.ts";
import { edns, instance, port, queryFor, zoneOf } from "./zones.ts";

const JOB = "shop.default.job.nomad";
const SRV = `_http._tcp.${JOB}`;
const instances = (count) => Array.from({ length: count }, (_, n) => instance(n, { ports: [port("http", 80, 2)] }));
const withEdns = (fields) => ({ additionals: [edns(fields)] });
const { zone, ask, send } = zoneOf(instances(3));

test("an answer is authoritative, and repeats the question in its own letter case", () => {
  const name = "ShOp.DEFAULT.jOb.NoMaD";
  const flags = dnsPacket.RECURSION_DESIRED | dnsPacket.CHECKING_DISABLED | dnsPacket.AUTHENTIC_DATA;
  const reply = ask(name, "A", { flags });
  expect(reply).toMatchObject({ id: 7, type: "response", flag_aa: true, flag_rd: true, flag_cd: true });
  expect(reply).toMatchObject({
    flag_ra: false,
    flag_ad: false,
    questions: [{ name }],
    authorities: [],
    additionals: [],
  });
  expect(reply.answers).toMatchObject(Array(3).fill({ name, type: "A", class: "IN", ttl: 5 }));
});

test("every order of the answers occurs", () => {
  for (const [name, type] of [
    [JOB, "A"],
    [SRV, "SRV"],
  ]) {
    const orders = new Set(Array.from({ length: 500 }, () => JSON.stringify(ask(name, type).answers)));
    expect(orders.size).toBe(6);
  }
});

test("a negative answer carries the SOA, whose minimum is the TTL", () => {
  const { ask } = zoneOf(instances(1), { domain: "dc1.internal", ttlSeconds: 30 });
  const soa = {
    name: "dc1.internal",
    type: "SOA",
    ttl: 30,
    data: { mname: "dc1.internal", minimum: 30, serial: 18e8 },
  };
  const negative = { flag_aa: true, answers: [], authorities: [soa] };
  expect(ask("none.default.job.dc1.internal")).toMatchObject({ ...negative, rcode: "NXDOMAIN" });
  expect(ask("shop.default.job.dc1.internal", "MX")).toMatchObject({ ...negative, rcode: "NOERROR" });
  expect(ask("shop.default.job.dc1.internal", "SOA")).toMatchObject({ ...negative, rcode: "NOERROR" });
  expect(ask("dc1.internal")).toMatchObject({ ...negative, rcode: "NOERROR" });
  expect(ask("dc1.internal", "SOA").answers).toMatchObject([soa]);
  expect(ask("dc1.internal", "NS").answers).toMatchObject([{ type: "NS", data: "dc1.internal" }]);
});

test("ANY gets one of the types that the name has", () => {
  const types = (name) => [...new Set(ask(name, "ANY").answers.map(({ type }) => type))];
  expect([JOB, SRV, "nomad", "1.0.0.10.in-addr.arpa"].map(types)).toEqual([["A"], ["SRV"], ["SOA"], ["PTR"]]);
});

test("before the first snapshot, our names fail and are not denied", () => {
  const { look, publish } = zoneOf(null);
  for (const name of [JOB, "nomad", "1.0.0.10.in-addr.arpa"]) expect(look(name)).toBe("SERVFAIL");
  expect(look("example.com")).toBe("REFUSED");
  publish();
  expect(look(JOB)).toBe("NXDOMAIN");
});

/** A query in which the dot before `label` is a byte of one longer label. */
function dotInLabel(name, label) {
  const packet = queryFor(name.replace(`.${label}`, `=${label}`));
  return packet.fill(".", packet.indexOf("="), packet.indexOf("=") + 1);
}
const question = { name: JOB, type: "A" };

test.for([
  ["another domain", queryFor("example.com"), "REFUSED"],
  ["a domain that only ends like ours", queryFor("xnomad"), "REFUSED"],
  ["the root", queryFor(".", "NS"), "REFUSED"],
  ["our domain inside one label", dotInLabel(JOB, "nomad"), "REFUSED"],
  ["another class", queryFor(JOB, "A", { questions: [{ ...question, class: "CH" }] }), "REFUSED"],
  ["a zone transfer", queryFor("nomad", "AXFR"), "REFUSED"],
  ["an update", queryFor("nomad", "SOA", { flags: 5 << 11 }), "NOTIMP"],
  ["no question", queryFor(JOB, "A", { questions: [] }), "FORMERR"],
  ["two questions", queryFor(JOB, "A", { questions: [question, question] }), "FORMERR"],
  ["two OPT records", queryFor(JOB, "A", { additionals: [edns(), edns()] }), "FORMERR"],
  ["OPT among the answers", queryFor(JOB, "A", { answers: [edns()] }), "FORMERR"],
  ["a question cut short", queryFor(JOB).subarray(0, -1), "FORMERR"],
  ["bytes after the end", Buffer.concat([queryFor(JOB), Buffer.of(0)]), "FORMERR"],
  ["a name that points to itself", Buffer.from("000700000001000000000000c00c00010001", "hex"), "FORMERR"],
  ["a name of 256 bytes", queryFor(`${"a.".repeat(123)}aa.nomad`), "FORMERR"],
])("%s is turned down", ([, packet, rcode]) => {
  expect(send(packet)).toMatchObject({ id: 7, rcode, flag_aa: false, answers: [], authorities: [] });
});

test("a name of 255 bytes is read, and a dot in a label does not separate", () => {
  expect(ask(`${"a.".repeat(124)}nomad`).rcode).toBe("NXDOMAIN");
  expect(send(dotInLabel(JOB, "default")).rcode).toBe("NXDOMAIN");
});

test("a reply, or less than a header, gets no reply", () => {
  expect(send(queryFor(JOB, "A", { type: "response" }))).toBeNull();
  expect(send(Buffer.alloc(11))).toBeNull();
});

describe("EDNS", () => {
  test("is answered in kind, with the DO bit but no unknown flag or option", () => {
    const reply = ask(JOB, "A", withEdns({ flags: 0xffff, options: [{ code: 65_001, data: Buffer.of(1) }] }));
    expect(reply.answers).toHaveLength(3);
    expect(reply.additionals).toMatchObject([{ type: "OPT", ednsVersion: 0, flags: 0x8000, options: [] }]);
    expect(ask("example.com", "A", withEdns()).additionals).toMatchObject([{ type: "OPT", flags: 0 }]);
  });

  test("of a later version gets BADVERS", () => {
    const reply = ask(JOB, "A", withEdns({ ednsVersion: 1 }));
    expect(reply).toMatchObject({ rcode: "NOERROR", answers: [], additionals: [{ extendedRcode: 1, ednsVersion: 0 }] });
  });

  test("with an option that overruns its record gets FORMERR, with OPT", () => {
    const packet = queryFor(JOB, "A", withEdns({ options: [{ code: 65_001, data: Buffer.of(1) }] }));
    packet[packet.length - 2] = 9;
    expect(send(packet)).toMatchObject({ rcode: "FORMERR", additionals: [{ type: "OPT" }] });
  });
});

describe("a large answer", () => {
  const { ask } = zoneOf(instances(5_000));

  test.for([
    [undefined, 512],
    [100, 512],
    [1232, 1232],
    [65_535, 8192],
  ])("to a client that takes %s bytes is cut at %s, and says so", ([udpPayloadSize, limit]) => {
    const reply = ask(JOB, "A", udpPayloadSize && withEdns({ udpPayloadSize }));
    expect(reply.flag_tc).toBe(true);
    expect(reply.bytes).toBeLessThanOrEqual(limit);
    expect(reply.bytes).toBeGreaterThan(limit - 16);
    expect(reply.additionals).toHaveLength(udpPayloadSize ? 1 : 0);
  });

  test("over TCP holds as many distinct records as a message can", () => {
    const reply = ask(JOB, "A", {}, "tcp");
    expect(reply.flag_tc).toBe(false);
    expect(new Set(reply.answers.map(({ data }) => data)).size).toBe(4_093);
  });

  test("that lacks only additional records is not truncated", () => {
    const reply = zoneOf(instances(6)).ask(SRV, "SRV");
    expect([reply.flag_tc, reply.answers.length, reply.additionals.length]).toEqual([false, 6, 3]);
  });

  test("has the right address for each target, also beyond the reach of a compression pointer", () => {
    const { answers, additionals } = zoneOf(instances(400)).ask(SRV, "SRV", {}, "tcp");
    expect([answers.length, additionals.length]).toEqual([400, 400]);
    for (const { name, data } of additionals) expect(instance(Number.parseInt(name, 10)).addresses[0].ip).toBe(data);
  });
});

test("any bytes get silence or a well-formed reply, and change no later answer", () => {
  const seeds = [queryFor(JOB), queryFor(SRV, "SRV", withEdns()), queryFor("1.0.0.10.in-addr.arpa", "PTR", withEdns())];
  const byte = fc.oneof(fc.nat(255), fc.constantFrom(0, 1, 12, 41, 63, 64, 0xc0, 0xff));
  const damaged = fc
    .tuple(
      fc.constantFrom(...seeds),
      fc.array(fc.tuple(fc.nat(70), fc.nat(2), fc.array(byte, { maxLength: 2 })), { maxLength: 4 }),
    )
    .map(([seed, edits]) => edits.reduce((bytes, [at, count, put]) => bytes.toSpliced(at, count, ...put), [...seed]));
  const rcodes = new Set();
  const property = fc.property(fc.oneof(damaged, damaged, fc.array(byte, { size: "medium" })), (bytes) => {
    const packet = Buffer.from(bytes);
    const reply = answer(zone, packet, "udp");
    if (packet.length < 12 || packet[2] & 0x80) return reply === null;
    const { id, rcode, type } = dnsPacket.decode(reply);
    rcodes.add(rcode);
    return type === "response" && id === packet.readUInt16BE(0) && dnsPacket.decode.bytes === reply.length;
  });
  fc.assert(property, { ...SEEDED, numRuns: 30_000 });
  expect([...rcodes].sort()).toEqual(["FORMERR", "NOERROR", "NOTIMP", "NXDOMAIN", "REFUSED"]);
  expect(ask(JOB).answers).toHaveLength(3);
});
