import { Api } from "../../lab/http.ts";
import { SECOND_NS, service } from "../../lab/jobs.ts";
import type { Lab } from "../../lab/lab.ts";
import { benchJob, Fleet, LARGE_JOB } from "../fleet.ts";
import { rigAround, script, startFleet } from "../rig.ts";
import { shapeOf } from "./shape.js";

/** How many of its allocations the benchmark knows, and so can change. */
const CHANGEABLE = 100_000;

const CHECK = { Name: "up", Type: "tcp", Interval: 10 * SECOND_NS, Timeout: SECOND_NS };

/**
 * A rig around a stand-in for Nomad, for a size or a rate that the real one cannot reach. Unless it is `tidy`, it has
 * nine dead allocations to each live one, some large jobs, several namespaces, and a checked service for each job.
 */
export async function startStandIn(lab: Lab, size: Parameters<typeof shapeOf>[0]) {
  const shape = shapeOf(size);
  const real = await startFleet(lab, { acl: true });
  await real.fleet.register(1);
  const Services = shape.tidy ? [] : [service("${JOB}", "nomad", { PortLabel: "http", Checks: [CHECK] })];
  for (const [id, extra] of Object.entries({ "sample-small": {}, "sample-large": LARGE_JOB })) {
    await real.fleet.runMostlyDead(benchJob(id, { count: 2, group: { Services }, extra }), 1);
  }

  const port = await lab.freePort();
  const standIn = await lab.host.start(script("stand-in/server.js", port, real.fleet.api.url, JSON.stringify(size)), {
    env: { NOMAD_TOKEN: real.token },
    ready: ({ stdout }) => stdout.includes("ready"),
  });
  const fleet = new Fleet(new Api(lab, `http://127.0.0.1:${port}`), real.fleet.rpc);
  fleet.api.headers["X-Nomad-Token"] = real.token;
  fleet.report = (allocations) =>
    fleet.api.put(
      "/change",
      allocations.map(({ id, ip }) => ({ id, ip })),
    );
  let addresses = 0;
  fleet.nextIp = () => `172.${16 + (++addresses >> 16)}.${(addresses >> 8) & 255}.${addresses & 255}`;
  for (let n = 0; n < Math.min(shape.live, CHANGEABLE); n++) fleet.placed.push(shape.allocation(n));
  return rigAround(lab, fleet, standIn.pid, { NOMAD_TOKEN: real.token });
}
