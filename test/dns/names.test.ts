import fc from "fast-check";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { Records } from "../../src/model/records.ts";
import { address, SEEDED } from "../model/samples.ts";
import { idOf, instance, port, registration, zoneOf } from "./zones.ts";

const JOB = "shop.default.job.nomad";
const SERVICE = "www.default.service.nomad";
const HTTP = [port("http", 8080, 20_001)];
const UNREADY = { ready: false, health: "failing" };
const onBridge = { network: "bridge", addresses: [address("172.26.64.2", { scope: "node" })] };
const host = (n) => `${idOf(n)}.alloc.nomad`;

describe("a job's names", () => {
  test("give its ready allocations, by job and by group, in both families", () => {
    const { look } = zoneOf([
      instance(1, { addresses: [address("10.0.0.1"), address("fd00::1")] }),
      instance(2, { group: "admin" }),
      instance(3, UNREADY),
      instance(4, { canary: true }),
      instance(5, { namespace: "other" }),
    ]);
    expect(look(JOB)).toEqual(["10.0.0.1", "10.0.0.2"]);
    expect(look(JOB, "AAAA")).toEqual(["fd00::1"]);
    expect(look(`web.${JOB}`)).toEqual(["10.0.0.1"]);
    expect(look(`admin.${JOB}`, "AAAA")).toBe("NODATA");
    expect(look("shop.other.job.nomad")).toEqual(["10.0.0.5"]);
  });

  test("give a port with the workload's own address, or else with the node's and the mapped port", () => {
    const { look, targets } = zoneOf([
      instance(1, { ports: HTTP }),
      instance(2, { ...onBridge, ports: [port("http", 8080, 20_002)] }),
      instance(3, { ...onBridge, ports: [port("http", 8080, 20_003)] }),
      instance(4, { ...UNREADY, ports: HTTP }),
      instance(5, { canary: true, ports: HTTP }),
    ]);
    for (const name of [`_http._tcp.${JOB}`, `_http._udp.web.${JOB}`]) {
      expect(look(name, "SRV")).toEqual([`${host(1)}:8080`, `${host(2)}:20002`, `${host(3)}:20003`]);
      expect(targets(name)).toEqual(["10.0.0.1 8080", "192.0.2.10 20002", "192.0.2.10 20003"]);
    }
    expect(look(JOB)).toEqual(["10.0.0.1", "192.0.2.10"]);
    expect(look(host(2))).toEqual(["192.0.2.10"]);
  });

  test("pair each port with its own task's address", () => {
    const of = (task, ip) => address(ip, { kind: "driver", task });
    const { look, targets } = zoneOf([
      instance(1, {
        network: null,
        addresses: [of("app", "10.0.0.1"), of("proxy", "fd00::")],
        ports: [port("http", 80, 20_001, { task: "app" }), port("admin", 80, 20_002, { task: "proxy" })],
      }),
    ]);
    expect(targets(`_http._tcp.${JOB}`)).toEqual(["10.0.0.1 80"]);
    expect(targets(`_admin._tcp.${JOB}`)).toEqual(["fd00:: 80"]);
    expect(look(`_admin._tcp.${JOB}`, "SRV")).toEqual([`fd00--0.${host(1)}:80`]);
    expect(look(`fd00--0.${host(1)}`, "AAAA")).toEqual(["fd00::"]);
    expect(look(`fd00--0.${host(1)}`)).toBe("NODATA");
    expect(look(`10-9-9-9.${host(1)}`)).toBe("NXDOMAIN");
  });

  test("lead to the node for a task that is behind it, beside one that is not", () => {
    const addresses = [
      address("10.0.0.1", { kind: "driver", task: "app" }),
      address("172.17.0.2", { kind: "driver", task: "proxy", scope: "node" }),
    ];
    const ports = [port("admin", 80, 20_002, { task: "proxy" })];
    const { targets } = zoneOf([instance(1, { network: null, addresses, ports })]);
    expect(targets(`_admin._tcp.${JOB}`)).toEqual(["192.0.2.10 20002"]);
  });

  test("give one instance whether or not it is ready, and its replacement once there is one", () => {
    const first = { name: "shop.web[0]" };
    const { look, publish } = zoneOf([instance(1, { ...first, ...UNREADY, state: "starting" })]);
    expect([look(`0.web.${JOB}`), look(JOB)]).toEqual([["10.0.0.1"], "NODATA"]);
    publish(instance(1, first), instance(2, { ...first, canary: true, jobVersion: 1 }));
    expect(look(`0.web.${JOB}`)).toEqual(["10.0.0.1"]);
    publish(instance(2, { ...first, jobVersion: 1 }));
    expect(look(`0.web.${JOB}`)).toEqual(["10.0.0.2"]);
    publish(
      idOf(1),
      instance(2, { ...first, state: "stopping", jobVersion: 1 }),
      instance(3, { ...first, state: "starting" }),
    );
    expect(look(`0.web.${JOB}`)).toEqual(["10.0.0.3"]);
    expect(look(`1.web.${JOB}`)).toBe("NXDOMAIN");
  });

  test("give nothing, and not the node, for an address that is conflicted or has yet to come", () => {
    const services = [registration("www", { port: 20_001 }), registration("www", { address: "10.0.0.1", port: 8080 })];
    const { look } = zoneOf([
      instance(1, { addresses: [address("10.0.0.1", { conflict: true })], ports: HTTP, services }),
      instance(2, { state: "starting", ready: false, addressStatus: "pending", addresses: [], ports: HTTP }),
    ]);
    for (const name of [JOB, SERVICE, `1.web.${JOB}`, `2.web.${JOB}`, host(1)]) expect(look(name), name).toBe("NODATA");
    for (const name of [SERVICE, `_http._tcp.${JOB}`]) expect(look(name, "SRV")).toBe("NODATA");
    expect(look("1.0.0.10.in-addr.arpa", "PTR")).toBe("REFUSED");
  });
});

describe("a service's names", () => {
  const www = (fields) => registration("www", { port: 20_001, ...fields });

  test("follow each registration's own health and tags", () => {
    const { look } = zoneOf([
      instance(1, {
        ...UNREADY,
        ports: HTTP,
        services: [www({ tags: ["Blue", "v1.2"] }), registration("admin", UNREADY)],
      }),
      instance(2, { ports: HTTP, services: [www({ tags: ["blue"], provider: "consul", health: "unobserved" })] }),
      instance(3, { ports: HTTP, services: [www({ health: "pending", tags: ["green"] })] }),
      instance(4, { state: "stopping", ready: false, ports: HTTP, services: [www()] }),
    ]);
    for (const name of [SERVICE, `blue.${SERVICE}`]) expect(look(name)).toEqual(["10.0.0.1", "10.0.0.2"]);
    expect(look(`v1.2.${SERVICE}`, "SRV")).toEqual([`${host(1)}:8080`]);
    expect(look(`_http._tcp.${SERVICE}`, "SRV")).toEqual([`${host(1)}:8080`, `${host(2)}:8080`]);
    expect(look(`green.${SERVICE}`)).toBe("NODATA");
    expect(look("admin.default.service.nomad")).toBe("NODATA");
  });

  test("give a canary only under a tag that is the canaries' own", () => {
    const { look, publish } = zoneOf([
      instance(1, { ports: HTTP, services: [www({ tags: ["public"] })] }),
      instance(2, { canary: true, ports: HTTP, services: [www({ tags: ["public", "canary"] })] }),
    ]);
    for (const name of [SERVICE, `public.${SERVICE}`]) expect(look(name)).toEqual(["10.0.0.1"]);
    expect(look(`canary.${SERVICE}`)).toEqual(["10.0.0.2"]);
    publish(idOf(1));
    expect(look(SERVICE)).toBe("NODATA");
  });

  const onHost = { network: null, addressStatus: "host", addresses: [] };
  test.for([
    ["the node's address, on a CNI network", {}, {}, ["10.0.0.1 8080"]],
    ["its own address and a bare port", {}, { address: "10.0.0.1", port: 9000 }, ["10.0.0.1 9000"]],
    ["an address typed into the job", {}, { address: "203.0.113.9" }, ["10.0.0.1 8080"]],
    ["a name typed into the job", onBridge, { address: "db.example.com" }, ["192.0.2.10 20001"]],
    ["a bridge address", onBridge, { address: "172.26.64.2", port: 8080 }, ["192.0.2.10 20001"]],
    ["a bridge address and a port that is not mapped", onBridge, { address: "172.26.64.2", port: 9000 }, []],
    ["a bare port on the host's network", onHost, { port: 9000 }, ["192.0.2.10 9000"]],
    ["no port", {}, { port: null }, []],
  ])("lead to where it can be reached when it registers %s", ([, fields, service, expected]) => {
    const { targets } = zoneOf([instance(1, { ...fields, ports: HTTP, services: [www(service)] })]);
    expect(targets(SERVICE)).toEqual(expected);
  });
});

test("PTR gives the holder of a cluster-scoped address, and follows it to the next", () => {
  const { look, publish } = zoneOf([
    instance(1, { addresses: [address("10.0.0.1"), address("fd00::ab")] }),
    instance(2, onBridge),
  ]);
  expect(look("1.0.0.10.in-addr.arpa", "PTR")).toEqual([host(1)]);
  expect(look(`B.A.${"0.".repeat(28)}d.f.ip6.arpa`, "PTR")).toEqual([host(1)]);
  expect(look("1.0.0.10.in-addr.arpa", "TXT")).toBe("NODATA");
  for (const name of ["2.64.26.172", "10.2.0.192", "01.0.0.10", "0.10"]) {
    expect(look(`${name}.in-addr.arpa`, "PTR")).toBe("REFUSED");
  }
  publish(instance(3, { addresses: [address("10.0.0.1")] }), idOf(1));
  expect(look("1.0.0.10.in-addr.arpa", "PTR")).toEqual([host(3)]);
});

test("a name with only children exists for as long as they do", () => {
  const { look, publish } = zoneOf([instance(1, { job: "api.v2", ports: HTTP, services: [registration("www")] })]);
  const parents = ["default.job", "default.service", "v2.default.job", "_tcp.api.v2.default.job"];
  for (const name of [...parents, "job", "service", "alloc"]) expect(look(`${name}.nomad`), name).toBe("NODATA");
  for (const name of ["other.job", "x.default.job", "x.api.v2.default.job", "x.alloc", "x", "alloc.alloc"]) {
    expect(look(`${name}.nomad`), name).toBe("NXDOMAIN");
  }
  publish(idOf(1));
  for (const name of [...parents, `${idOf(1)}.alloc`]) expect(look(`${name}.nomad`), name).toBe("NXDOMAIN");
});

describe("awkward names", () => {
  test.for([
    ["jobs that differ in case", { job: "Shop" }, JOB],
    ["namespaces that differ in case", { namespace: "Default" }, JOB],
    ["groups that differ in case", { group: "WEB" }, `web.${JOB}`],
    ["a job with a dot and another's group", { job: "web.shop" }, `web.${JOB}`],
    ["a group and another's instance", { group: "1.web" }, `1.web.${JOB}`],
    ["a service with a dot and another's tag", { job: "x", services: [registration("blue.www")] }, `blue.${SERVICE}`],
  ])("%s share a name, which gives neither, even while one is failing", ([, fields, name]) => {
    const mine = instance(1, { services: [registration("www", { tags: ["blue"] })] });
    const { look, publish, warnings } = zoneOf([mine, instance(2, fields)]);
    expect(look(name)).toBe("NODATA");
    publish({ ...mine, ...UNREADY });
    expect(look(name)).toBe("NODATA");
    expect(warnings).toEqual([expect.stringContaining(`${name} gives no address, because it could mean`)]);
    publish(mine, idOf(2));
    expect(look(name)).toEqual(["10.0.0.1"]);
  });

  test.for(["shop/dispatch-1", "sh op", "shop.", ".shop", "ſhop", "\u212aiosk", "shop\n", "*", "s".repeat(64), ""])(
    "the job %j has no name of its own, and takes no other's",
    (job) => {
      const { look } = zoneOf([instance(1, { job, parentJob: "shop" })]);
      expect(look("default.job.nomad")).toBe("NXDOMAIN");
      expect(look(host(1))).toEqual(["10.0.0.1"]);
    },
  );

  test("a group, port or tag that cannot be spelled costs only its own names", () => {
    const services = [registration("www", { tags: ["traefik.enable=true", ""] })];
    const { look } = zoneOf([instance(1, { group: "a b", ports: [port("p".repeat(63), 1, 2)], services })]);
    for (const name of [JOB, SERVICE]) expect(look(name)).toEqual(["10.0.0.1"]);
    expect(look(`_tcp.${JOB}`)).toBe("NXDOMAIN");
  });
});

test("a zone that has followed any changes answers as one built from their result", () => {
  const fields = fc.record({
    job: fc.constantFrom("a", "A", "b.a"),
    group: fc.constantFrom("b", "c"),
    name: fc.constantFrom("x[0]", "x[1]"),
    ready: fc.boolean(),
    canary: fc.boolean(),
    services: fc.subarray([registration("s", { tags: ["t"] }), registration("t.s"), registration("u")]),
  });
  const names = [
    ...["", "a.", "b.a.", "c.a.", "0.b.a.", "1.c.b.a."].map((name) => `${name}default.job.nomad`),
    ...["", "s.", "t.s.", "u."].map((name) => `${name}default.service.nomad`),
  ];
  const answers = ({ look }) => names.map((name) => look(name));
  const property = fc.property(fc.array(fc.tuple(fc.nat(3), fc.option(fields, { freq: 3 }))), (changes) => {
    const following = zoneOf();
    const records = new Map();
    for (const [n, next] of changes) {
      following.publish(next === null ? idOf(n) : instance(n, next));
      if (next === null) records.delete(n);
      else records.set(n, instance(n, next));
      expect(answers(following)).toEqual(answers(zoneOf([...records.values()])));
    }
  });
  fc.assert(property, { ...SEEDED, numRuns: 100 });
});

/** Counts the records that the zone reads from now on. */
function countReads() {
  const { mock, mockRestore } = vi.spyOn(Records.prototype, "get");
  onTestFinished(mockRestore);
  return () => new Set(mock.calls.flat()).size;
}

test("a change reads no record but its own, however many there are", () => {
  const { look, publish } = zoneOf(Array.from({ length: 500 }, (_, n) => instance(n)));
  expect(look(JOB)).toHaveLength(500);
  const reads = countReads();
  publish(instance(500));
  expect(look(JOB)).toHaveLength(501);
  expect(reads()).toBe(1);
});

test("a job whose listings have made room for others answers as before, and follows its changes", () => {
  const jobs = Array.from({ length: 4_100 }, (_, n) => instance(n + 1, { job: `job-${n}` }));
  const { look, publish } = zoneOf([instance(0), ...jobs]);
  const askOthers = () => jobs.map(({ job }) => look(`${job}.default.job.nomad`));
  expect(look(JOB)).toEqual(["10.0.0.0"]);
  askOthers();
  const reads = countReads();
  expect([look(JOB), look(`nothing.${JOB}`), reads()]).toEqual([["10.0.0.0"], "NXDOMAIN", 0]);
  publish(instance(5_000));
  expect([look(JOB), look(`5000.web.${JOB}`)]).toEqual([["10.0.0.0", "10.0.19.136"], ["10.0.19.136"]]);
});
