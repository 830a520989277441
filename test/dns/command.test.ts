import { createSocket } from "node:dgram";
import { once } from "node:events";
import fc from "fast-check";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { dnsCommand } from "../../src/cli/dns.ts";
import { nextIndex } from "../../src/model/message.ts";
import { served } from "../api/served.ts";
import { commandLine } from "../cli/cli.ts";
import { describeWith, eventually, openLab } from "../lab/index.ts";
import { filed, SEEDED } from "../model/samples.ts";
import { digAt } from "./dig.ts";
import { idOf, instance, port, queryFor } from "./zones.ts";

const describe = await describeWith("dig");
const JOB = "shop.default.job.nomad";

describe("allocwatch dns, asked by dig", () => {
  let lab, cli;
  beforeAll(async () => {
    lab = await openLab();
    cli = await commandLine(lab);
  });
  afterAll(() => lab?.close());

  async function start(url, ...args) {
    const process = await cli.start(["dns", "--listen", "127.0.0.1:0", ...args], { ALLOCWATCH_ADDR: url });
    onTestFinished(() => process.kill());
    const [, address] = await process.until(() => /"address":"(.+?)"/.exec(process.log));
    const answering = () => process.until(() => process.log.includes("answering"));
    return { process, address, answering, dig: await digAt(lab.host, address) };
  }

  test("fails until it has a snapshot, follows changes, and answers on through an outage", async () => {
    const service = await served(null);
    const { process, dig, answering } = await start(service.url);
    expect([await dig.status(JOB), await dig.status(JOB, "+tcp")]).toEqual(["SERVFAIL", "SERVFAIL"]);

    service.feed.replace(nextIndex(0), filed([instance(1)]));
    await answering();
    expect(await dig.short(JOB)).toEqual(["10.0.0.1"]);
    service.publish(instance(2), idOf(1));
    await eventually(async () => expect(await dig.short(JOB)).toEqual(["10.0.0.2"]));

    service.setHealth({ stale: true });
    await process.until(() => process.log.includes("the feed is stale"));
    expect(await dig.short(JOB)).toEqual(["10.0.0.2"]);
    expect(await process.stop()).toBe(0);
  });

  test("gives answers of each kind that dig reads without complaint", async () => {
    const ports = [port("http", 8080, 20_001)];
    const many = Array.from({ length: 200 }, (_, n) => instance(n + 2, { job: "big", ports }));
    const { url } = await served([instance(1, { ports }), ...many]);
    const { dig, answering } = await start(url, "--domain", "DC1.internal.", "--ttl", "30");
    await answering();
    const target = `${idOf(1)}.alloc.dc1.internal.`;
    const read = async (...args) => (await dig.full("+nocmd", ...args)).replace(/[ \t]+/g, " ");

    const srv = await read("_HTTP._tcp.Shop.default.job.dc1.internal", "SRV", "+norecurse", "+dnssec");
    expect(srv).toContain("flags: qr aa; QUERY: 1, ANSWER: 1, AUTHORITY: 0, ADDITIONAL: 2");
    expect(srv).toContain("EDNS: version: 0, flags: do; udp: 1232");
    expect(srv).toContain(`_HTTP._tcp.Shop.default.job.dc1.internal. 30 IN SRV 1 1 8080 ${target}`);
    expect(srv).toContain(`${target} 30 IN A 10.0.0.1`);
    expect(srv).not.toMatch(/warning/i);
    expect(await dig.short("-x", "10.0.0.1")).toEqual([target]);
    expect(await read("none.dc1.internal")).toMatch(/NXDOMAIN.*\ndc1.internal. 30 IN SOA dc1.internal. nobody.* 30\n/s);
    expect(await dig.status("dc1.internal", "+edns=1", "+noednsnegotiation")).toBe("BADVERS");
    expect(await dig.status("dc1.internal", "+opcode=15")).toBe("NOTIMP");
    expect(await dig.status("dc1.internal", "TYPE1000", "+zflag", "+ednsopt=100")).toBe("NOERROR");
    expect(await dig.status(JOB)).toBe("REFUSED");

    expect(await read("big.default.job.dc1.internal", "+noedns", "+ignore")).toContain("flags: qr aa tc rd;");
    expect(await read("_http._tcp.big.default.job.dc1.internal", "SRV")).toMatch(
      /Truncated, retrying in TCP mode.*ANSWER: 200, AUTHORITY: 0, ADDITIONAL: 201/s,
    );
  });

  test("is not stopped by malformed packets", async () => {
    const { process, address, dig, answering } = await start((await served([instance(1)])).url);
    await answering();
    const socket = createSocket("udp4");
    onTestFinished(() => socket.close());
    socket.connect(Number(address.split(":")[1]), "127.0.0.1");
    await once(socket, "connect");
    const cut = Array.from(queryFor(JOB), (_, length) => queryFor(JOB).subarray(0, length));
    for (const packet of [
      ...cut,
      Buffer.alloc(60_000, 0x7f),
      ...fc.sample(fc.uint8Array({ size: "medium" }), SEEDED),
    ]) {
      await new Promise((sent) => socket.send(packet, sent));
    }
    expect(await dig.short(JOB)).toEqual(["10.0.0.1"]);
    expect(process.log).not.toContain('"error"');
  });

  test("ends with one line when its UDP port is taken", async () => {
    const taken = await lab.freePort();
    const socket = createSocket("udp4").bind(taken, "127.0.0.1");
    onTestFinished(() => socket.close());
    const { url } = await served();
    const { code, stderr } = await cli.run(["dns", "--addr", url, "--listen", `localhost:${taken}`]);
    expect(code).toBe(2);
    expect(stderr).toMatch(/^error: cannot listen on 127.0.0.1:\d+ \(.*EADDRINUSE.*\): change --listen$/m);
  });
});

const flagsOf = (...args) =>
  dnsCommand()
    .action(() => {})
    .exitOverride()
    .configureOutput({ writeErr: () => {} })
    .parse(args, { from: "user" })
    .opts();

test("settings are read as people type them", () => {
  expect(flagsOf()).toMatchObject({ listen: { host: "127.0.0.1", port: 8653 }, domain: "nomad", ttl: 5 });
  for (const text of ["nomad.", ".nomad", " NOMAD\r\n"]) expect(flagsOf("--domain", text).domain).toBe("nomad");
  expect(["0", "0s", "90", "1m30s", " 90s "].map((text) => flagsOf("--ttl", text).ttl)).toEqual([0, 0, 90, 90, 90]);
});

test.for([
  ...["", ".", "a..b", "*.nomad", "nömad", "a".repeat(64), "a.".repeat(65)].map((text) => ["--domain", text]),
  ...["", "-1", "1.5", "500ms", "25h", "soon"].map((text) => ["--ttl", text]),
])("%s %j is refused", ([name, text]) => {
  expect(() => flagsOf(`${name}=${text}`)).toThrow(new RegExp(`${name}.*Give `));
});
