import { Upstream } from "../../http/upstream.ts";
import { pause } from "../../loop/pause.ts";
import { NamespaceGone, transact } from "../../nftables/nft.ts";
import { removal } from "../../nftables/table.ts";
import { KERNEL_PROBE } from "../../protocol/agent-report.ts";
import { describeError } from "../../util/errors.ts";
import { Observer, type ObserverOptions } from "../observer.ts";
import type { EnforcerOptions } from "./enforcer.ts";
import { forgetReleases, HOLD_TABLE } from "./kernel/hold.ts";
import { observeOnce } from "./observe-once.ts";
import { sendReport } from "./reporter.ts";
import { Rules } from "./rules/rules.ts";
import { saveRules } from "./rules/saved-rules.ts";
import { NOTHING_UNCONFIRMED } from "./rules/unconfirmed.ts";
import { GUARD_TABLE } from "./tables/guards.ts";
import { WORKLOAD_TABLE } from "./tables/workload.ts";

/** Other nodes must have stopped admitting this one before its guards go. */
const SPREAD_MS = 2_000;

/** With these saved, the gate lets everything pass. With none it would let nothing start. */
const NO_RULES = { rules: new Rules(0, new Map()), unconfirmed: NOTHING_UNCONFIRMED };

/** Removes every rule of ours from the node. Gives what went wrong, a line for each. */
export async function switchOff(
  probes: ObserverOptions,
  options: EnforcerOptions,
  signal: AbortSignal,
): Promise<string[]> {
  const { nodeId } = (await observeOnce(new Observer(probes), signal)).report;
  if (nodeId && (await tellService(nodeId, options, signal))) await pause(SPREAD_MS, signal);
  saveRules(options.directories.own, NO_RULES);

  // Only now, since until the rules were saved the gate still closed newcomers.
  const { report, namespaces } = await observeOnce(new Observer(probes), signal);
  const problems = report.probes.flatMap(({ name, state, message }) =>
    state === "failing" || (state === "off" && name === KERNEL_PROBE)
      ? `some namespaces may be missed: ${message}`
      : [],
  );
  for (const namespace of [...namespaces, undefined]) {
    await transact(
      namespace ? removal(WORKLOAD_TABLE) : [...removal(GUARD_TABLE), ...removal(HOLD_TABLE, "bridge")],
      namespace,
    ).catch((error: unknown) => {
      if (!(error instanceof NamespaceGone)) problems.push(`${namespace?.path ?? "the node"}: ${describeError(error)}`);
    });
  }
  await forgetReleases();
  if (problems.length === 0) options.log.info(`no rule is left on the node or in its ${namespaces.length} namespaces`);
  return problems;
}

/** Switching off must also work while the service is away, which is when it is most likely to be wanted. */
async function tellService(nodeId: string, { service, log }: EnforcerOptions, signal: AbortSignal): Promise<boolean> {
  const report = {
    enforcing: false,
    index: null,
    settled: null,
    awaited: [],
    staleMs: null,
    gate: false,
    addresses: [],
    unenforced: [],
    error: null,
  };
  for (const endpoint of service.endpoints) {
    const upstream = new Upstream("allocwatch", { ...service, endpoints: [endpoint] });
    try {
      await sendReport(upstream, nodeId, report, signal);
      return true;
    } catch (error) {
      log.warn(
        { reason: describeError(error) },
        "cannot tell the service: until it notices, other nodes admit this one",
      );
    } finally {
      await upstream.close();
    }
  }
  return false;
}
