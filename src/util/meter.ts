/** What the service counts as it works. api/metrics.ts turns it into Prometheus metrics. */
export interface Meter {
  request(source: string, route: string, ok: boolean): void;
  received(source: string, bytes: number): void;
  reconcile(cause: string): void;
  malformed(): void;
  published(events: number): void;
  lag(seconds: number): void;
}
