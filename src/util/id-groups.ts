/** Taking an ID out of a list looks at each one in it. Past this many, the group becomes a set. */
const MAX_LISTED = 300;

/**
 * IDs by key, for an index over a whole cluster. Most groups, such as a node's allocations, are short lists. Those take
 * a third of a set's memory, and adding to one needs no lookup.
 */
export class IdGroups {
  readonly #groups = new Map<string, string[] | Set<string>>();

  has(key: string): boolean {
    return this.#groups.has(key);
  }

  /** In the order in which they were added. The group must not change while this is read. */
  get(key: string): Iterable<string> {
    return this.#groups.get(key) ?? [];
  }

  /** The ID must not be in that group yet. */
  add(key: string, id: string): void {
    const ids = this.#groups.get(key);
    if (ids === undefined) this.#groups.set(key, [id]);
    else if (ids instanceof Set) ids.add(id);
    else if (ids.push(id) > MAX_LISTED) this.#groups.set(key, new Set(ids));
  }

  delete(key: string, id: string): void {
    const ids = this.#groups.get(key) ?? [];
    if (ids instanceof Set) ids.delete(id);
    else {
      const at = ids.indexOf(id);
      if (at !== -1) ids.splice(at, 1);
    }
    if ((ids instanceof Set ? ids.size : ids.length) === 0) this.#groups.delete(key);
  }
}
