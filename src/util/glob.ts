/** Whether `text` is these literal parts in order with anything between them. No backtracking, so any input is safe. */
export function matchesParts(parts: readonly string[], text: string): boolean {
  const first = parts[0] ?? "";
  if (parts.length === 1) return text === first;
  if (!text.startsWith(first)) return false;
  let position = first.length;
  for (const part of parts.slice(1, -1)) {
    const found = text.indexOf(part, position);
    if (found === -1) return false;
    position = found + part.length;
  }
  const last = parts.at(-1) ?? "";
  return text.length - last.length >= position && text.endsWith(last);
}
