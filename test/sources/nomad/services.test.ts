import { expect, test } from "vitest";
import { gate, pass } from "../../loop/clock.ts";
import { follow, refusal, ScriptedNomad } from "./scripted.ts";

/** A Nomad where each allocation declares, and has registered, these services. */
function registeredIn(services) {
  const nomad = new ScriptedNomad();
  for (const [name, declares] of Object.entries(services)) {
    nomad.commit(name, { declares, JobID: name });
    for (const service of declares) nomad.register(name, service);
  }
  return nomad;
}

test.each([
  ["has a slash", "etl/dispatch-1"],
  ["cannot be read", "broken"],
])("a name that %s is read by allocation, and costs no other its registrations", async (_, odd) => {
  const services = { a: ["web", odd], b: ["web"] };
  const nomad = registeredIn(services);
  nomad.answer = (path, truth) => (path === `/v1/service/${odd}` ? Promise.reject(refusal(405)) : truth);
  const { registered, status } = await follow(nomad);
  expect([registered, status()]).toEqual([services, "ok"]);
  expect(nomad.asked.filter((path) => /allocation.*services/.test(path))).toEqual(["/v1/allocation/a/services"]);
});

test.each([500, 404])("a %i for one allocation's registrations leaves them, and makes only it stale", async (code) => {
  const nomad = registeredIn({ a: ["web"], b: ["web"] });
  const { registered, status } = await follow(nomad);
  nomad.answer = (path, truth) => (path === "/v1/allocation/a/services" ? Promise.reject(refusal(code)) : truth);
  for (const name of ["a", "b"]) nomad.register(name, "metrics")();
  await pass(10_000);
  expect([registered, status()]).toEqual([{ a: ["web"], b: ["web", "metrics"] }, ["a"]]);
  nomad.answer = (_, truth) => truth;
  await pass(3_000);
  expect([registered.a, status()]).toEqual([["web", "metrics"], "ok"]);
});

test("a namespace that the list hides keeps its registrations", async () => {
  const nomad = registeredIn({ a: ["web"] });
  const { registered, status } = await follow(nomad);
  nomad.answer = (path, truth) => {
    if (path === "/v1/allocation/a/services") throw refusal(403);
    return path === "/v1/services" ? { ...truth, body: [] } : truth;
  };
  nomad.register("b", "web");
  await pass(10_000);
  expect([registered, status()]).toEqual([{ a: ["web"] }, ["a"]]);
});

test("a list that an event has overtaken does not undo it", async () => {
  const nomad = registeredIn({ a: ["web"] });
  const { registered } = await follow(nomad);
  const { opened, open } = gate();
  nomad.answer = (path, truth) => (path === "/v1/service/web" ? opened.then(() => truth) : truth);
  nomad.register("b", "web");
  await pass(1_000);
  nomad.register("a", "metrics")();
  await pass(10);
  open();
  await pass(10_000);
  expect(registered).toEqual({ a: ["web", "metrics"] });
});

test("a removal that the stream misses is found", async () => {
  const nomad = registeredIn({ a: ["web"] });
  const { registered } = await follow(nomad);
  nomad.registrations.length = 0;
  nomad.register("b", "other");
  await pass(1_000);
  expect(registered).toEqual({ a: [] });
});
