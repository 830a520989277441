import { createHash } from "node:crypto";

/** What says whose an allocation is. A record has both fields, and so has anything else that is about one. */
export interface Owned {
  id: string;
  namespace: string | null;
}

/** What a caller may see. */
export class Rights {
  static readonly ALL = new Rights({ namespaces: null, own: null, equalsService: true });
  static readonly NONE = new Rights({ namespaces: [], own: null, equalsService: false });

  /** Equal for equal rights, on every replica. */
  readonly key: string;
  /** Who counts as one caller for the limits. It is like `key`, but the tasks of one namespace are not told apart. */
  readonly shareKey: string;
  /** Where it may read jobs; null for anywhere. */
  readonly namespaces: ReadonlySet<string> | null;
  /** The allocation that the caller is a task of. */
  readonly own: Owned | null;
  /** It may read all that the service's own Nomad token may. */
  readonly equalsService: boolean;
  /**
   * Added to every index that the caller is given. An index that it got with other rights then names no batch, so it is
   * told to take a new snapshot, by any replica and however long it has been away.
   */
  readonly indexOffset: number;

  constructor(given: { namespaces: string[] | null; own: Owned | null; equalsService: boolean }) {
    const { namespaces, own, equalsService } = given;
    this.namespaces = namespaces && new Set(namespaces);
    // A task that can read its whole namespace shares its view with the job's other tasks.
    this.own = own !== null && !this.seesNamespace(own.namespace) ? own : null;
    this.equalsService = equalsService;
    const digest = createHash("sha256")
      .update(JSON.stringify([namespaces?.toSorted(), this.own?.id, equalsService]))
      .digest();
    this.key = digest.toString("base64url");
    this.shareKey = JSON.stringify([namespaces?.toSorted(), this.own?.namespace, equalsService]);
    // Six bytes make it all but impossible to land on another batch, and keep the sum below 2^53.
    this.indexOffset = namespaces === null ? 0 : digest.readUIntBE(0, 6);
  }

  /** Null is a namespace that is not known. */
  seesNamespace(namespace: string | null): boolean {
    return this.namespaces === null || (namespace !== null && this.namespaces.has(namespace));
  }

  sees({ id, namespace }: Owned): boolean {
    return this.seesNamespace(namespace) || id === this.own?.id;
  }
}
