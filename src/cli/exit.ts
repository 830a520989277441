/** Exit codes. Scripts depend on them. */
export const EXIT = {
  /** It could not do its work: the service is away, say. */
  failure: 1,
  /** A wrong flag or setting. */
  usage: 2,
  /** There is no such allocation, address or holder. */
  none: 3,
  /** The answer is stale, or the time is not remembered. */
  unsure: 4,
} as const;

/** Ends a command with one line and an exit code. */
export class Exit extends Error {
  constructor(
    readonly code: number,
    message: string,
  ) {
    super(message);
  }
}
