import { onTestFinished } from "vitest";
import { watch } from "../../src/client/index.ts";
import { job, mockTask, service, until } from "../lab/index.ts";

/** A job whose driver gives it this address, which a service makes known. It needs no root. */
export const jobAt = (id, ip, options = {}) =>
  job(id, {
    tasks: [mockTask({ driver_ip: ip }, { Services: [service("www", "nomad", { AddressMode: "driver" })] })],
    ...options,
  });

/** Resolves once `serve` gives this allocation these addresses. */
export const published = (serve, id, ...ips) =>
  until(async () => {
    const { allocation } = await serve.api.get(`/v1/allocation/${id}`);
    return allocation.state === "running" && String(allocation.addresses.map(({ ip }) => ip)) === String(ips);
  }, `${id} to have ${ips}`);

export const gone = (serve, id) => until(async () => (await serve.api.fetch(`/v1/allocation/${id}`)).status === 404);

/** Consumes `watch` until the test ends, granting and revoking addresses as a firewall would. */
export function consume(options) {
  const stop = new AbortController();
  const seen = { updates: [], errors: [], granted: new Set(), revoked: [], stale: undefined, allocations: new Map() };
  const onError = (error) => seen.errors.push(error.message);
  const done = (async () => {
    for await (const update of watch({ ...options, signal: stop.signal, onError })) {
      for (const { ip } of update.events.flatMap((event) => event.released)) {
        seen.granted.delete(ip);
        seen.revoked.push(ip);
      }
      for (const { ip } of update.events.flatMap((event) => event.gained)) seen.granted.add(ip);
      seen.updates.push(update);
      Object.assign(seen, { stale: update.stale, allocations: update.allocations });
    }
  })();
  onTestFinished(() => {
    stop.abort();
    return done;
  });
  return seen;
}
