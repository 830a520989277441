/** The name that `typed` most likely misspells, or null if none is near. Case does not count. */
export function nearestName(typed: string, names: Iterable<string>): string | null {
  let nearest: string | null = null;
  let fewest = Math.min(2, Math.ceil(typed.length / 3)) + 1;
  for (const name of names) {
    if (Math.abs(name.length - typed.length) >= fewest) continue;
    const edits = editsBetween(typed.toLowerCase(), name.toLowerCase());
    if (edits < fewest) [nearest, fewest] = [name, edits];
  }
  return nearest;
}

/** How many characters must be added, dropped, changed or swapped with a neighbour to turn one text into the other. */
function editsBetween(a: string, b: string): number {
  let earlier: number[] = [];
  let previous = Array.from({ length: b.length + 1 }, (_, j) => j);
  for (let i = 1; i <= a.length; i++) {
    const row = [i];
    for (let j = 1; j <= b.length; j++) {
      const swapped = a[i - 1] === b[j - 2] && a[i - 2] === b[j - 1];
      row[j] = Math.min(
        (previous[j] ?? 0) + 1,
        (row[j - 1] ?? 0) + 1,
        (previous[j - 1] ?? 0) + Number(a[i - 1] !== b[j - 1]),
        swapped ? (earlier[j - 2] ?? 0) + 1 : Number.POSITIVE_INFINITY,
      );
    }
    [earlier, previous] = [previous, row];
  }
  return previous[b.length] ?? 0;
}
