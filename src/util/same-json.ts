/** Whether two values of JSON's kinds are equal. It runs for every change, where `isDeepStrictEqual` is too slow. */
export function sameJson(a: unknown, b: unknown): boolean {
  if (a === b) return true;
  if (typeof a !== "object" || typeof b !== "object" || a === null || b === null) return false;
  if (Array.isArray(a) || Array.isArray(b)) return Array.isArray(a) && Array.isArray(b) && sameItems(a, b);
  let surplus = 0;
  for (const key in a) {
    if (!Object.hasOwn(b, key) || !sameJson(a[key as keyof typeof a], b[key as keyof typeof b])) return false;
    surplus++;
  }
  for (const _ in b) surplus--;
  return surplus === 0;
}

function sameItems(a: unknown[], b: unknown[]): boolean {
  if (a.length !== b.length) return false;
  for (let n = 0; n < a.length; n++) if (!sameJson(a[n], b[n])) return false;
  return true;
}
