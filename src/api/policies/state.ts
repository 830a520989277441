import { createHash } from "node:crypto";
import type { Registry } from "prom-client";
import type { Feed } from "../../feed/feed.ts";
import type { Reports } from "../../feed/reports.ts";
import type { TableChange } from "../../feed/tables.ts";
import { WRITER_TABLE } from "../../feed/writer-settings.ts";
import { HttpError } from "../../http/errors.ts";
import { publishesMeta } from "../../model/meta.ts";
import { compileSelector } from "../../model/selector.ts";
import { Cluster } from "../../policy/cluster.ts";
import { type Policy, policyKey, type StoredPolicy, selectorsOf, storedPolicySchema } from "../../policy/policy.ts";
import { enforcerSchema, type Problem, problemSchema, readRows, TABLES } from "../../policy/rows.ts";
import { selects } from "../../protocol/policy-selector.ts";
import type { View } from "../request/view.ts";
import { Rulebook } from "./rulebook.ts";
import { observePolicies } from "./summary.ts";

/** 132 bits: nobody can find two selectors that share a name. */
function digest(text: string): string {
  return createHash("sha256").update(text).digest("base64url").slice(0, 22);
}

/** What the routes of policy are given. */
export interface PolicyContext {
  /** Absent without `--policies`. */
  policies?: PolicyState | undefined;
}

/** What one replica knows of policy. It follows the feed, so it is always at the feed's index. */
export class PolicyState {
  readonly reports: Reports;
  readonly rulebook: Rulebook;
  readonly #feed: Feed;
  #cluster = new Cluster(digest);
  readonly #rows = new Map<string, StoredPolicy>();
  /** The rows that this release cannot read. */
  readonly #damaged = new Set<string>();
  /** The policies in force that use a meta key, with those keys. */
  readonly #metaKeys = new Map<string, { policy: Policy; keys: string[] }>();

  constructor(feed: Feed, reports: Reports, registry: Registry) {
    this.#feed = feed;
    this.reports = reports;
    this.rulebook = new Rulebook(feed, this, registry);
    observePolicies(this, registry);
    feed.listen(compileSelector({}), (news) => {
      if (news === "freshness") {
        this.rulebook.wakeAll();
      } else if (news !== "reset") {
        for (const { id, after } of news.events) this.#cluster.setRecord(id, after);
        this.rulebook.recordsChanged();
      }
    });
    feed.listenToTables((changes) => (changes === "reset" ? this.#load() : this.#apply(changes)));
    this.#load();
  }

  get cluster(): Cluster {
    return this.#cluster;
  }

  /** By namespace and name. */
  get rows(): ReadonlyMap<string, StoredPolicy> {
    return this.#rows;
  }

  get problems(): Problem[] {
    return [...(readRows(this.#feed.table(TABLES.problems), problemSchema)?.values() ?? [])];
  }

  /** Why the policies are not known; null if they are. */
  get unknown(): string | null {
    if (this.#feed.index === null) return "there is no snapshot yet";
    if (!this.#feed.writerSettings?.policies)
      return "the replica that writes is starting, or does not run with --policies";
    if (this.#feed.table(TABLES.policies) === null)
      return "the Variables have not been read; `allocwatch doctor` says why";
    return this.#damaged.size > 0 ? "the stored policies cannot be read by this release" : null;
  }

  /** Throws unless this node's rules can be told in full. Until they can, the agent keeps those that it has. */
  requireRules(nodeId: string): void {
    known(this);
    if (this.#feed.table(TABLES.enforcers) === null) throw unknownError("the nodes' agents have not all reported yet");
    if (this.#cluster.enforcers.get(nodeId) === undefined) throw unknownError("this node's report has not arrived yet");
    const blind = this.blindness(nodeId);
    if (blind !== null) throw unknownError(blind);
  }

  /** A policy in force that needs a meta key which is no longer published would match nothing, and so open all. */
  blindness(nodeId: string): string | null {
    const cluster = this.#cluster;
    for (const { policy, keys } of this.#metaKeys.values()) {
      const lost = keys.find((key) => !this.publishes(key));
      if (lost === undefined) continue;
      const guarded = cluster.enforcers.receiversOf(nodeId).flatMap((id) => cluster.member(id) ?? []);
      const mayGovern = { ...policy.select, meta: {} };
      if ([...cluster.onNode(nodeId), ...guarded].some(({ record }) => selects(mayGovern, record))) {
        return `the policy ${policyKey(policy)} needs meta.${lost}: run \`serve --meta ${lost}\`, or change the policy`;
      }
    }
    return null;
  }

  /** The IDs of the nodes that a caller may know of: for a team, those that run its allocations. */
  nodesIn(view: Pick<View, "seesAll" | "scan">): string[] {
    const { nodeIds, enforcers } = this.#cluster;
    return [...new Set(view.seesAll ? [...nodeIds, ...enforcers.ids] : Array.from(view.scan(), ({ node }) => node.id))];
  }

  publishes(metaKey: string): boolean {
    return publishesMeta(this.#feed.writerSettings?.metaKeys ?? [], metaKey);
  }

  #load(): void {
    this.#cluster = new Cluster(digest, this.#feed.records.values());
    for (const kept of [this.#rows, this.#damaged, this.#metaKeys]) kept.clear();
    this.rulebook.forget();
    this.#apply([...this.#feed.tables].map(([name, table]) => ({ name, rows: [...table], size: table.size })));
  }

  #apply(changes: readonly TableChange[]): void {
    this.rulebook.aroundTables(
      () => {
        for (const { name, rows } of changes) {
          for (const [key, value] of rows) {
            if (name === TABLES.policies) this.#setPolicy(key, value);
            if (name === TABLES.enforcers) this.#cluster.setEnforcer(key, enforcerSchema.safeParse(value).data ?? null);
          }
        }
      },
      changes.some(({ name }) => name === TABLES.policies),
    );
    if (changes.some(({ name }) => name === WRITER_TABLE)) this.rulebook.wakeAll();
  }

  #setPolicy(key: string, value: unknown): void {
    const row = storedPolicySchema.safeParse(value).data;
    for (const kept of [this.#rows, this.#damaged, this.#metaKeys]) kept.delete(key);
    if (row !== undefined) this.#rows.set(key, row);
    else if (value !== null) this.#damaged.add(key);
    const policy = row?.policy ?? null;
    this.#cluster.setPolicy(key, policy);
    const keys = policy === null ? [] : selectorsOf(policy).flatMap(({ meta = {} }) => Object.keys(meta));
    if (policy !== null && keys.length > 0) this.#metaKeys.set(key, { policy, keys });
  }
}

function unknownError(why: string): HttpError {
  return new HttpError(503, "policies_unknown", `the policies are not known: ${why}`);
}

/** The state, for a route that needs it. */
export function enabled(state: PolicyState | undefined): PolicyState {
  if (state !== undefined) return state;
  throw new HttpError(409, "policies_off", "this service does not follow policies: start it with --policies");
}

/** The state, for a route that would give a wrong answer if it took unknown policies for none. */
export function known(state: PolicyState | undefined): PolicyState {
  const { unknown } = enabled(state);
  if (unknown !== null) throw unknownError(unknown);
  return enabled(state);
}
