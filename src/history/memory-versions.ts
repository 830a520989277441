import type { PolicyVersion, VersionBody, VersionHead, VersionStore, VersionsWrite } from "./policy-versions.ts";

const PAGE_HEADS = 1_000;

/** The log of policies of a service without Redis. */
export class MemoryVersions implements VersionStore {
  /** By ID, the oldest first. */
  readonly #versions = new Map<string, PolicyVersion>();

  get all(): PolicyVersion[] {
    return [...this.#versions.values()];
  }

  write({ added, forgotten }: VersionsWrite): void {
    for (const version of added) this.#versions.set(version.head.id, version);
    for (const id of forgotten) this.#versions.delete(id);
  }

  async *heads(): AsyncGenerator<VersionHead[]> {
    const { all } = this;
    while (all.length > 0) yield all.splice(0, PAGE_HEADS).map(({ head }) => head);
  }

  async body(id: string): Promise<VersionBody | null> {
    return this.#versions.get(id)?.body ?? null;
  }
}
