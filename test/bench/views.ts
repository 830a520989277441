import PQueue from "p-queue";
import { openLab } from "../lab/lab.ts";
import { startNomad } from "../lab/nomad.ts";
import { until } from "../lab/until.ts";
import { measureDelay } from "./delay.ts";
import { benchJob, Fleet } from "./fleet.ts";
import { cpuSeconds, rigAround, SERVER, script } from "./rig.ts";
import { Rpc } from "./rpc.ts";

const SERVICE_TOKEN = "bench";

/**
 * The delay with `--accept-nomad-tokens`, first for one caller and then beside `callers` others, each with its own
 * token and a stream of its whole view. Each view is one namespace with an allocation on every node. The measured
 * changes are in the first of them.
 */
export async function measureViews({ callers = 1_000, views = 100, nodes = 50, seconds = 30 } = {}) {
  const lab = await openLab();
  try {
    const { api, servers, token } = await startNomad(lab, { acl: true, config: SERVER });
    const fleet = new Fleet(api, new Rpc(servers[0].rpcAddress));
    await fleet.populate(nodes, 1, false);
    for (let view = 0; view < views; view++) {
      const Namespace = view === 0 ? "default" : `team-${view}`;
      await api.put(`/v1/acl/policy/view-${view}`, {
        Name: `view-${view}`,
        Rules: `namespace "${Namespace}" { policy = "read" }`,
      });
      if (view === 0) continue;
      await api.put("/v1/namespace", { Name: Namespace });
      await api.put("/v1/jobs", { Job: benchJob("app", { extra: { Type: "system", Namespace } }) });
    }
    const issue = async (n: number) =>
      (await api.put("/v1/acl/token", { Type: "client", Policies: [`view-${n % views}`] })).SecretID;
    const tokens = await new PQueue({ concurrency: 20 }).addAll(
      Array.from({ length: callers }, (_, n) => () => issue(n)),
    );

    const rig = await rigAround(lab, fleet, servers[0].process.pid);
    const env = { ...rig.redis.env, NOMAD_TOKEN: token, ALLOCWATCH_TOKEN: SERVICE_TOKEN };
    const serve = await rig.serve(env, ["--accept-nomad-tokens"]);
    await until(async () => (await serve.api.get("/v1/status")).allocations === views * nodes, "every allocation");
    // The service's token is still sent, but X-Nomad-Token wins.
    const tenant = await issue(0);
    async function asTenant() {
      serve.api.headers["X-Nomad-Token"] = tenant;
      return measureDelay(rig, serve, seconds).finally(() => delete serve.api.headers["X-Nomad-Token"]);
    }

    const alone = await asTenant();
    await lab.host.start(script("streams.js", serve.api.url, lab.host.write("tokens", tokens.join("\n"))));
    await until(async () => (await serve.metric("parked_queries")) >= callers, "the streams to open");
    const used = async () => [
      await serve.metric('upstream_requests_total{source="nomad-tokens"'),
      cpuSeconds(rig.nomadPid),
    ];
    const before = await used();
    const shared = await asTenant();
    const [calls, nomadCpu] = (await used()).map((value, n) => (value - before[n]) / seconds);
    return {
      alone,
      shared,
      callsPerSecond: calls,
      nomadCores: nomadCpu,
      streams: await serve.metric("parked_queries"),
    };
  } finally {
    await lab.close();
  }
}
