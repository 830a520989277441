import type { Registry } from "prom-client";
import type { Feed } from "../feed/feed.ts";
import { REPORT_LIFE_MS, type Reports } from "../feed/reports.ts";
import { backgroundTurn } from "../loop/background.ts";
import { Slices } from "../loop/slices.ts";
import { together } from "../loop/together.ts";
import { Wakeup } from "../loop/wakeup.ts";
import { publishesMeta } from "../model/meta.ts";
import { idOf, type PackedRecord } from "../model/packed-record.ts";
import { compileSelector } from "../model/selector.ts";
import type { Problem } from "../policy/answers.ts";
import {
  DEFAULT_OPERATOR_NAMESPACE,
  type Policy,
  policyKey,
  type StoredPolicy,
  selectorsOf,
  withExceptions,
} from "../policy/policy.ts";
import type { Receipt } from "../protocol/enforcement-report.ts";
import { selects } from "../protocol/policy-selector.ts";
import type { ReleaseRow } from "../protocol/set-schemas.ts";
import { Agents } from "./agents.ts";
import { OpenQuestions } from "./confirmations.ts";
import type { Denials } from "./denials/denials.ts";
import type { Host } from "./member.ts";
import { PolicyIndex } from "./policy-index.ts";
import type { SharedSet, Steps } from "./shared-set.ts";
import { Streams } from "./streams.ts";
import {
  ENFORCERS,
  type EnforcerRow,
  type ListedNode,
  NAMESPACES,
  NODES,
  POLICIES,
  PROBLEMS,
  RELEASES,
  TableCopy,
} from "./tables.ts";

// The running side of policy, on every replica:
//
//   feed ──► backlog ──► PolicyIndex ──► the nodes concerned ──► Streams ──► agents
//                                               │                              │
//                                               └────────► Agents ◄── reports ─┘
//
// One loop does all that reads or writes the whole index, in slices, and so the feed never waits for it. Between two
// of the feed's indexes the loop is idle, and only then may a route read the index: see `caughtUp`.

/** Past this many changes, it is less work to start again from the snapshot. */
const MAX_BACKLOG = 200_000;
const ASK_FOR_NODES_EVERY_MS = 500;

/** The feed at one index. */
interface Moment {
  index: number;
  tables: Feed["tables"];
  settings: Feed["writerSettings"];
  /** Those that have changed. With `whole`, all of them. */
  records: Iterable<[id: string, record: PackedRecord | null]>;
  whole: boolean;
}

export class Controller {
  readonly reports: Reports;
  readonly denials: Denials;
  readonly agents: Agents;
  readonly streams: Streams;
  readonly questions: OpenQuestions;
  readonly #stopped = new AbortController();
  readonly #feed: Feed;
  readonly #wakeup = new Wakeup();
  #index = new PolicyIndex();
  #tables = copies();
  #at: Pick<Moment, "tables" | "settings"> = { tables: new Map(), settings: null };
  /** The policies in force that use a meta key which the records do not carry. */
  #blind: { policy: Policy; key: string }[] = [];
  #backlog: Moment[] = [];
  #backlogSize = 0;
  #applying = false;
  #askForNodesMs = 0;
  /** Called when the loop is next idle. */
  #waiters: (() => void)[] = [];
  /** The sets whose version is still to be worked out since the snapshot was loaded. */
  #unmeasured: SharedSet[] = [];

  constructor(feed: Feed, reports: Reports, denials: Denials, registry: Registry) {
    this.#feed = feed;
    this.reports = reports;
    this.denials = denials;
    this.agents = new Agents(reports);
    this.questions = new OpenQuestions(this, this.#stopped.signal);
    this.streams = new Streams(this, () => this.#wakeup.notify(), registry);
  }

  get index(): PolicyIndex {
    return this.#index;
  }

  get stale(): boolean {
    return this.#feed.freshness.stale;
  }

  /** By namespace and name. */
  get rows(): ReadonlyMap<string, StoredPolicy> {
    return this.#tables.policies.rows;
  }

  get problems(): Problem[] {
    return [...this.#tables.problems.rows.values()];
  }

  /** What the writer may need of what this node's agent remembers. Any agent knows the nodes, so few are asked. */
  wantedFrom(nodeId: string): Receipt["wanted"] {
    const enforcers = this.#feed.table(ENFORCERS.name);
    const row = ENFORCERS.schema.safeParse(enforcers?.get(nodeId)).data;
    // While a snapshot is being loaded from Redis, we cannot tell yet.
    if (this.#feed.index === null && this.#feed.archive !== null) return [];
    if (row !== undefined && !row.recalled && this.#feed.table(POLICIES.name) !== null) return [];
    if (enforcers !== null || performance.now() < this.#askForNodesMs) return ["policies"];
    this.#askForNodesMs = performance.now() + ASK_FOR_NODES_EVERY_MS;
    return ["policies", "nodes"];
  }

  /** Whether the node may have an enforcing agent that has not reported since the service lost its store. */
  awaitsAgent(nodeId: string): boolean {
    const { known, rows } = this.#tables.enforcers;
    return known ? rows.get(nodeId)?.recalled === true : this.#at.settings?.policies !== false;
  }

  /** Why the policies are not known; null if they are. */
  get unknown(): string | null {
    const { policies, namespaces } = this.#tables;
    if (this.#index.index === 0) return "there is no snapshot yet";
    if (!this.#at.settings?.policies) return "the replica that writes is starting, or does not run with --policies";
    if (!policies.known) return "the Variables have not been read; `allocwatch doctor` says why";
    if (!namespaces.known && this.#index.policies.usesNamespaceMeta) return "the namespaces have not been read";
    return policies.damaged.size > 0 ? "the stored policies cannot be read by this release" : null;
  }

  /** Why this node's rules cannot be told in full; null if they can. Until they can, its agent keeps those that it has. */
  whyNoRules(nodeId: string): string | null {
    const host = this.#index.hosts.get(nodeId);
    if (this.unknown !== null) return this.unknown;
    if (!this.#tables.enforcers.known) return "the nodes' agents have not all reported yet";
    if (!host?.enforcer || host.enforcer.recalled) return "this node's report has not arrived yet";
    return this.missingMetaKeyReason(host);
  }

  hostFor(nodeId: string): Host | null {
    return this.whyNoRules(nodeId) === null ? (this.#index.hosts.get(nodeId) ?? null) : null;
  }

  /** A policy in force that needs a meta key which is no longer published would match nothing, and so open all. */
  missingMetaKeyReason({ members }: Host): string | null {
    for (const { policy, key } of this.#blind) {
      const mayGovern = { ...policy.select, meta: {}, except: [] };
      if (![...members].some(({ identity }) => selects(mayGovern, identity))) continue;
      return `the policy ${policyKey(policy)} needs meta.${key}: run \`serve --meta ${key}\`, or change the policy`;
    }
    return null;
  }

  publishes(metaKey: string): boolean {
    return publishesMeta(this.#at.settings?.metaKeys ?? [], metaKey);
  }

  get operatorNamespace(): string {
    return this.#at.settings?.operatorNamespace ?? DEFAULT_OPERATOR_NAMESPACE;
  }

  /** Resolves once the index has all that the feed had at the call. It may then be read, until the next `await`. */
  async caughtUp(): Promise<void> {
    if (this.#applying || this.#backlog.length > 0) await new Promise<void>((resolve) => this.#waiters.push(resolve));
  }

  async run(signal: AbortSignal): Promise<void> {
    const stops = [
      this.#feed.listen(compileSelector({}), (news) => {
        if (news === "freshness") this.streams.concernAll({ replan: false });
        else if (news !== "reset") this.#note(news.events.map(({ id }) => [id, this.#feed.records.packed(id) ?? null]));
      }),
      this.#feed.listenToTables((changes) => (changes === "reset" ? this.#noteSnapshot() : this.#note([]))),
    ];
    this.#noteSnapshot();
    try {
      await together(signal, [(scope) => this.#follow(scope), (scope) => this.agents.run(scope)]);
    } finally {
      for (const stop of stops) stop();
      this.#stopped.abort();
      for (const resolve of this.#waiters) resolve();
      this.streams.endAll();
    }
  }

  #note(records: [string, PackedRecord | null][]): void {
    this.#backlogSize += records.length + 1;
    if (this.#backlogSize > MAX_BACKLOG) this.#noteSnapshot();
    else this.#enqueue(records, false);
  }

  #noteSnapshot(): void {
    this.#backlog = [];
    this.#backlogSize = 0;
    this.#enqueue(byId([...this.#feed.records.allPacked()]), true);
  }

  #enqueue(records: Moment["records"], whole: boolean): void {
    const { index, tables, writerSettings } = this.#feed;
    if (index === null) return;
    this.#backlog.push({ index, tables, settings: writerSettings, records, whole });
    this.#wakeup.notify();
  }

  async #follow(signal: AbortSignal): Promise<void> {
    while (!signal.aborted) {
      // The readers of the feed were woken by the same change, and go first.
      await backgroundTurn();
      const slices = new Slices();
      const [backlog, waiters] = [this.#backlog, this.#waiters];
      [this.#backlog, this.#backlogSize, this.#waiters] = [[], 0, []];
      this.#applying = true;
      for (const moment of backlog) await slices.finish(this.#apply(moment));
      this.#applying = false;
      for (const resolve of waiters) resolve();

      const waitMs = await slices.finish(this.streams.send());
      // An agent that reconnects after a restart or a takeover can then be sent differences.
      for (let set = this.#unmeasured.pop(); set !== undefined; set = slices.due ? undefined : this.#unmeasured.pop()) {
        await slices.finish(set.measure());
      }
      const isBusy = waitMs === 0 || this.#unmeasured.length > 0 || this.#waiters.length > 0;
      if (!isBusy) await this.#wakeup.wait(signal, waitMs);
    }
  }

  *#apply({ index, tables, settings, records, whole }: Moment): Steps {
    if (whole) {
      this.#index = new PolicyIndex();
      this.#tables = copies();
      this.#unmeasured = [];
      this.streams.concernAll({ replan: true });
    }
    const byPolicy = whole || tables !== this.#at.tables;
    const { policies, enforcers, problems, namespaces, nodes, releases } = this.#tables;
    this.#at = { tables, settings };
    for (const _ of problems.follow(tables)) yield;
    const concerned = yield* this.#index.apply({
      index,
      records,
      policies: policies.follow(tables),
      namespaces: namespaces.follow(tables),
      nodes: nodes.follow(tables),
      enforcers: enforcers.follow(tables),
      releases: releases.follow(tables),
    });

    if (whole) {
      this.agents.loaded(index);
      this.#unmeasured = this.#index.costlySets();
    } else this.agents.concern(concerned, index, { byPolicy });
    this.streams.concern(concerned);
    if (!byPolicy) return;
    this.#blind = this.#index.policies.all.flatMap((policy) => {
      const keys = withExceptions(selectorsOf(policy)).flatMap(({ meta = {} }) => Object.keys(meta));
      return keys.filter((key) => !this.publishes(key)).map((key) => ({ policy, key }))[0] ?? [];
    });
    if (this.unknown !== null || !enforcers.known) this.streams.endAll();
    for (const [nodeId, { heardMs }] of this.agents.all) {
      if (!this.#index.hosts.get(nodeId) && performance.now() - heardMs > REPORT_LIFE_MS) this.agents.forget(nodeId);
    }
  }
}

interface Copies {
  policies: TableCopy<StoredPolicy>;
  enforcers: TableCopy<EnforcerRow>;
  problems: TableCopy<Problem>;
  namespaces: TableCopy<Record<string, string>>;
  nodes: TableCopy<ListedNode>;
  releases: TableCopy<ReleaseRow>;
}

function copies(): Copies {
  return {
    policies: new TableCopy(POLICIES),
    enforcers: new TableCopy(ENFORCERS),
    problems: new TableCopy(PROBLEMS),
    namespaces: new TableCopy(NAMESPACES),
    nodes: new TableCopy(NODES),
    releases: new TableCopy(RELEASES),
  };
}

function* byId(records: PackedRecord[]): Generator<[string, PackedRecord]> {
  for (const record of records) yield [idOf(record), record];
}
