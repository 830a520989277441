import { type Command, InvalidArgumentError } from "commander";
import type { Controller } from "../../controller/controller.ts";
import type { PolicyOptions } from "../../controller/policy-intake.ts";
import type { Feed } from "../../feed/feed.ts";
import { DEFAULT_OPERATOR_NAMESPACE, isNamespaceName } from "../../policy/policy.ts";
import { REPORT_EVERY_MS } from "../../protocol/enforcement-report.ts";
import { durationMs, flag } from "../flags.ts";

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

export function policyOptions(flags: ServePolicyFlags, { agents, reports }: Controller, feed: Feed): PolicyOptions {
  const { enforcerTimeout: timeoutMs, operatorNamespace } = flags;
  return { agents, reports, timeoutMs, operatorNamespace, canHear: () => feed.freshness.problem === null };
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
