import { HttpError } from "../../http/errors.ts";
import { Slices } from "../../loop/slices.ts";
import type { Share } from "./shares.ts";

/** Long work for one caller. It runs within the caller's share, and ends with an error once nobody waits for it. */
export class Work {
  readonly share: Share;
  readonly isAbandoned: () => boolean;

  constructor(share: Share, isAbandoned: () => boolean) {
    this.share = share;
    this.isAbandoned = isAbandoned;
  }

  /** Resolves when one more slice may be done. With `first`, it goes ahead of the caller's work that is under way. */
  async turn({ first } = { first: false }): Promise<void> {
    this.#requireWanted();
    await this.share.turn(first);
    this.#requireWanted();
  }

  /** Slices with a turn between each two. The first begins now. */
  slices(): Slices {
    return new Slices(() => this.turn());
  }

  /** Runs a call in a turn, once few enough of the caller's calls of this kind are running. It must not park. */
  costly<T>(kind: string, call: () => T | Promise<T>): Promise<T> {
    return this.share.enqueue(kind, async () => {
      await this.turn({ first: true });
      return call();
    });
  }

  #requireWanted(): void {
    if (this.isAbandoned()) throw new HttpError(503, "unavailable", "the caller has gone");
  }
}
