import PQueue from "p-queue";
import type { Lab } from "../lab/lab.ts";
import { until } from "../lab/until.ts";
import { DELAY_SECONDS, measureDelay } from "./delay.ts";
import { benchJob } from "./fleet.ts";
import { cpuSeconds, rigAround, script, startFleet } from "./rig.ts";
import { delayText, row } from "./rows.ts";

/** Their tokens must fit on one command line. */
const READERS_PER_PROCESS = 250;

/** Real Nomad with ACLs. Each view is one namespace, with an allocation on every node, and each caller has a token. */
export async function startViews(lab: Lab, { callers = 1_000, views = 100, nodes = 50 } = {}) {
  const { fleet, token, pid } = await startFleet(lab, { acl: true });
  const { api } = fleet;
  const allowReading = (Name: string, namespace: string) =>
    api.put(`/v1/acl/policy/${Name}`, { Name, Rules: `namespace "${namespace}" { policy = "read" }` });
  // The bare reader of Nomad's stream has no token.
  await allowReading("anonymous", "*");
  await fleet.populate(nodes, 1, false);
  await allowReading("view-0", "default");
  for (let view = 1; view < views; view++) {
    const Namespace = `team-${view}`;
    await api.put("/v1/namespace", { Name: Namespace });
    await allowReading(`view-${view}`, Namespace);
    await api.put("/v1/jobs", { Job: benchJob("app", { extra: { Type: "system", Namespace } }) });
  }
  const issue = async (n: number) =>
    (await api.put("/v1/acl/token", { Type: "client", Policies: [`view-${n % views}`] })).SecretID;
  const tokens = await new PQueue({ concurrency: 20 }).addAll(
    Array.from({ length: callers }, (_, n) => () => issue(n)),
  );
  return { rig: await rigAround(lab, fleet, pid, { NOMAD_TOKEN: token }), tokens, views, allocations: views * nodes };
}

/**
 * The delay to one tenant, alone and then while every caller streams its whole view. The measured changes are in the
 * first view. A run holds two checks of each token.
 */
export async function measureViews({ rig, tokens, views, allocations }: Awaited<ReturnType<typeof startViews>>) {
  const serve = await rig.serve({ ...rig.redis.env, ALLOCWATCH_TOKEN: "bench" }, ["--accept-nomad-tokens"]);
  await until(async () => (await serve.api.get("/v1/status")).allocations === allocations, "every allocation");
  async function asTenant() {
    // This header wins over the one with the service's token.
    serve.api.headers["x-nomad-token"] = tokens[0];
    const before = cpuSeconds(rig.nomadPid);
    const delay = await measureDelay(rig, serve);
    delete serve.api.headers["x-nomad-token"];
    return { delay, nomadCores: ((cpuSeconds(rig.nomadPid) - before) / DELAY_SECONDS).toFixed(2) };
  }

  const alone = await asTenant();
  row("Delay to a tenant, alone", delayText(alone.delay));
  for (let start = 0; start < tokens.length; start += READERS_PER_PROCESS) {
    const readers = tokens
      .slice(start, start + READERS_PER_PROCESS)
      .map((token) => ({ path: "/v1/events?index={index}", stream: true, token }));
    await rig.lab.host.start(script("readers.js", serve.api.url, JSON.stringify(readers)));
    await until(async () => (await serve.metric("parked_queries")) >= start + readers.length, "the streams to open");
  }
  const calls = () => serve.metric('upstream_requests_total{source="nomad-tokens"');
  const before = await calls();
  const shared = await asTenant();
  const callers = `${tokens.length} callers in ${views} views`;
  row(`Delay to a tenant, beside ${callers}`, delayText(shared.delay));
  const perSecond = Math.round(((await calls()) - before) / DELAY_SECONDS);
  row(
    `Checking ${callers}`,
    `${perSecond} calls a second; Nomad used ${shared.nomadCores} cores against ${alone.nomadCores}`,
  );
  await serve.process.stop();
}
