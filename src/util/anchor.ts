const anchors = new Set<object[]>();

/**
 * For values as large as the cluster that only a waiting async function holds. V8 does not find those while it marks
 * the heap in the background, and then stops the process to mark them: half a second for a million records. This
 * keeps them in its sight until `work` has ended.
 */
export async function anchored<T>(values: object[], work: Promise<T>): Promise<T> {
  anchors.add(values);
  try {
    return await work;
  } finally {
    anchors.delete(values);
  }
}
