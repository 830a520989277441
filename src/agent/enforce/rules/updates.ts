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

/** The rules after one update from the service. Throws, and so applies none of it, if any of it is wrong. */
export function updated(before: Rules | null, changes: SetChange[], index: number): Rules {
  if (before !== null && changes.length === 0) return new Rules(index, before.sets);
  const sets = new Map(before?.sets);
  const changed = new Map<string, { version: string; texts: readonly string[]; edits: Map<string, number> }>();
  for (const { set: key, version, whole, add = [], remove = [] } of changes) {
    if (version === null) {
      sets.delete(key);
      continue;
    }
    const earlier = whole
      ? { texts: [], edits: undefined }
      : (changed.get(key) ?? { ...sets.get(key), edits: undefined });
    const { texts, edits = new Map<string, number>() } = earlier;
    if (texts === undefined) throw new Error(`the rules change the set ${key}, which we do not have`);
    for (const text of add) checkText(key, text);
    for (const text of add) edits.set(text, (edits.get(text) ?? 0) + 1);
    for (const text of remove) edits.set(text, (edits.get(text) ?? 0) - 1);
    changed.set(key, { version, texts, edits });
  }
  for (const [key, { version, texts, edits }] of changed) sets.set(key, { version, texts: edited(key, texts, edits) });
  const rules = new Rules(index, sets);
  const classIds = rules.allocations.flatMap(({ ingress, egress }) => [ingress, egress]);
  for (const id of [...classIds, ...rules.knownClasses]) rules.chain(id);
  return rules;
}

function edited(key: string, texts: readonly string[], edits: Map<string, number>): string[] {
  const kept = texts.filter((text) => {
    const count = edits.get(text) ?? 0;
    if (count < 0) edits.set(text, count + 1);
    return count >= 0;
  });
  for (const [text, count] of edits) {
    if (count < 0) throw new Error(`the rules take out of the set ${key} what is not in it`);
    for (let n = 0; n < count; n++) kept.push(text);
  }
  return kept;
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
