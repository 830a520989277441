import { RedisConnection } from "../../feed/redis/connection.ts";
import { StoredFeed } from "../../feed/redis/stored.ts";
import type { RedisTarget } from "../../feed/redis/url.ts";
import { Upstream } from "../../http/upstream.ts";
import type { Finding } from "../../model/finding.ts";
import type { Node } from "../../model/record.ts";
import { Catalog } from "../../sources/consul/catalog.ts";
import { readConsulNode } from "../../sources/nomad/consul-node.ts";
import type { consulOptions } from "../upstreams.ts";
import { attempt, finding } from "./finding.ts";
import type { ReachedNomad } from "./nomad.ts";

/** Enough to find one that runs Consul, without reading every node of a large cluster. */
const SAMPLE_NODES = 10;

export async function checkConsul(
  options: ReturnType<typeof consulOptions>,
  cluster: ReachedNomad | null,
  signal: AbortSignal,
): Promise<Finding> {
  const sample = cluster?.nodes.slice(0, SAMPLE_NODES) ?? [];
  const read = async ({ id }: Node): ReturnType<typeof readConsulNode> =>
    cluster && readConsulNode(cluster.api, id, signal).catch(() => null);
  const node = (await Promise.all(sample.map(read))).find((found) => found !== null);
  if (options === undefined) {
    return node === undefined
      ? finding("consul", "skip", "CONSUL_HTTP_ADDR is not set")
      : finding("consul", "warn", "Nomad's nodes use Consul, but its services are not read", "set CONSUL_HTTP_ADDR");
  }
  const upstream = new Upstream("consul", options);
  const fix = "check CONSUL_HTTP_ADDR, and that CONSUL_HTTP_TOKEN has the policy in deploy/policies/consul.hcl";
  return attempt("consul", fix, async () => {
    const catalog = new Catalog(upstream, options.tenancy);
    await catalog.changed(node?.datacenter, undefined, signal);
    // Without a token, ACLs show only in that a node is missing.
    if (node !== undefined) await catalog.registrationsOn(node, signal);
    return upstream.address;
  }).finally(() => upstream.close());
}

export async function checkRedis(
  target: RedisTarget | undefined,
  prefix: string,
  region: string | undefined,
  signal: AbortSignal,
): Promise<Finding> {
  if (target === undefined) return finding("redis", "skip", "REDIS_URL is not set, so the feed lives in memory");
  const connection = new RedisConnection(target);
  return attempt("redis", "check REDIS_URL and --redis-prefix", async () => {
    await connection.settled(signal);
    const meta = await new StoredFeed(connection, prefix).meta();
    const start = `run \`allocwatch serve --redis-prefix ${prefix}\` with this REDIS_URL`;
    if (meta === null) return finding("redis", "warn", `there is no feed under the prefix ${prefix}`, start);
    if (region !== undefined && meta.region !== region) throw new Error(`${prefix} holds the region ${meta.region}`);
    if (!meta.hasWriter) return finding("redis", "fail", "no replica is writing", start);
    return `${meta.count} allocations under the prefix ${prefix}, and a writer`;
  }).finally(() => connection.close());
}
