import { setFlagsFromString } from "node:v8";
// Loading it later, when it is first needed, would hold up the first requests.
import "undici";
import { Command } from "commander";
import { addApi } from "../../api/api.ts";
import { Metrics } from "../../api/metrics.ts";
import { observePolicies } from "../../api/policies/summary.ts";
import { Shares } from "../../api/request/shares.ts";
import { Controller } from "../../controller/controller.ts";
import { Denials } from "../../controller/denials/denials.ts";
import { RegisteredJobs } from "../../controller/registered-jobs.ts";
import { Parking } from "../../http/parking.ts";
import { createServer, listen } from "../../http/server.ts";
import { Upstream } from "../../http/upstream.ts";
import { scoped, together } from "../../loop/together.ts";
import { Catalog } from "../../sources/consul/catalog.ts";
import { Replica } from "../../watcher/replica.ts";
import { keepHeapSmall } from "../collector.ts";
import { checkSources } from "../doctor/sources.ts";
import { variable } from "../flags.ts";
import { addListenerFlags } from "../listener.ts";
import { addLogFlags, createLogger } from "../logging.ts";
import { shutdownSignal } from "../shutdown.ts";
import { addSourceFlags } from "../source-flags.ts";
import { version } from "../version.ts";
import { addAccessFlags, openAccess } from "./access.ts";
import { addFeedFlags, openFeed } from "./feed.ts";
import { addPolicyFlags, footingOf, policyOptions } from "./policies.ts";
import { addRecordFlags, recordOptions } from "./records.ts";
import { type ServeFlags, serveSettings } from "./settings.ts";

const HELP = `
Nomad is reached through NOMAD_ADDR (one server or several), NOMAD_TOKEN and its other standard
variables; Consul likewise, when CONSUL_HTTP_ADDR is set. With REDIS_URL the feed is kept and
published in Redis, and any number of replicas can share it.

Example:
  NOMAD_ADDR=http://127.0.0.1:4646 allocwatch serve --agent-url 'http://{address}:4657'`;

export function serveCommand(): Command {
  const command = new Command("serve").description("watch Nomad, and publish its allocations' addresses");
  addListenerFlags(command, 4656);
  addAccessFlags(command);
  addSourceFlags(command);
  addFeedFlags(command);
  addRecordFlags(command);
  addPolicyFlags(command);
  return addLogFlags(command).addHelpText("after", HELP).action(serve);
}

async function serve(flags: ServeFlags): Promise<void> {
  // All that is parsed at start-up is kept. V8 would learn from that to put every later answer in the old generation.
  setFlagsFromString("--no-allocation-site-pretenuring");
  keepHeapSmall();
  const log = createLogger(flags);
  const { server, sources } = serveSettings(flags);
  const metrics = new Metrics();
  const nomad = new Upstream("nomad", sources.nomad, metrics);
  const access = await openAccess(flags, { nomad: sources.nomad, serviceToken: server.token, meter: metrics, log });
  const app = createServer(server, log);
  const consul = sources.consul && new Upstream("consul", sources.consul, metrics);
  const records = recordOptions(flags);
  const region = variable("NOMAD_REGION");
  const { feed, store, reports, denials } = openFeed(flags, { address: nomad.address, region }, log);
  const policies =
    flags.policies && new Controller(feed, reports, new Denials(denials, metrics.registry, log), metrics.registry);
  const replica = new Replica({
    ...records,
    feed,
    store,
    region,
    nomad,
    consul: consul && new Catalog(consul, sources.consul?.tenancy ?? {}),
    agents: sources.agents,
    policies: policies && policyOptions(flags, policies, feed),
    meter: metrics,
    log,
  });

  try {
    await scoped(shutdownSignal(), async (stop) => {
      const parking = new Parking(stop.signal);
      metrics.observe(feed, parking, replica);
      if (policies) observePolicies(policies, metrics.registry);
      const shares = new Shares();
      const { history } = store;
      const callers = access?.callers;
      const footing = policies && footingOf(flags.listen.port, sources.nomad.endpoints, sources.redis, flags.agentUrl);
      const jobs = new RegisteredJobs(nomad, region, stop.signal);
      await addApi(app, {
        feed,
        history,
        parking,
        shares,
        metrics,
        replica,
        version,
        policies,
        footing,
        jobs,
        callers,
        checkSources: () => checkSources(sources, stop.signal),
      });
      // A replica that cannot listen must not take the lease, so it starts only once the port is ours.
      const listening = new Promise<void>((resolve) => {
        app.addHook("onListen", async () => resolve());
        stop.signal.addEventListener("abort", () => resolve());
      });
      await together(stop.signal, [
        () => listen(app, server, log, stop.signal).finally(() => stop.abort()),
        () => listening.then(() => replica.run(stop.signal)).finally(() => stop.abort()),
        ...[access, policies].flatMap((part) => (part ? () => part.run(stop.signal).finally(() => stop.abort()) : [])),
      ]);
    });
    log.info("stopped");
  } finally {
    await Promise.all([store.close(), nomad.close(), consul?.close()]);
  }
}
