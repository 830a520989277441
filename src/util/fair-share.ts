/** At most `most` of the items, so that no owner can crowd the others out. Each owner's first items are kept. */
export function fairShare<T>(items: readonly T[], most: number, ownerOf: (item: T) => string): T[] {
  const counts = new Map<string, number>();
  const ranked = items.map((item) => {
    const owner = ownerOf(item);
    const rank = counts.get(owner) ?? 0;
    counts.set(owner, rank + 1);
    return { item, rank };
  });
  return ranked
    .sort((a, b) => a.rank - b.rank)
    .slice(0, most)
    .map(({ item }) => item);
}
