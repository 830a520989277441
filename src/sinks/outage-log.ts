export interface SinkLog {
  info(message: string): void;
  warn(message: string): void;
}

/** Tells the log of each outage of the feed, and of its end, once. */
export class OutageLog {
  readonly #log: SinkLog;
  readonly #said = new Set<string>();
  #stale = false;

  constructor(log: SinkLog) {
    this.#log = log;
  }

  failed(message: string): void {
    if (!this.#said.has(message)) this.#log.warn(`${message}; trying again`);
    this.#said.add(message);
  }

  setStale(stale: boolean): void {
    if (stale && !this.#stale) this.#log.warn("the feed is stale: the last known addresses stand");
    if (!stale && (this.#stale || this.#said.size > 0)) this.#log.info("the feed is current");
    if (!stale) this.#said.clear();
    this.#stale = stale;
  }
}
