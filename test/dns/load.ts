import { setTimeout as sleep } from "node:timers/promises";
import { expect, onTestFinished } from "vitest";
import { eventually, until } from "../lab/until.ts";

const GAP_MS = 20;

/**
 * Sends requests through each balancer until the test ends, and tries none again. An instance answers with its ID.
 * Resolves once every balancer has served one.
 */
export async function steadyLoad(balancers: { url: string }[]) {
  await until(async () => (await Promise.all(balancers.map(({ url }) => fetch(url)))).every(({ ok }) => ok));
  const lost: string[] = [];
  /** For each balancer, who answered each request. */
  const answered: (string | null)[][] = balancers.map(() => []);
  let going = true;

  async function request(url: string) {
    const response = await fetch(url);
    const text = await response.text();
    if (!response.ok) throw new Error(`${response.status} ${text}`);
    return text.trim();
  }
  const sending = balancers.map(async ({ url }, n) => {
    for (; going; await sleep(GAP_MS)) {
      const fail = (error) => lost.push(`${new Date().toISOString()} ${url} ${error.cause ?? error}`) && null;
      answered[n].push(await request(url).catch(fail));
    }
  });
  onTestFinished(async () => {
    going = false;
    await Promise.all(sending);
  });

  /** Resolves once, from now on, each balancer has spread `count` requests in a row over exactly these instances. */
  function reaches(ids: string[], count = 12) {
    const from = answered.map(({ length }) => length);
    return eventually(() => {
      for (const [n, all] of answered.entries()) {
        expect(all.length - from[n]).toBeGreaterThanOrEqual(count);
        expect(new Set(all.slice(-count)), balancers[n].url).toEqual(new Set(ids));
      }
    });
  }
  return { lost, reaches, everyone: () => new Set(answered.flat()) };
}
