import { claimsUnder, withRegistrations } from "../../src/evidence/claims.ts";
import { resolve } from "../../src/evidence/resolve.ts";
import { sightingUnder, withSighting } from "../../src/evidence/sightings.ts";
import { NODE } from "../model/samples.ts";

// What each source can say of one allocation, a step at a time.

export const RULES = { region: "global", scopes: [], consul: true };
export const recordOf = (known, rules = RULES) => resolve(known, NODE, rules);
export const ipsOf = (known) => recordOf(known).addresses.map(({ ip }) => ip);

export const task = (network, fields = {}) => ({ name: "main", network, scope: "cluster", poststop: false, ...fields });
export const run = (phase, endedUs = 0) => ({ runs: [{ task: "main", phase, endedUs }] });
export const declared = (fields = {}) => ({
  provider: "consul",
  task: "main",
  name: "db",
  portLabel: "6379",
  origin: "driver",
  ...fields,
});
export const link = (name, ...addresses) => ({ name, addresses, scope: null });
export const at = (seconds) => new Date(seconds * 1000).toISOString();

/** Nomad's newer word on an allocation. */
export function placed(known, fields) {
  const placement = { ...known.placement, ...fields };
  return { ...known, placement, claims: claimsUnder(placement, known), sighting: sightingUnder(placement, known) };
}

/** Consul's answer: one registration, or none. */
export function registered(known, address?, version = 1, key = "main-db-6379") {
  const service = { name: "db", provider: "consul", address, port: 6379, tags: [] };
  return withRegistrations(known, "consul", address === undefined ? [] : [{ key, version, service }]);
}

/** The agent's answer about the group's namespace and the task `main`. */
export function sighted(known, interfaces, main?) {
  const tasks = main ? [{ name: "main", startedAt: at(100), driverNetwork: null, interfaces: null, ...main }] : [];
  return withSighting(known, { id: "a", interfaces, tasks }, true);
}
export const driver = (ip) => ({ driverNetwork: { ip, portMap: {} } });
