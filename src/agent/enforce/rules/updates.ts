import type { z } from "zod";
import { chainSchema } from "../../../protocol/chain.ts";
import {
  areEndpoints,
  governedSchema,
  knownNodeSchema,
  listedAllocationSchema,
  releaseRowSchema,
  roleSchema,
} from "../../../protocol/set-schemas.ts";
import { isAddress, isNodeTag, SET_KEYS } from "../../../protocol/sets.ts";
import type { SetChange } from "../../../protocol/stream.ts";
import { Rules } from "./rules.ts";
import { withChanges } from "./set-changes.ts";

/** The rules after one update from the service. Throws, and so applies none of it, if any of it is wrong. */
export function updated(before: Rules | null, changes: SetChange[], index: number): Rules {
  if (before !== null && changes.length === 0) return new Rules(index, before.sets);
  for (const { set, add = [] } of changes) for (const text of add) checkText(set, text);
  const rules = new Rules(index, withChanges(before?.sets, changes));
  const classIds = rules.allocations.flatMap(({ ingress, egress }) => [ingress, egress]);
  for (const id of [...classIds, ...rules.knownClasses]) rules.chain(id);
  return rules;
}

/** Addresses and numbers go into a ruleset as they are. */
export function checkText(key: string, text: string): void {
  const [kind] = key.split(":", 1);
  const schema = JSON_SCHEMAS.get(kind ?? "");
  if (schema !== undefined) schema.parse(JSON.parse(text));
  else if (!(kind === "policy" || (kind === "sources" ? isNodeTag(text) || isAddress(text) : areEndpoints(text)))) {
    throw new Error(`the set ${key} has ${JSON.stringify(text.slice(0, 100))}, which cannot be read`);
  }
}

const JSON_SCHEMAS = new Map<string, z.ZodType>([
  [SET_KEYS.allocations, listedAllocationSchema],
  [SET_KEYS.roles, roleSchema],
  [SET_KEYS.governed, governedSchema],
  [SET_KEYS.nodes, knownNodeSchema],
  [SET_KEYS.releases, releaseRowSchema],
  ["chain", chainSchema],
]);
