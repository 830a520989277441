import { z } from "zod";
import type { Placement } from "../../evidence/evidence.ts";
import { statusOf } from "../../http/upstream.ts";
import { together } from "../../loop/together.ts";
import { Wakeup } from "../../loop/wakeup.ts";
import type { ClusterNode, Source, SourceContext } from "../contract.ts";
import { Monitor } from "../monitor.ts";
import type { NomadApi } from "./api.ts";
import { watchIndex } from "./index-watch.ts";
import { Intake } from "./intake.ts";
import { watchNamespaces } from "./namespaces.ts";
import { watchNodes } from "./nodes.ts";
import { checkJob, reconcile } from "./reconcile.ts";
import { Schedule } from "./schedule.ts";
import { NativeServices, type ServiceSink } from "./services.ts";
import { EventStream, type StreamEvent } from "./stream.ts";
import { Table, type TableSink } from "./table.ts";

export interface NomadSink extends TableSink, ServiceSink {
  nodes(nodes: ClusterNode[]): void;
}

/** Nomad answers in milliseconds. If it does not, the index's watch fails too, and the stream is opened anew. */
const NAMESPACES_FIRST_MS = 1_000;

const ROUTINE_CAUSES = new Set(["index", "timer", "unconfirmed"]);

const jobSchema = z.object({ ID: z.string(), Namespace: z.string(), JobModifyIndex: z.number().default(0) });
const serviceSchema = z.object({ AllocID: z.string() });

/** The long poll on the allocations index is the authority; the event stream is how we learn cheaply what moved it. */
export class NomadSource implements Source {
  readonly monitor: Monitor;
  readonly services: NativeServices;
  readonly #api: NomadApi;
  readonly #sink: NomadSink;
  readonly #context: SourceContext;
  readonly #table: Table;
  readonly #intake: Intake;
  readonly #reconciles = new Schedule();
  /** Notified when Nomad may have replaced its state, which leaves the queries that were blocked in it unanswered. */
  readonly #replaced = new Wakeup();
  readonly #listed = new Wakeup();
  #listIndex: number | null = null;
  /** The long poll's last index during the first reconcile, whose list may be older. */
  #polledEarly = 0;
  #nodesListed = false;
  /** Counts what has gone wrong, so that a reconcile clears only the failures from before it began. */
  #failures = 0;

  constructor(api: NomadApi, sink: NomadSink, stored: Iterable<Placement>, context: SourceContext) {
    this.#api = api;
    this.#sink = sink;
    this.#context = context;
    this.monitor = new Monitor("nomad", context.log, context.statusChanged);
    this.#table = new Table(sink, stored);
    this.#intake = new Intake(api, this.#table, context.meter, context.log);
    this.services = new NativeServices(api, this.#table, this.monitor, sink);
  }

  /** Whether every allocation and node has been read once. */
  get whole(): boolean {
    return this.#listIndex !== null && this.#nodesListed;
  }

  async run(signal: AbortSignal): Promise<void> {
    for (const part of ["allocations", "nodes", "services"]) this.monitor.expect(part);
    const stream: EventStream = new EventStream(this.#api, {
      opened: () => this.#streamChanged(null),
      closed: (reason) => this.#streamChanged(reason),
      event: (event, nomadIndex) => {
        this.#onEvent(event, nomadIndex, signal).then(
          // Reads go to the leader, which can be behind the server that streams. The index would count as explained.
          (confirmed) => confirmed || this.#reconciles.soon("unconfirmed"),
          (error: unknown) => signal.aborted || this.#failed(error),
        );
      },
    });
    const onNodes = (nodes: ClusterNode[]): void => {
      this.#nodesListed = true;
      this.#sink.nodes(nodes);
    };
    // A subscription to `*` covers the namespaces that exist when it is made, so they are listed first.
    const namespacesAsked = new Wakeup();
    const namespaces = {
      known: null,
      asked: () => namespacesAsked.notify(),
      changed: () => stream.reopen("the namespaces have changed"),
    };
    await together(signal, [
      (signal) => namespacesAsked.wait(signal, NAMESPACES_FIRST_MS).then(() => stream.run(signal)),
      (signal) => this.#api.queue.run(signal),
      (signal) => this.#watchAllocations(stream, signal),
      async (signal) => {
        while (!signal.aborted) {
          await together(signal, [
            (signal) => watchNamespaces(this.#api, this.monitor, namespaces, signal),
            (signal) => watchNodes(this.#api, this.monitor, onNodes, signal),
            (signal) => this.#replaced.wait(signal),
          ]);
        }
      },
      // A sweep before the first list would match nothing, and would still count as the registrations' first answer.
      (signal) => this.#listed.wait(signal).then(() => this.services.run(stream, signal)),
      (signal) =>
        this.#reconciles.run(signal, {
          read: (cause) => this.#reconcile(cause, stream, signal),
          failed: (error) => this.#failed(error),
        }),
    ]);
    await this.#api.reads.onIdle();
  }

  /** The first reconcile waits for this, so that nothing can fall between the list and the stream. */
  #streamChanged(closedBecause: string | null): void {
    const { log } = this.#context;
    const note = closedBecause && `the event stream is off, so each change costs a list (${closedBecause})`;
    if (note !== null && this.monitor.note !== null) return;
    if (note !== null) log.warn(note);
    else log.info("following Nomad's event stream");
    this.monitor.note = note;
    this.#intake.jobs.clear();
    this.#reconciles.now(this.#listIndex === null ? "start" : "stream");
    // A restore shows for certain only in that it ends the stream.
    if (note !== null) this.#replaced.notify();
  }

  /** False if Nomad, when asked, did not bear the event out. */
  async #onEvent({ Topic, Type, Payload }: StreamEvent, nomadIndex: number, signal: AbortSignal): Promise<boolean> {
    if (Topic === "Allocation") return this.#intake.streamed(Payload?.Allocation, signal);
    if (Topic === "Service") this.services.look(serviceSchema.parse(Payload?.Service).AllocID, nomadIndex);
    if (Topic !== "Job") return true;
    const { Namespace: namespace, ID: job, JobModifyIndex } = jobSchema.parse(Payload?.Job);
    this.#intake.jobs.registered(namespace, job, JobModifyIndex);
    if (Type !== "JobDeregistered") return true;
    this.#context.meter.reconcile("purge");
    return checkJob(this.#api, this.#table, { namespace, job, nomadIndex }, signal);
  }

  async #reconcile(cause: string, stream: EventStream, signal: AbortSignal): Promise<number> {
    this.#context.meter.reconcile(cause);
    const failures = this.#failures;
    const result = await reconcile(this.#api, this.#table, this.#intake, signal);
    this.#context.log.debug({ cause, ...result }, "reconciled");
    this.#listIndex = result.listIndex;
    this.#listed.notify();
    if (!this.#explained(this.#polledEarly, stream)) this.#reconciles.now("index");
    this.#polledEarly = 0;
    this.#intake.jobs.prune();
    this.#context.statusChanged();
    // Registrations can only be matched to allocations that we hold, and whatever made us miss one may have hidden them.
    if (!ROUTINE_CAUSES.has(cause)) this.services.sweeps.now(cause);

    if (result.restored) {
      this.#context.log.warn("Nomad's index fell: its state was restored or replaced");
      this.#reconciles.now("restore");
      this.#replaced.notify();
    } else if (cause === "index" && stream.open && result.newest > stream.nomadIndex) {
      stream.reopen("it has missed a change");
    }
    if (result.unreadable.length > 0) {
      throw new Error(`the token can no longer read the namespaces ${result.unreadable.join(", ")}`);
    }
    if (failures === this.#failures) this.monitor.ok("allocations");
    return result.listMs;
  }

  #explained(nomadIndex: number, stream: EventStream): boolean {
    return nomadIndex <= Math.max(stream.open ? stream.nomadIndex : 0, this.#listIndex ?? 0);
  }

  #failed(error: unknown): void {
    this.#failures++;
    this.monitor.fail("allocations", error);
    this.#reconciles.now("retry");
  }

  async #watchAllocations(stream: EventStream, signal: AbortSignal): Promise<void> {
    let failing = false;
    await watchIndex(
      this.#api,
      {
        // One row is the least that can be asked for, and it comes with the index of the whole table.
        call: { route: "/v1/allocations", query: { namespace: "*", per_page: 1, task_states: "false" } },
        explained: (nomadIndex) => {
          if (this.#listIndex !== null) return this.#explained(nomadIndex, stream);
          this.#polledEarly = nomadIndex;
          return true;
        },
        streaming: () => stream.open,
        floorMs: () => 50,
        unexplained: (fell) => (stream.open && !fell ? this.#reconciles.soon("index") : this.#reconciles.now("index")),
        answered: () => {
          if (failing) stream.reopen("Nomad answers again");
          failing = false;
          this.monitor.ok("index");
        },
        failed: async (error) => {
          failing = true;
          this.monitor.fail("index", error);
          this.#failed(error);
          if (statusOf(error) !== 403) await this.#api.upstream.moveOn();
        },
      },
      signal,
    );
  }
}
