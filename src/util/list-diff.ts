export interface ListDiff {
  removed: string[];
  added: string[];
}

/**
 * The texts that only one of two lists has, each once. Order and repeats do not change the result. But it is quickest
 * when one list is the other with a few edits: what they share is then passed over, and never put into a set.
 */
export function diffLists(before: readonly string[], after: readonly string[]): ListDiff {
  let [beforeEnd, afterEnd] = [before.length, after.length];
  while (beforeEnd > 0 && before[beforeEnd - 1] === after[afterEnd - 1]) {
    beforeEnd--;
    afterEnd--;
  }
  const removed = new Set<string>();
  let matched = 0;
  for (const text of before.slice(0, beforeEnd)) {
    if (matched < afterEnd && text === after[matched]) matched++;
    else removed.add(text);
  }
  const added = new Set(after.slice(matched, afterEnd));
  return { removed: without(removed, after), added: without(added, before) };
}

function without(texts: Set<string>, others: readonly string[]): string[] {
  if (texts.size > 0) for (const text of others) texts.delete(text);
  return [...texts];
}
