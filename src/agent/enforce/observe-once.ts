import { together } from "../../loop/together.ts";
import { Wakeup } from "../../loop/wakeup.ts";
import type { AgentReport } from "../../protocol/agent-report.ts";
import type { WorkloadNamespace } from "../namespaces.ts";
import type { Observer } from "../observer.ts";

/** Runs the probes until each has had its first try. For a command that looks at the node and ends. */
export async function observeOnce(
  observer: Observer,
  signal: AbortSignal,
): Promise<{ report: AgentReport; namespaces: WorkloadNamespace[] }> {
  const observed = new Wakeup();
  observer.namespaces.subscribe(() => observed.notify());
  await together(signal, [(scope) => observed.wait(scope), (scope) => observer.run(scope)]);
  const [report, namespaces] = [observer.report.value, observer.namespaces.value];
  if (report === null || namespaces === null) throw new Error("interrupted");
  return { report, namespaces };
}
