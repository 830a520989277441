import { expect, test } from "vitest";
import { instance, port, registration } from "../dns/zones.ts";
import { address } from "../model/samples.ts";
import { served } from "./served.ts";

const www = (fields) => registration("www", { port: 20_001, ...fields });
const serving = (n, services, fields) => instance(n, { ports: [port("http", 8080, 20_001)], services, ...fields });

async function servicesOf(records) {
  const { get } = await served(records);
  return async (query = "") => {
    const { services } = (await get(`/v1/sd/traefik${query}`)).body.http;
    const urls = ({ loadBalancer }) => loadBalancer.servers.map(({ url }) => url);
    return Object.fromEntries(Object.entries(services).map(([name, service]) => [name, urls(service)]));
  };
}

test("each service of each namespace has its ready instances, once each, where they can be reached", async () => {
  const services = await servicesOf([
    serving(1, [www(), www({ provider: "consul" })], { addresses: [address("10.0.0.1"), address("fd00::1")] }),
    serving(2, [www()], { addresses: [address("fd00::2")] }),
    serving(3, [www()], { network: "bridge", addresses: [address("172.26.64.2", { scope: "node" })] }),
    serving(4, [www()], { namespace: "other" }),
    serving(5, [www({ health: "failing" }), www({ name: "admin" })], { ready: false }),
    serving(6, [www(), www({ name: "idle" })], { state: "stopping", ready: false }),
    serving(7, [www()], { canary: true }),
    serving(8, [www({ name: "a@file" }), www({ name: "etl/dispatch-1" }), www({ port: null })]),
    serving(9, [www()], { addresses: [address("10.0.0.9", { conflict: true })] }),
  ]);
  expect(await services()).toEqual({
    "www.default": ["http://10.0.0.1:8080", "http://[fd00::2]:8080", "http://192.0.2.10:20001"],
    "www.other": ["http://10.0.0.4:8080"],
    "admin.default": ["http://10.0.0.5:8080"],
    "idle.default": [],
  });
  expect(await services("?canary=true")).toEqual({ "www.default": ["http://10.0.0.7:8080"] });
});

test("a selector picks registrations, and not all that their allocations have", async () => {
  const services = await servicesOf([serving(1, [www({ tags: ["public"] }), www({ name: "admin" })])]);
  for (const query of ["?tag=public", "?service=w*"])
    expect(Object.keys(await services(query))).toEqual(["www.default"]);
});

const server = (setting, of = "any") => `traefik.http.services.${of}.loadbalancer.server.${setting}`;

test.each([
  [[server("scheme=https"), server("port=8123")], ["https://10.0.0.1:8123"]],
  [["traefik.http.services.App.loadBalancer.server.Scheme = h2c"], ["h2c://10.0.0.1:8080"]],
  [[server("port=9000", "admin"), server("port=9001", "www")], ["http://10.0.0.1:9001"]],
  [[server("url=http://192.0.2.99")], ["http://10.0.0.1:8080"]],
  [[server("scheme=http://192.0.2.99/#")], []],
  [[server("port=${NOMAD_PORT_typo}")], []],
  [["traefik.enable=false"], undefined],
])("the tags %j give %j", async (tags, urls) => {
  const services = await servicesOf([serving(1, [www({ tags }), www({ name: "other" })])]);
  expect((await services())["www.default"]).toEqual(urls);
});

test("a large answer is whole", async () => {
  const services = await servicesOf(Array.from({ length: 1_000 }, (_, n) => serving(n, [www({ name: `s${n % 10}` })])));
  expect(Object.values(await services()).map(({ length }) => length)).toEqual(Array(10).fill(100));
});

test("no snapshot is an error, and so is a mistyped key; no service is an empty configuration", async () => {
  expect((await (await served(null)).get("/v1/sd/traefik")).status).toBe(503);
  const { get } = await served();
  expect((await get("/v1/sd/traefik?tags=public")).status).toBe(400);
  expect(await get("/v1/sd/traefik")).toMatchObject({ status: 200, body: {} });
});

test("a Consul that has not answered since a start without Redis is an error, and never a shorter list", async () => {
  const { get, publish, setHealth } = await served([serving(1, [www({ tags: ["public"] })])]);
  const statusWith = async (answeredAt) => {
    setHealth({ sources: [{ name: "consul", state: "failing", message: "away", answeredAt, nodes: null }] });
    return (await get("/v1/sd/traefik?tag=public")).status;
  };
  expect(await statusWith(null)).toBe(200);
  publish(serving(2, [], { health: "pending", ready: false }));
  expect([await statusWith(null), await statusWith(new Date().toISOString())]).toEqual([503, 200]);
});
