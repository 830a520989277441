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
  const head = before.slice(0, beforeEnd);
  const { stays, appended } = asEdit(head, after.slice(0, afterEnd));
  const dropped = head.filter((_, at) => !stays[at]);
  return { removed: without(dropped, after), added: without(appended, before) };
}

/** How to make one list of another: keep some of its texts, in their order, and then append others. */
export function asEdit(before: readonly string[], after: readonly string[]): { stays: boolean[]; appended: string[] } {
  let kept = 0;
  const stays = before.map((text) => {
    const isNext = text === after[kept];
    if (isNext) kept++;
    return isNext;
  });
  return { stays, appended: after.slice(kept) };
}

function without(texts: string[], others: readonly string[]): string[] {
  const rest = new Set(texts);
  if (rest.size > 0) for (const text of others) rest.delete(text);
  return [...rest];
}
