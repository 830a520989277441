import type { SetChange } from "../../../protocol/stream.ts";
import { asEdit } from "../../../util/list-diff.ts";
import type { HeldSet, Rules } from "./rules.ts";

type Sets = Rules["sets"];

/** The sets after these changes. The texts that stay keep their order, and new ones come last. Throws if one does not fit. */
export function withChanges(before: Sets | undefined, changes: SetChange[]): Sets {
  const sets = new Map(before);
  const changed = new Map<string, { version: string; texts: readonly string[]; edits: Map<string, number> }>();
  for (const { set: key, version, whole, add = [], remove = [] } of changes) {
    if (version === null) {
      sets.delete(key);
      changed.delete(key);
      continue;
    }
    const earlier = whole
      ? { texts: [], edits: undefined }
      : (changed.get(key) ?? { ...sets.get(key), edits: undefined });
    const { texts, edits = new Map<string, number>() } = earlier;
    if (texts === undefined) throw new Error(`the rules change the set ${key}, which we do not have`);
    for (const text of add) edits.set(text, (edits.get(text) ?? 0) + 1);
    for (const text of remove) edits.set(text, (edits.get(text) ?? 0) - 1);
    changed.set(key, { version, texts, edits });
  }
  for (const [key, { version, texts, edits }] of changed) sets.set(key, { version, texts: edited(key, texts, edits) });
  return sets;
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

/** The changes that lead from some sets to others. They are few if `withChanges` has made the one of the other. */
export function changesBetween(before: Sets, after: Sets): SetChange[] {
  const gone = [...before.keys()].filter((set) => !after.has(set));
  const changed = [...after].filter(([set, held]) => held !== before.get(set));
  return [
    ...gone.map((set) => ({ set, version: null })),
    ...changed.map(([set, held]) => changeTo(set, before.get(set), held)),
  ];
}

function changeTo(set: string, before: HeldSet | undefined, { version, texts }: HeldSet): SetChange {
  if (before === undefined) return { set, version, whole: true, add: [...texts] };
  const { stays, appended } = asEdit(before.texts, texts);
  return { set, version, remove: before.texts.filter((_, at) => !stays[at]), add: appended };
}
