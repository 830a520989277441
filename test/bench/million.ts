import { Api } from "../lab/http.ts";
import { measureDelay } from "./delay.ts";
import { Fleet, type Placed } from "./fleet.ts";
import { type Rig, residentMb, rigAround, script } from "./rig.ts";

/** A size that only a stand-in can serve here. `real` gives it the answers to copy. */
export async function measureStandIn(real: Rig, nodes: number, jobs: number, env: object = {}) {
  const { lab } = real;
  const port = await lab.freePort();
  const standIn = await lab.host.start(script("stand-in.js", port, real.fleet.api.url, nodes, jobs), {
    ready: ({ stdout }) => stdout.includes("ready"),
  });
  const fleet = new Fleet(new Api(lab, `http://127.0.0.1:${port}`), real.fleet.rpc);
  fleet.report = ([placed]: Placed[]) => fleet.api.put("/change", placed);
  let addresses = 0;
  fleet.nextIp = () => `172.16.${++addresses >> 8}.${addresses & 255}`;
  for (let n = 0; n < nodes; n++)
    fleet.placed.push({ id: n.toString(16).padStart(8, "0"), job: "job-0", nodeId: "", ip: "" });

  const rig = await rigAround(lab, fleet, standIn.pid);
  const startedAt = performance.now();
  await lab.host.run(script("baseline.js", "download", fleet.api.url));
  const limitMs = performance.now() - startedAt;
  const serve = await rig.serve({ ...rig.redis.env, ...env });
  const { allocations } = await serve.api.get("/v1/status");
  const delay = await measureDelay(rig, serve, 30);
  const redisMb = residentMb(rig.redis.process.pid);
  const peakMb = residentMb(serve.process.pid, "VmHWM");
  const warnings = serve.process.log.split("\n").filter((line) => /"level":"(warn|error)"/.test(line));
  await Promise.all([serve.process.stop(), standIn.stop(), rig.redis.process.stop()]);
  return { allocations, limitMs, coldMs: serve.readyMs, peakMb, redisMb, delay, warnings };
}
