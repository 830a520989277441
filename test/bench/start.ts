import { benchJob, LARGE_JOB } from "./fleet.ts";
import { type Rig, residentMb, script } from "./rig.ts";

/** The limit for a cold start. */
export async function measureDownload(rig: Rig, how: "download" | "singly" = "download") {
  const startedAt = performance.now();
  await rig.lab.host.run(script("baseline.js", how, rig.fleet.api.url), {
    NOMAD_TOKEN: rig.fleet.api.headers["X-Nomad-Token"],
  });
  return performance.now() - startedAt;
}

/** A cold start into an empty Redis against a bare download, then a start from the snapshot that it left. */
export async function measureStart(rig: Rig) {
  await rig.redis.connect().flushall();
  const limitMs = await measureDownload(rig);

  const cold = await rig.serve();
  const coldPeakMb = residentMb(cold.process.pid, "VmHWM");
  await cold.process.stop();
  const warm = await rig.serve();
  const reads = (route: string) => warm.metric(`upstream_requests_total{source="nomad",route="${route}"`);
  const result = {
    limitMs,
    coldMs: cold.readyMs,
    coldPeakMb,
    warmMs: warm.readyMs,
    warmPeakMb: residentMb(warm.process.pid, "VmHWM"),
    warmFetches: (await reads("/v1/node/:id/allocations")) + (await reads("/v1/allocation/:id")),
  };
  await warm.process.stop();
  return result;
}

/** A start on real Nomad, where each of the rig's nodes has 30 live and 270 dead allocations of a large job. */
export async function measureStartAmongDead(rig: Rig, nodes: number) {
  const { fleet } = rig;
  await fleet.runMostlyDead(benchJob("large", { count: 300 * nodes, extra: LARGE_JOB }), 30 * nodes);
  const liveBytes = fleet.placed.length * (await fleet.api.text(`/v1/allocation/${fleet.placed[0].id}`)).length;
  const serve = await rig.serve(rig.redis.env, [], { confined: true });
  const result = { liveBytes, readBytes: await serve.bytesFromNomad(), peakMb: residentMb(serve.process.pid, "VmHWM") };
  await serve.process.stop();
  return result;
}
