/** Past this many pairs of lines, the texts are shown one after the other. */
const MAX_PAIRS = 4_000_000;

/** All lines of both texts, each after `-` if only the first has it, `+` if only the second, or else a space. */
export function lineDiff(before: string[], after: string[]): string[] {
  if (before.length * after.length > MAX_PAIRS) return [...lineDiff(before, []), ...lineDiff([], after)];
  // How many lines the rest of both texts have in common, from each pair of lines onwards.
  const width = after.length + 1;
  const table = new Uint32Array((before.length + 1) * width);
  const common = (i: number, j: number): number => table[i * width + j] ?? 0;
  for (let i = before.length - 1; i >= 0; i--) {
    for (let j = after.length - 1; j >= 0; j--) {
      table[i * width + j] =
        before[i] === after[j] ? common(i + 1, j + 1) + 1 : Math.max(common(i + 1, j), common(i, j + 1));
    }
  }
  const lines: string[] = [];
  for (let i = 0, j = 0; i < before.length || j < after.length; ) {
    if (before[i] === after[j]) {
      lines.push(` ${before[i++]}`);
      j++;
    } else if (j === after.length || (i < before.length && common(i + 1, j) >= common(i, j + 1))) {
      lines.push(`-${before[i++]}`);
    } else lines.push(`+${after[j++]}`);
  }
  return lines;
}
