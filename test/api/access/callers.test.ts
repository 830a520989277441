import { randomUUID } from "node:crypto";
import { exportJWK, generateKeyPair, SignJWT } from "jose";
import { pino } from "pino";
import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { Callers } from "../../../src/api/access/callers.ts";
import { Rights } from "../../../src/api/access/rights.ts";

// On a fake clock, with a stand-in for Nomad's verdicts. nomad.test.ts has the real ones.

const ADDRESS = "192.0.2.1";
const SECOND = 1_000;
const rights = (...namespaces) => new Rights({ namespaces, own: null, equalsService: false });
const [nomadKeys, forgerKeys] = [await generateKeyPair("EdDSA"), await generateKeyPair("EdDSA")];
const jwks = { keys: [await exportJWK(nomadKeys.publicKey)] };
const identity = ({ privateKey }) =>
  new SignJWT({ nomad_allocation_id: randomUUID(), nomad_namespace: "shop" })
    .setProtectedHeader({ alg: "EdDSA" })
    .sign(privateKey);

let nomad, callers, stop, running, log;
beforeEach(() => {
  vi.useFakeTimers({ toFake: ["setTimeout", "clearTimeout", "Date"] });
  vi.spyOn(performance, "now").mockImplementation(() => Date.now());
  nomad = { verdicts: new Map(), calls: 0, before: async () => {} };
  const ask = async (answer) => {
    nomad.calls++;
    await nomad.before();
    return answer();
  };
  const acl = {
    rightsOf: (token) => ask(() => nomad.verdicts.get(token) ?? null),
    signingKeys: () => ask(() => jwks),
  };
  log = [];
  callers = new Callers({ acl, serviceToken: () => "s3cret", log: pino({}, { write: (line) => log.push(line) }) });
  stop = new AbortController();
  running = callers.run(stop.signal);
});
afterEach(async () => {
  stop.abort();
  await vi.advanceTimersByTimeAsync(60 * SECOND);
  await running;
  vi.useRealTimers();
  vi.restoreAllMocks();
});

const pass = (seconds) => vi.advanceTimersByTimeAsync(seconds * SECOND);
const admit = (token, address = ADDRESS) => callers.admit({ "x-nomad-token": token }, address);
const statusOf = (...args) =>
  admit(...args).then(
    () => 200,
    (error) => error.status,
  );
function issue(given = rights("shop"), token = randomUUID()) {
  nomad.verdicts.set(token, given);
  return token;
}
const delay = (seconds) => new Promise((resolve) => setTimeout(resolve, seconds * SECOND));
const OUTAGES = {
  down: () => Promise.reject(new Error("connect ECONNREFUSED")),
  frozen: () => delay(5).then(() => Promise.reject(new Error("no answer in 5 s"))),
};

test("many requests with one token cost one verdict, and the service's token none", async () => {
  const token = issue();
  const grants = await Promise.all([admit(token), admit(token), callers.admit({ authorization: `Bearer ${token}` })]);
  expect(new Set([...grants, await admit(token)]).size).toBe(1);
  expect((await admit("s3cret")).rights).toBe(Rights.ALL);
  expect(nomad.calls).toBe(1);
});

test.each([
  ["revoked", null, 401],
  ["narrowed", rights("shop"), 410],
  ["widened", rights("shop", "etl", "web"), 410],
  ["left alone", rights("etl", "shop"), undefined],
])("a token that is %s is treated so within 30 s", async (_, later, status) => {
  const token = issue(rights("shop", "etl"));
  const grant = await admit(token);
  nomad.verdicts.set(token, later);
  await pass(30);
  expect(grant.lapse?.status).toBe(status);
  if (later === null) expect(await statusOf(token)).toBe(401);
  else expect((await admit(token)).rights.key).toBe(later.key);
});

test("a narrower verdict that Nomad does not repeat changes nothing", async () => {
  const token = issue();
  const grant = await admit(token);
  nomad.before = async () => void nomad.verdicts.set(token, nomad.calls === 2 ? rights() : rights("shop"));
  await pass(20);
  expect([nomad.calls, grant.lapse]).toEqual([3, null]);
});

test.each(["down", "frozen"])(
  "while Nomad is %s, known callers stand for 15 minutes and new ones get 503",
  async (how) => {
    const tokens = Array.from({ length: 20 }, () => issue());
    const grants = await Promise.all(tokens.map((token) => admit(token)));
    nomad.before = OUTAGES[how];
    const newcomer = statusOf(issue());
    await pass(14.9 * 60);
    expect(await newcomer).toBe(503);
    expect(await Promise.all(tokens.map((token) => admit(token)))).toEqual(grants);
    await pass(10);
    expect(grants.map(({ lapse }) => lapse.status)).toEqual(tokens.map(() => 503));
    // Once for the newcomer, and once for all of the checks.
    expect(log).toHaveLength(2);
    for (const token of tokens) expect(log.join()).not.toContain(token);
  },
);

test("after an outage, grants go on, except that of a token which was revoked meanwhile", async () => {
  const [kept, revoked] = [issue(), issue()];
  const grants = [await admit(kept), await admit(revoked)];
  for (const grant of grants) grant.onLapse(() => {});
  nomad.before = OUTAGES.down;
  await pass(300);
  nomad.verdicts.delete(revoked);
  nomad.before = async () => {};
  await pass(30);
  expect(grants.map(({ lapse }) => lapse?.status)).toEqual([undefined, 401]);
});

test("if the checks fall behind while Nomad answers, no verdict is trusted beyond 30 s", async () => {
  const grants = await Promise.all(Array.from({ length: 100 }, () => admit(issue())));
  nomad.verdicts.clear();
  nomad.before = () => delay(4);
  await pass(30);
  expect(grants.filter(({ lapse }) => lapse === null)).toEqual([]);
});

test("a caller that has gone is no longer checked, and one that is blocked is", async () => {
  const [, blocked] = [await admit(issue()), await admit(issue())];
  blocked.onLapse(() => {});
  await pass(150);
  nomad.calls = 0;
  await pass(150);
  expect([nomad.calls, blocked.lapse]).toEqual([10, null]);
});

test("a flood of wrong tokens costs Nomad a bounded number of calls, and other callers get in", async () => {
  const [known, task] = [issue(), issue(rights(), await identity(nomadKeys))];
  await admit(known);
  const flood = (addressOf) =>
    Promise.all(Array.from({ length: 1_000 }, (_, n) => statusOf(randomUUID(), addressOf(n))));

  nomad.calls = 0;
  expect(new Set(await flood(() => ADDRESS))).toEqual(new Set([401, 429]));
  expect(nomad.calls).toBeLessThanOrEqual(11);
  expect([await statusOf(known), await statusOf(issue(), "192.0.2.2")]).toEqual([200, 200]);

  await pass(2);
  nomad.calls = 0;
  await flood((n) => `2001:db8::${n}`);
  expect(nomad.calls).toBeLessThanOrEqual(51);
  expect([await statusOf(known), await statusOf(task)]).toEqual([200, 200]);
  await pass(2);
  expect(await statusOf(issue())).toBe(200);
});

test("forged identities and text that is no token cost Nomad one reading of its keys", async () => {
  const forged = await Promise.all(Array.from({ length: 50 }, () => identity(forgerKeys)));
  for (const token of [...forged, "anonymous", "a.b.c", "é"]) expect(await statusOf(token)).toBe(401);
  expect(nomad.calls).toBe(1);
});
