import { type Command, InvalidArgumentError } from "commander";
import type { Controller } from "../../controller/controller.ts";
import type { Footing } from "../../controller/lifelines.ts";
import type { PolicyOptions } from "../../controller/policy-intake.ts";
import type { Feed } from "../../feed/feed.ts";
import type { RedisTarget } from "../../feed/redis/url.ts";
import type { Endpoint } from "../../http/endpoint.ts";
import { DEFAULT_OPERATOR_NAMESPACE, isNamespaceName } from "../../policy/policy.ts";
import { REPORT_EVERY_MS } from "../../protocol/enforcement-report.ts";
import { agentEndpoint } from "../../sources/agents/source.ts";
import { durationMs, flag, variable } from "../flags.ts";

// Whether `serve` follows network policies.

export interface ServePolicyFlags {
  policies?: true;
  enforcerTimeout: number;
  operatorNamespace: string;
}

/** Two reports may be lost. */
const MIN_TIMEOUT_MS = 3 * REPORT_EVERY_MS;

export function addPolicyFlags(command: Command): Command {
  return command
    .addOption(flag("--policies", "follow the network policies in Nomad's Variables, and give each node its rules"))
    .addOption(
      flag("--enforcer-timeout <duration>", "how long an agent may go without a report before it counts as silent")
        .argParser(timeoutMs)
        .default(MIN_TIMEOUT_MS, "30s"),
    )
    .addOption(
      flag("--operator-namespace <name>", "the one namespace whose policies may govern the whole cluster")
        .argParser(namespaceName)
        .default(DEFAULT_OPERATOR_NAMESPACE),
    );
}

export function policyOptions(flags: ServePolicyFlags, controller: Controller, feed: Feed): PolicyOptions {
  const { enforcerTimeout: timeoutMs, operatorNamespace } = flags;
  const canHear = (): boolean => feed.freshness.problem === null;
  return { controller, reports: controller.reports, timeoutMs, operatorNamespace, canHear };
}

/** What this replica depends on, so that `policy apply` can refuse to cut it. */
export function footingOf(
  port: number,
  nomad: Endpoint[],
  redis: RedisTarget | undefined,
  agentUrl: string | undefined,
): Footing {
  const dialled = ({ origin }: Endpoint): { host: string; port: number } => {
    const { hostname, port, protocol } = new URL(origin);
    return { host: hostname, port: Number(port) || (protocol === "https:" ? 443 : 80) };
  };
  const anyNode = { id: "id", name: "name", address: "127.0.0.1", datacenter: "" };
  return {
    allocationId: variable("NOMAD_ALLOC_ID"),
    port,
    upstreams: [
      ...nomad.flatMap((each) => (each.socketPath ? [] : { name: "Nomad" as const, ...dialled(each) })),
      ...(redis === undefined || redis.socketPath ? [] : redis.hosts).map((each) => ({
        name: "Redis" as const,
        ...each,
      })),
    ],
    agentPort: agentUrl === undefined ? null : dialled(agentEndpoint(agentUrl, anyNode)).port,
  };
}

function namespaceName(text: string): string {
  if (!isNamespaceName(text)) throw new InvalidArgumentError("Give the name of one namespace.");
  return text;
}

function timeoutMs(text: string): number {
  const ms = durationMs(text);
  if (ms >= MIN_TIMEOUT_MS) return ms;
  throw new InvalidArgumentError(
    `Give at least ${MIN_TIMEOUT_MS / 1000}s: agents report every ${REPORT_EVERY_MS / 1000}s.`,
  );
}
