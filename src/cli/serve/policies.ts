import { type Command, InvalidArgumentError } from "commander";
import type { PolicyOptions } from "../../controller/policy-intake.ts";
import { REPORT_EVERY_MS } from "../../protocol/enforcement-report.ts";
import { durationMs, flag } from "../flags.ts";

// Whether `serve` follows network policies.

export interface ServePolicyFlags {
  policies?: true;
  enforcerTimeout: number;
}

const MIN_TIMEOUT_MS = 3 * REPORT_EVERY_MS;

export function addPolicyFlags(command: Command): Command {
  return command
    .addOption(flag("--policies", "follow the network policies in Nomad's Variables, and give each node its rules"))
    .addOption(
      flag("--enforcer-timeout <duration>", "how long an agent may be silent before its allocations lose their rights")
        .argParser(timeoutMs)
        .default(60_000, "1m"),
    );
}

export function policyOptions(
  { policies, enforcerTimeout }: ServePolicyFlags,
  reports: PolicyOptions["reports"],
): PolicyOptions | undefined {
  return policies && { reports, enforcerTimeoutMs: enforcerTimeout };
}

function timeoutMs(text: string): number {
  const ms = durationMs(text);
  if (ms >= MIN_TIMEOUT_MS) return ms;
  throw new InvalidArgumentError(
    `Give at least ${MIN_TIMEOUT_MS / 1000}s: agents report every ${REPORT_EVERY_MS / 1000}s.`,
  );
}
