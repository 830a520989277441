import { z } from "zod";
import type { Placement } from "../../evidence/evidence.ts";
import { Latch } from "../../loop/latch.ts";
import { together } from "../../loop/together.ts";
import { Wakeup } from "../../loop/wakeup.ts";
import { describeError } from "../../util/errors.ts";
import type { Source, SourceContext } from "../contract.ts";
import { Monitor } from "../monitor.ts";
import { nameSchema } from "./allocation.ts";
import { Allocations, type AllocationsSink } from "./allocations.ts";
import type { NomadApi } from "./api.ts";
import type { JobReader } from "./job.ts";
import { Namespaces } from "./namespaces.ts";
import { Nodes, type NodesSink } from "./nodes.ts";
import { NativeServices, type ServiceSink } from "./services.ts";
import { EventStream, type StreamEvent } from "./stream.ts";
import type { Reported } from "./table.ts";

export type NomadSink = Pick<AllocationsSink, "placed" | "ended"> & Pick<NodesSink, "nodes"> & ServiceSink;

const jobSchema = z.object({ ID: nameSchema, Namespace: z.string() });
const serviceSchema = z.object({ AllocID: z.string() });

/** Follows four of Nomad's collections, and hands each event of the one stream to the collection that it is about. */
export class NomadSource implements Source {
  readonly monitor: Monitor;
  readonly services: NativeServices;
  readonly #api: NomadApi;
  readonly #context: SourceContext;
  readonly #stream: EventStream;
  readonly #namespaces: Namespaces;
  readonly #nodes: Nodes;
  readonly #allocations: Allocations;
  /** Opens once the stream has opened, or has failed to. */
  readonly #subscribed = new Latch();
  /** Notified when Nomad may have replaced its state, which leaves the queries that were blocked in it unanswered. */
  readonly #replaced = new Wakeup();

  constructor(api: NomadApi, jobs: JobReader, sink: NomadSink, reported: Reported, context: SourceContext) {
    const monitor = new Monitor("nomad", context.log, context.statusChanged);
    const stream = new EventStream(api, {
      opened: () => this.#streamChanged(null),
      closed: (reason) => this.#streamChanged(reason),
      event: (event, nomadIndex) => this.#onEvent(event, nomadIndex),
    });
    this.monitor = monitor;
    this.#api = api;
    this.#context = context;
    this.#stream = stream;
    this.#namespaces = new Namespaces(api, monitor, () => stream.reopen("the namespaces have changed"));
    this.#nodes = new Nodes(api, monitor, { nodes: sink.nodes, wentDown: () => this.#allocations.nodeWentDown() });
    const allocationsSink: AllocationsSink = {
      placed: sink.placed,
      ended: (id) => {
        this.services.ended(id);
        sink.ended(id);
      },
      restored: () => {
        this.services.watch.relist("restore");
        this.#replaced.notify();
      },
    };
    this.#allocations = new Allocations(
      { api, stream, nodes: this.#nodes, jobs, monitor },
      allocationsSink,
      reported,
      context,
    );
    this.services = new NativeServices({ api, stream, table: this.#allocations.table, monitor }, sink);
  }

  /** Before `run`, notes a placement that the last writer had reported. */
  adopt(placement: Placement): void {
    this.#allocations.adopt(placement);
  }

  /** Whether every node has been listed, and every allocation read or found to be unreadable, once. */
  get listed(): boolean {
    return this.#allocations.listed.isOpen && this.#nodes.listed.isOpen;
  }

  async run(signal: AbortSignal): Promise<void> {
    await together(signal, [
      (signal) => this.#api.queue.run(signal),
      async (signal) => {
        while (!signal.aborted) {
          await together(signal, [
            (signal) => this.#namespaces.run(signal),
            (signal) => this.#nodes.run(signal),
            (signal) => this.#replaced.wait(signal),
          ]);
        }
      },
      // A subscription to `*` covers the namespaces that exist when it is made, so they are listed first.
      (signal) => this.#namespaces.firstAnswer(signal).then(() => this.#stream.run(signal)),
      // The first list comes after the subscription, so that nothing can fall between the two.
      (signal) => this.#subscribed.wait(signal).then(() => this.#allocations.watch.run(signal)),
      // Registrations can only be matched to allocations that we hold.
      async (signal) => {
        await Promise.all([this.#allocations.listed.wait(signal), this.#nodes.listed.wait(signal)]);
        await this.services.watch.run(signal);
      },
    ]);
  }

  #streamChanged(closedBecause: string | null): void {
    const { log } = this.#context;
    const note = closedBecause && `the event stream is off, so each change costs a list (${closedBecause})`;
    if (note !== null && this.monitor.note !== null) return;
    if (note !== null) log.warn(note);
    else log.info("following Nomad's event stream");
    this.monitor.note = note;
    this.#subscribed.open();
    this.#relist("stream");
    // A restore shows for certain only in that it ends the stream.
    if (note !== null) this.#replaced.notify();
  }

  #onEvent({ Topic, Type, Payload }: StreamEvent, nomadIndex: number): void {
    try {
      if (Topic === "Allocation") this.#allocations.streamed(Payload?.Allocation);
      else if (Topic === "Service") this.services.streamed(serviceSchema.parse(Payload?.Service).AllocID, nomadIndex);
      else if (Type === "JobDeregistered") {
        const { Namespace, ID } = jobSchema.parse(Payload?.Job);
        this.#allocations.deregistered(Namespace, ID, nomadIndex);
      }
    } catch (error) {
      this.#context.meter.malformed();
      this.#context.log.warn({ topic: Topic, error: describeError(error) }, "an event cannot be read: listing instead");
      this.#relist("malformed");
    }
  }

  #relist(cause: string): void {
    this.#allocations.watch.relist(cause);
    this.services.watch.relist(cause);
  }
}
