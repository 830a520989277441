import { existsSync, readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import type { AgentReport } from "../../../protocol/agent-report.ts";
import type { EnforcementReport } from "../../../protocol/enforcement-report.ts";
import type { WorkloadNamespace } from "../../namespaces.ts";
import { SLICE } from "../host/cgroups.ts";
import type { HostGroup } from "../host/host-network.ts";
import { holdablePorts } from "../kernel/hold.ts";

/** What the gate's scripts leave for the agent: a path once Nomad has run one, and a file for each group or container. */
export function gateFiles(ownDirectory: string): { marker: string; passed: string } {
  return { marker: join(ownDirectory, "gate"), passed: join(ownDirectory, "gate-passed") };
}

/** When Nomad was found to use the gate. Null if it never has, or the gate has been removed. */
export function gateInUseSince(ownDirectory: string): number | null {
  const { marker } = gateFiles(ownDirectory);
  try {
    return existsSync(readFileSync(marker, "utf8").trim()) ? statSync(marker).mtimeMs : null;
  } catch {
    return null;
  }
}

/** A group's namespace, or a container. */
interface Entrant {
  /** The name of its file in `passed`. */
  key: string;
  allocationId: string;
  kind: "network" | "container";
  /** A group has its address before the gate runs, so only a task shows that it has gone by. */
  hasStarted: boolean;
  /** Whether the node holds it back by itself, given the indexes of the links that it can hold. */
  isHeld(ports: number[]): boolean;
}

/** When we found that it had not passed, or 0 if it was there before we looked; and whether it then started open. */
type Passage = "passed" | { atMs: number; open: boolean };

/** Tells whether tasks really pass the gate, which a wrong `cni_path`, a network's own list or a runtime can bypass. */
export class GateCheck {
  readonly #directory: string;
  #verdicts: Map<string, Passage> | null = null;

  constructor(ownDirectory: string) {
    this.#directory = ownDirectory;
  }

  check(
    namespaces: WorkloadNamespace[],
    onHost: HostGroup[],
    observed: AgentReport,
  ): Pick<EnforcementReport, "gate" | "ungated"> {
    const before = this.#verdicts;
    const { passed } = gateFiles(this.#directory);
    const since = gateInUseSince(this.#directory);
    let ports: number[] | undefined;
    const judge = ({ key, hasStarted, isHeld }: Entrant): Passage | undefined => {
      if (existsSync(join(passed, key))) return "passed";
      if (!hasStarted) return undefined;
      ports ??= holdablePorts().map(({ index }) => index);
      return { atMs: before === null ? 0 : Date.now(), open: !isHeld(ports) };
    };

    this.#verdicts = new Map();
    let gate = since !== null;
    const ungated: EnforcementReport["ungated"] = [];
    for (const entrant of entrantsOf(namespaces, onHost, observed)) {
      const { key, allocationId, kind } = entrant;
      const verdict = before?.get(key) ?? judge(entrant);
      if (verdict !== undefined) this.#verdicts.set(key, verdict);
      if (verdict === undefined || verdict === "passed") continue;
      if (kind === "network" && verdict.atMs >= (since ?? 0)) gate = false;
      if (verdict.open) ungated.push({ id: allocationId, kind });
    }
    return { gate, ungated };
  }
}

function entrantsOf(namespaces: WorkloadNamespace[], onHost: HostGroup[], observed: AgentReport): Entrant[] {
  const running = new Set(observed.allocations.flatMap(({ id, tasks }) => (tasks.length > 0 ? id : [])));
  const inNamespaces = namespaces.map(
    ({ allocationId, container, interfaces, hostLinks = [] }): Entrant => ({
      key: container ?? allocationId,
      allocationId,
      kind: container === undefined ? "network" : "container",
      hasStarted: interfaces.length > 0 && running.has(allocationId),
      isHeld: (ports) => hostLinks.filter((index) => ports.includes(index)).length >= interfaces.length,
    }),
  );
  const hostContainers = onHost
    .flatMap(({ cgroups }) => cgroups)
    .flatMap(({ allocationId, containerId, path }): Entrant[] =>
      // The node's table makes every unknown task under Nomad's own cgroup wait. Docker puts its containers elsewhere.
      containerId === null
        ? []
        : [
            {
              key: containerId,
              allocationId,
              kind: "container",
              hasStarted: true,
              isHeld: () => path.startsWith(`${SLICE}/`),
            },
          ],
    );
  return [...inNamespaces, ...hostContainers];
}
