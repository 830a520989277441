import { Service, ServiceError, type ServiceOptions } from "../../client/service.ts";
import { Upstream } from "../../http/upstream.ts";
import type { Finding } from "../../model/finding.ts";
import type { SourceSettings } from "../source-flags.ts";
import { checkAgents } from "./agents.ts";
import { finding } from "./finding.ts";
import { checkNomad } from "./nomad.ts";
import { checkConsul, checkRedis } from "./others.ts";

/** A thousand agents that are all down take minutes to show it. */
const ANSWER_WITHIN_MS = 300_000;

/** Checks Nomad, Consul, Redis and the agents, from this process and with these settings. */
export async function checkSources(settings: SourceSettings, signal: AbortSignal): Promise<Finding[]> {
  const nomad = new Upstream("nomad", settings.nomad);
  try {
    const { findings, cluster } = await checkNomad(nomad, signal);
    const rest = await Promise.all([
      checkConsul(settings.consul, cluster, signal),
      checkRedis(settings.redis, settings.redisPrefix, cluster?.api.region, signal),
      checkAgents(settings.agents, cluster, signal),
    ]);
    return [...findings, ...rest.flat()];
  } finally {
    await nomad.close();
  }
}

/** Has a service run `checkSources`, with its own settings and from where it is. Null if no service answers. */
export async function askForSources(options: ServiceOptions, signal: AbortSignal): Promise<Finding[] | null> {
  const service = new Service(options);
  try {
    await service.text({ route: "/healthz", signal });
    const call = { route: "/v1/doctor", timeoutMs: ANSWER_WITHIN_MS, signal };
    return (await service.json<{ findings: Finding[] }>(call)).findings;
  } catch (error) {
    if (!(error instanceof ServiceError)) throw error;
    return error.code === undefined
      ? null
      : [finding("sources", "skip", `the service does not tell: ${error.message}`)];
  } finally {
    await service.close();
  }
}
