import { Counter, collectDefaultMetrics, Gauge, Histogram, Registry } from "prom-client";
import type { Feed } from "../feed/feed.ts";
import type { Parking } from "../http/parking.ts";
import { Slices } from "../loop/slices.ts";
import { addressStatusOf, hasConflict, type PackedRecord } from "../model/packed-record.ts";
import { allocationSchema } from "../model/record.ts";
import { type Freshness, feedIsStale } from "../model/status.ts";
import type { Meter } from "../util/meter.ts";

/** The service's Prometheus metrics. docs/operating.md lists them. */
export class Metrics implements Meter {
  readonly registry = new Registry();
  readonly #requests = this.#counter(
    "upstream_requests_total",
    "Requests to Nomad, Consul and agents",
    "source",
    "route",
  );
  readonly #errors = this.#counter("upstream_errors_total", "Requests that failed", "source", "route");
  readonly #bytes = this.#counter("upstream_received_bytes_total", "Bytes of answers, as sent", "source");
  readonly #reconciles = this.#counter("reconciles_total", "Comparisons with Nomad's list of allocations", "cause");
  readonly #malformed = this.#counter("malformed_allocations_total", "Allocations skipped as unreadable");
  readonly #batches = this.#counter("batches_total", "Batches published by this replica");
  readonly #events = this.#counter("events_total", "Events published by this replica");
  readonly #serialised = this.#counter("answers_serialised_total", "Answers turned into JSON; equal ones share one");
  readonly #lag = new Histogram({
    name: "allocwatch_lag_seconds",
    help: "From Nomad's time of an address change to its batch",
    buckets: [0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60],
    registers: [this.registry],
  });

  /** Adds the gauges, which are read from the running service at each scrape. */
  observe(feed: Feed, parking: Parking, replica: { role: string }): void {
    collectDefaultMetrics({ register: this.registry });
    addFeedGauges(this.registry, () => ({
      ready: feed.index !== null,
      freshness: feed.freshness,
      records: () => feed.records.allPacked(),
      slices: new Slices(),
    }));
    addGauge(this.registry, "writer", "1 on the replica that writes", [], (gauge) =>
      gauge.set(Number(replica.role === "writer")),
    );
    addGauge(this.registry, "parked_queries", "Blocked queries and event streams", [], (gauge) =>
      gauge.set(parking.size),
    );
  }

  request(source: string, route: string, ok: boolean): void {
    this.#requests.inc({ source, route });
    this.#errors.inc({ source, route }, ok ? 0 : 1);
  }

  received(source: string, bytes: number): void {
    this.#bytes.inc({ source }, bytes);
  }

  reconcile(cause: string): void {
    this.#reconciles.inc({ cause });
  }

  malformed(): void {
    this.#malformed.inc();
  }

  published(events: number): void {
    this.#batches.inc();
    this.#events.inc(events);
  }

  lag(seconds: number): void {
    this.#lag.observe(seconds);
  }

  serialised(): void {
    this.#serialised.inc();
  }

  #counter(name: string, help: string, ...labelNames: string[]): Counter {
    return new Counter({ name: `allocwatch_${name}`, help, labelNames, registers: [this.registry] });
  }
}

/** What the feed's gauges are read from: the whole feed, or one caller's view of it. */
interface Gauged {
  ready: boolean;
  freshness: Freshness;
  records(): Iterable<PackedRecord>;
  slices: Slices;
}

export function addFeedGauges(registry: Registry, read: () => Gauged): void {
  addGauge(registry, "ready", "1 once there is a whole snapshot", [], (gauge) => gauge.set(Number(read().ready)));
  addGauge(registry, "stale", "1 while Nomad, Redis or the writer is failing", [], (gauge) =>
    gauge.set(Number(feedIsStale(read().freshness))),
  );
  addGauge(registry, "source_up", "1 while every part of the source answers", ["source"], (gauge) => {
    for (const { name, state } of read().freshness.sources) gauge.set({ source: name }, Number(state === "ok"));
  });
  addGauge(registry, "allocations", "Live allocations", ["address_status"], async (gauge) => {
    const counts = new Map(allocationSchema.shape.addressStatus.options.map((status) => [status, 0]));
    const { records, slices } = read();
    await slices.each(records(), (packed) => {
      const status = addressStatusOf(packed);
      counts.set(status, (counts.get(status) ?? 0) + 1);
    });
    for (const [status, count] of counts) gauge.set({ address_status: status }, count);
  });
  addGauge(registry, "conflicts", "Allocations with an address that another claims too", [], async (gauge) => {
    let count = 0;
    const { records, slices } = read();
    await slices.each(records(), (packed) => hasConflict(packed) && count++);
    gauge.set(count);
  });
}

function addGauge(
  registry: Registry,
  name: string,
  help: string,
  labelNames: string[],
  read: (gauge: Gauge) => void | Promise<void>,
): void {
  const gauge: Gauge = new Gauge({
    name: `allocwatch_${name}`,
    help,
    labelNames,
    registers: [registry],
    collect: () => read(gauge),
  });
}
