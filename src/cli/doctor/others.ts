import { Service, type ServiceOptions } from "../../client/service.ts";
import { RedisConnection } from "../../feed/redis/connection.ts";
import { StoredFeed } from "../../feed/redis/stored.ts";
import type { RedisTarget } from "../../feed/redis/url.ts";
import { readJson } from "../../http/json.ts";
import { Upstream } from "../../http/upstream.ts";
import { agentReportSchema, CLIENT_STATE_PROBE, KERNEL_PROBE } from "../../model/agent-report.ts";
import type { Node } from "../../model/record.ts";
import type { Status } from "../../model/status.ts";
import { type AgentOptions, agentEndpoint } from "../../sources/agents/source.ts";
import { Catalog } from "../../sources/consul/catalog.ts";
import { readConsulNode } from "../../sources/nomad/consul-node.ts";
import type { consulOptions } from "../upstreams.ts";
import { attempt, type Finding, finding } from "./finding.ts";
import type { Cluster } from "./nomad.ts";

/** Enough to find one that runs Consul, without reading every node of a large cluster. */
const SAMPLE_NODES = 10;

export async function checkConsul(
  options: ReturnType<typeof consulOptions>,
  cluster: Cluster | null,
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
    const start = "start allocwatch serve with this REDIS_URL and --redis-prefix";
    if (meta === null) return finding("redis", "warn", `there is no feed under the prefix ${prefix}`, start);
    if (region !== undefined && meta.region !== region) throw new Error(`${prefix} holds the region ${meta.region}`);
    if (!meta.hasWriter) return finding("redis", "fail", "no replica is writing", start);
    return `${meta.count} allocations under the prefix ${prefix}, and a writer`;
  }).finally(() => connection.close());
}

/** One finding for each agent that is unwell, or one for them all. */
export async function checkAgents(
  options: AgentOptions | undefined,
  cluster: Cluster | null,
  signal: AbortSignal,
): Promise<Finding[]> {
  if (options === undefined) return [finding("agents", "skip", "--agent-url is not set")];
  if (!cluster?.nodes.length) return [finding("agents", "skip", "needs Nomad's nodes")];
  const { api, nodes } = cluster;
  const findings = await api.reads.addAll(nodes.map((node) => () => checkAgent(options, node, signal)));
  const unwell = findings.filter(({ result }) => result !== "ok");
  return unwell.length > 0 ? unwell : [finding("agents", "ok", `${nodes.length} of ${nodes.length} answer`)];
}

async function checkAgent(options: AgentOptions, node: Node, signal: AbortSignal): Promise<Finding> {
  const fix = "run allocwatch agent there, and check its --listen and token against --agent-url and --agent-token-file";
  const outcome = await attempt("agents", fix, async () => {
    const upstream = new Upstream("agent", { ...options, endpoints: [agentEndpoint(options.urlTemplate, node)] });
    const call = { route: "/v1/client/allocations/net", timeoutMs: 5_000, signal };
    const { probes } = agentReportSchema.parse(
      await upstream.get(call, (body) => readJson(body)).finally(() => upstream.close()),
    );
    const probe =
      probes.find(({ state }) => state === "failing") ??
      probes.find(({ name, state }) => state === "off" && [CLIENT_STATE_PROBE, KERNEL_PROBE].includes(name));
    if (probe === undefined) return "answers";
    const detail = `the ${probe.name} probe is ${probe.state}: ${probe.message}`;
    const advice = "check the agent's --nomad-data-dir, sockets and privileges (docs/agent.md)";
    return finding("agents", probe.state === "off" ? "warn" : "fail", detail, advice);
  });
  return { ...outcome, detail: `${node.name}: ${outcome.detail}` };
}

/** `expected` is false when nobody has said where the service is: it may be still to start. */
export async function checkService(
  options: ServiceOptions,
  expected: boolean,
  signal: AbortSignal,
): Promise<Finding[]> {
  const service = new Service(options);
  const more: Finding[] = [];
  const outcome = await attempt(
    "service",
    "start allocwatch serve, or check ALLOCWATCH_ADDR and ALLOCWATCH_TOKEN",
    async () => {
      const { version, role, problem, sources } = await service.json<Status>({ route: "/v1/status", signal });
      const fix = "run allocwatch doctor where the service runs, with its environment";
      if (problem !== null) more.push(finding("service", "fail", problem, fix));
      for (const { name, state, message } of sources) {
        if (state === "failing") more.push(finding("service", "fail", `${name}: ${message}`, fix));
      }
      const { allocations, stale } = await service.snapshot({}, signal);
      const doubtful = {
        "have a driver whose address no source sees": allocations.filter((its) => its.addressStatus === "unobserved"),
        "claim an address that another claims": allocations.filter((its) => its.addresses.some((one) => one.conflict)),
      };
      for (const [trouble, [first, ...rest]] of Object.entries(doubtful)) {
        if (first === undefined) continue;
        const detail = `${rest.length + 1} of ${allocations.length} allocations ${trouble}`;
        more.push(finding("addresses", "warn", detail, `see allocwatch status ${first.id.slice(0, 8)}`));
      }
      const detail = `version ${version}, ${role}, ${allocations.length} allocations`;
      return stale ? finding("service", "warn", `${detail}, stale`) : detail;
    },
  ).finally(() => service.close());
  return [outcome.result === "fail" && !expected ? { ...outcome, result: "warn" } : outcome, ...more];
}
