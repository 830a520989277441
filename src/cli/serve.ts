import { setFlagsFromString } from "node:v8";
import { Command, InvalidArgumentError } from "commander";
import { Answers } from "../api/answers.ts";
import { addApi } from "../api/api.ts";
import { Metrics } from "../api/metrics.ts";
import { Feed } from "../feed/feed.ts";
import { RedisConnection } from "../feed/redis/connection.ts";
import { StoredFeed } from "../feed/redis/stored.ts";
import { Parking } from "../http/parking.ts";
import { createServer, listen } from "../http/server.ts";
import { Upstream } from "../http/upstream.ts";
import { scoped, together } from "../loop/together.ts";
import { type Cidr, parseCidr } from "../model/ip.ts";
import type { Rules } from "../model/resolve.ts";
import { Catalog } from "../sources/consul/catalog.ts";
import { Replica } from "../watcher/replica.ts";
import { durationMs, flag, positiveInteger, variable } from "./flags.ts";
import { addListenerFlags, type ListenerFlags, serverOptions } from "./listener.ts";
import { addLogFlags, createLogger, type LogFlags } from "./logging.ts";
import { shutdownSignal } from "./shutdown.ts";
import { addSourceFlags, agentOptions, redisTarget, type SourceFlags } from "./source-flags.ts";
import { consulOptions, nomadOptions } from "./upstreams.ts";
import { version } from "./version.ts";

interface ServeFlags extends ListenerFlags, SourceFlags, LogFlags {
  retention: number;
  retentionEvents: number;
  nodeScoped?: Cidr[];
  clusterScoped?: Cidr[];
}

const HELP = `
Nomad is reached through NOMAD_ADDR (one server or several), NOMAD_TOKEN and its other standard
variables; Consul likewise, when CONSUL_HTTP_ADDR is set. With REDIS_URL the feed is kept and
published in Redis, and any number of replicas can share it.

Example:
  NOMAD_ADDR=http://127.0.0.1:4646 allocwatch serve --agent-url 'http://{address}:4657'`;

export function serveCommand(): Command {
  const command = new Command("serve").description("watch Nomad, and publish its allocations' addresses");
  addListenerFlags(command, 4656);
  addSourceFlags(command)
    .addOption(
      flag("--retention <duration>", "how long batches are kept").argParser(retentionMs).default(86_400_000, "24h"),
    )
    .addOption(
      flag("--retention-events <count>", "the most events to keep").argParser(positiveInteger).default(200_000),
    )
    .addOption(flag("--node-scoped <cidr>", "a range that repeats on every node (repeatable)").argParser(cidrs))
    .addOption(flag("--cluster-scoped <cidr>", "a range that is unique in the cluster (repeatable)").argParser(cidrs));
  return addLogFlags(command).addHelpText("after", HELP).action(serve);
}

async function serve(flags: ServeFlags): Promise<void> {
  // Left alone, V8 lets the heap grow to four times what is alive before it collects.
  setFlagsFromString("--heap-growing-percent=30");
  // All that is parsed at start-up is kept. V8 would learn from that to put every later answer in the old generation.
  setFlagsFromString("--no-allocation-site-pretenuring");
  const log = createLogger(flags);
  const server = serverOptions(flags);
  const app = createServer(server, log);
  const metrics = new Metrics();
  const nomad = new Upstream("nomad", nomadOptions(flags.nomadTokenFile), metrics);
  const consulSettings = consulOptions();
  const consul = consulSettings && new Upstream("consul", consulSettings, metrics);
  const agents = agentOptions(flags, server.token);
  const target = redisTarget(flags);
  const redis = target && { target, stored: new StoredFeed(new RedisConnection(target), flags.redisPrefix) };

  const retention = { ms: flags.retention, events: flags.retentionEvents };
  const feed = new Feed(retention, redis?.stored ?? null);
  const replica = new Replica({
    feed,
    redis,
    retention,
    region: variable("NOMAD_REGION"),
    nomad,
    consul: consul && new Catalog(consul, consulSettings.tenancy),
    agents,
    scopes: scopes(flags),
    meter: metrics,
    log,
  });

  try {
    await scoped(shutdownSignal(), async (stop) => {
      const parking = new Parking(stop.signal);
      metrics.observe(feed, parking, replica);
      await addApi(app, { feed, parking, answers: new Answers(() => metrics.serialised()), metrics, replica, version });
      // A replica that cannot listen must not take the lease, so it starts only once the port is ours.
      const listening = new Promise<void>((resolve) => {
        app.addHook("onListen", async () => resolve());
        stop.signal.addEventListener("abort", () => resolve());
      });
      await together(stop.signal, [
        () => listen(app, server, log, stop.signal).finally(() => stop.abort()),
        () => listening.then(() => replica.run(stop.signal)).finally(() => stop.abort()),
      ]);
    });
    log.info("stopped");
  } finally {
    redis?.stored.connection.close();
    await Promise.all([nomad.close(), consul?.close()]);
  }
}

function retentionMs(text: string): number {
  const ms = durationMs(text);
  if (ms < 1_000) throw new InvalidArgumentError("Give at least 1s: readers catch up from what is retained.");
  return ms;
}

function cidrs(text: string, earlier: Cidr[] = []): Cidr[] {
  const ranges = text.split(/[\s,]+/).map(parseCidr);
  if (!ranges.every((range) => range !== null)) throw new InvalidArgumentError("Give a CIDR such as 10.88.0.0/16.");
  return [...earlier, ...ranges];
}

function scopes({ nodeScoped = [], clusterScoped = [] }: ServeFlags): Rules["scopes"] {
  return [
    ...nodeScoped.map((cidr) => ({ cidr, scope: "node" as const })),
    ...clusterScoped.map((cidr) => ({ cidr, scope: "cluster" as const })),
  ].sort((a, b) => b.cidr[1] - a.cidr[1]);
}
