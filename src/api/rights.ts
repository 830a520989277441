/** What says whose an allocation is. A record has both fields, and so has anything else that is about one. */
export interface Owned {
  id: string;
  namespace: string | null;
}

/** What a caller may see. Callers with equal rights have equal keys. */
export class Rights {
  static readonly ALL = new Rights(null, null);

  readonly key: string;
  /** Null for all of them. */
  readonly namespaces: ReadonlySet<string> | null;
  /** The allocation that the caller is a task of. */
  readonly own: Owned | null;

  constructor(namespaces: string[] | null, own: Owned | null) {
    this.namespaces = namespaces && new Set(namespaces);
    // A task that can read its whole namespace shares its view with the job's other tasks.
    this.own = own !== null && !this.seesNamespace(own.namespace) ? own : null;
    this.key = namespaces === null ? "" : JSON.stringify([namespaces.toSorted(), this.own?.id]);
  }

  /** Null is a namespace that is not known. */
  seesNamespace(namespace: string | null): boolean {
    return this.namespaces === null || (namespace !== null && this.namespaces.has(namespace));
  }

  sees({ id, namespace }: Owned): boolean {
    return this.seesNamespace(namespace) || id === this.own?.id;
  }
}
