import type { Placement } from "../../evidence/evidence.ts";
import { statusOf } from "../../http/upstream.ts";
import { Latch } from "../../loop/latch.ts";
import { ListWatch } from "../../loop/list-watch.ts";
import { describeError } from "../../util/errors.ts";
import type { SourceContext } from "../contract.ts";
import type { Monitor } from "../monitor.ts";
import type { NomadApi } from "./api.ts";
import { Backlog } from "./backlog.ts";
import { Intake } from "./intake.ts";
import type { JobReader } from "./job.ts";
import { LIST, listAllocations } from "./list.ts";
import type { Nodes } from "./nodes.ts";
import { checkJob } from "./purge.ts";
import { Reads } from "./reads.ts";
import type { EventStream } from "./stream.ts";
import { type Reported, type TableSink, VersionTable } from "./table.ts";

export interface AllocationsSink extends Pick<TableSink, "placed" | "ended"> {
  /** Nomad's index has fallen: its state was restored or replaced. */
  restored(): void;
}

interface AllocationsParts {
  api: NomadApi;
  stream: EventStream;
  nodes: Nodes;
  jobs: JobReader;
  monitor: Monitor;
}

/** Follows the allocations. The long poll on their index is the authority; the stream tells cheaply what moved it. */
export class Allocations {
  readonly table: VersionTable;
  readonly watch: ListWatch;
  /** Opens once every allocation of the first list has been read, or has failed to be. */
  readonly listed = new Latch();
  readonly #parts: AllocationsParts;
  readonly #sink: AllocationsSink;
  readonly #context: SourceContext;
  readonly #intake: Intake;
  readonly #reads: Reads;
  /** How many more of the last writer's allocations can stand than must be read again. */
  #adoptedBalance = 0;

  constructor(parts: AllocationsParts, sink: AllocationsSink, reported: Reported, context: SourceContext) {
    const { api, stream, nodes, jobs, monitor } = parts;
    this.#parts = parts;
    this.#sink = sink;
    this.#context = context;
    const settled = (id: string): void => this.#reads.settled(id);
    this.table = new VersionTable({ placed: sink.placed, ended: sink.ended, settled }, reported);
    this.#intake = new Intake(this.table, nodes, jobs);
    const backlog = new Backlog(monitor, "allocations", () => {
      this.listed.open();
      context.statusChanged();
    });
    this.#reads = new Reads({ api, table: this.table, intake: this.#intake, backlog, monitor }, context);

    let pollFailing = false;
    this.watch = new ListWatch({
      poll: async (index, signal) => {
        // One row is the least that can be asked for, and it comes with the index of the whole table.
        const nomadIndex = await api.index({ ...LIST, query: { ...LIST.query, per_page: 1 }, signal }, index);
        if (pollFailing) stream.reopen("Nomad answers again");
        pollFailing = false;
        monitor.answered();
        return nomadIndex;
      },
      // Beside the stream, an answer for each change would only compete with that change on its way out.
      pollFloorMs: () => (stream.open ? 250 : 50),
      list: (cause, signal) => this.#list(cause, signal),
      streamedIndex: () => (stream.open ? stream.nomadIndex : null),
      caughtUp: () => backlog.listCaughtUp(),
      failed: async (error, call) => {
        backlog.listFailed(error);
        if (call === "list") return;
        pollFailing = true;
        // Another server would refuse the token too, and leaving this one would give up the connections that we have.
        if (statusOf(error) !== 403 && statusOf(error) !== 429) await api.upstream.moveOn();
      },
    });
  }

  adopt(placement: Placement): void {
    const isCurrent = this.#parts.jobs.isCurrent(placement.spec);
    this.table.adopt(placement, isCurrent);
    this.#adoptedBalance += isCurrent ? 1 : -1;
  }

  /** Takes in the payload of an Allocation event. */
  streamed(json: unknown): void {
    const wanted = this.#intake.streamed(json);
    if (wanted !== undefined) this.#reads.forEvent(wanted);
  }

  /** A job was stopped or purged at this index. If its own list cannot tell which, the cluster's will. */
  deregistered(namespace: string, job: string, nomadIndex: number): void {
    const { api } = this.#parts;
    const run = async (signal: AbortSignal): Promise<void> => {
      this.#context.meter.reconcile("purge");
      const confirmed = await checkJob(api, this.table, { namespace, job, nomadIndex }, signal).catch(
        (error: unknown) => {
          this.#context.log.debug({ namespace, job, error: describeError(error) }, "could not list a job");
          return false;
        },
      );
      if (!confirmed) this.watch.relist("unconfirmed");
    };
    api.queue.add(`job/${namespace}/${job}`, { priority: 1, run });
  }

  /** Nomad does not mark an allocation `lost` once it has an outcome, so no event ends one whose node is down. */
  nodeWentDown(): void {
    const { nodes } = this.#parts;
    if (this.table.nodesWithStopping().some((nodeId) => !nodes.isUp(nodeId))) this.watch.relist("node");
  }

  /** Whether most of the cluster is yet to be read: at a cold start, or after a writer with other settings. */
  get #readsMost(): boolean {
    return !this.listed.isOpen && this.#adoptedBalance <= 0;
  }

  async #list(cause: string, signal: AbortSignal): Promise<number> {
    const { api, stream, nodes } = this.#parts;
    const { log, meter } = this.#context;
    meter.reconcile(cause);
    const { table } = this;
    const { nodes: byNode, ...listing } = await listAllocations({ api, table, nodes }, this.#readsMost, signal);
    log.debug({ cause, ...listing }, "listed the allocations");
    stream.compareWithList(listing.listIndex, listing.newest);
    await this.#reads.forList(byNode, listing.whole);

    if (listing.restored) {
      log.warn("Nomad's index fell: its state was restored or replaced");
      this.watch.relist("restore");
      this.#sink.restored();
    }
    if (listing.unreadable.length > 0) {
      throw new Error(`the token can no longer read the namespaces ${listing.unreadable.join(", ")}`);
    }
    return listing.listIndex;
  }
}
