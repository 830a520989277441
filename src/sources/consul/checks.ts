import { z } from "zod";
import type { Registration } from "../../evidence/evidence.ts";
import { checkName, MAX_NAMED_CHECKS } from "../../model/checks.ts";

/** A check's output is left out: it changes all the time, and can hold secrets. */
const checkSchema = z.object({
  Node: z.string(),
  CheckID: z.string(),
  Name: z.string().catch(""),
  /** Empty for a check of the whole node, such as its agent's being alive, or its maintenance. */
  ServiceID: z.string().nullish(),
  Status: z.string(),
});

export type Check = z.infer<typeof checkSchema>;

/** A malformed check is left out. Its service then has fewer checks than its job declares, and so is not ready. */
export function parseChecks(json: unknown): Check[] {
  return z
    .array(z.unknown())
    .parse(json)
    .flatMap((row) => checkSchema.safeParse(row).data ?? []);
}

/** Like Consul's own DNS, we let `warning` pass. Maintenance is a check that is always critical. */
function isCritical({ Status }: Check): boolean {
  return Status === "critical";
}

/** What a node's checks say about one of its services. A check that has yet to run is critical, unless told otherwise. */
export function checksOf(serviceId: string, onNode: Check[]): NonNullable<Registration["checks"]> {
  const own = onNode.filter(({ ServiceID }) => ServiceID === serviceId);
  const ofNode = onNode.filter(({ ServiceID }) => !ServiceID);
  const critical = [...own, ...ofNode].filter(isCritical);
  const failingNames = critical.slice(0, MAX_NAMED_CHECKS).flatMap(({ Name }) => checkName(Name) || []);
  return { count: own.length, failing: critical.length > 0, ...(failingNames.length > 0 && { failingNames }) };
}

/** Which checks are critical on each node, in a form that tells at a glance whether two answers agree about a node. */
export class CriticalChecks {
  readonly #byNode = new Map<string, string[]>();

  constructor(checks: Check[]) {
    for (const { Node, CheckID } of checks.filter(isCritical)) {
      const ids = this.#byNode.get(Node.toLowerCase());
      if (ids === undefined) this.#byNode.set(Node.toLowerCase(), [CheckID]);
      else ids.push(CheckID);
    }
  }

  /** Consul ignores the case of a node's name. */
  on(nodeName: string): string {
    return JSON.stringify(this.#byNode.get(nodeName.toLowerCase())?.sort() ?? []);
  }
}
