import { pino } from "pino";
import { Registry } from "prom-client";
import { onTestFinished } from "vitest";
import { Grant } from "../../src/api/access/grant.ts";
import { Rights } from "../../src/api/access/rights.ts";
import { PolicyState } from "../../src/api/policies/state.ts";
import { EnforcerIntake } from "../../src/controller/enforcer-intake.ts";
import { Feed } from "../../src/feed/feed.ts";
import { MemoryReports } from "../../src/feed/reports.ts";
import { diffTables } from "../../src/feed/tables.ts";
import { WRITER_TABLE, writerTable } from "../../src/feed/writer-settings.ts";
import { nextIndex } from "../../src/model/message.ts";
import { policyKey } from "../../src/policy/policy.ts";
import { served } from "../api/served.ts";
import { batch } from "../model/samples.ts";
import { node, REPORT } from "./samples.ts";

const NOMAD = {
  name: "nomad",
  state: "ok",
  message: null,
  answeredAt: null,
  nodes: [],
};

/** The header `x-team` stands for a token that reads that one namespace. */
const callers = {
  admit: async ({ "x-team": team }) =>
    new Grant(team ? new Rights({ namespaces: [team], own: null, equalsService: false }) : Rights.ALL),
};

/** The real routes and the writer's intake of reports, over a feed that the test writes. Nodes 1 to 3 enforce. */
export async function servedPolicies(records, policies = []) {
  const feed = new Feed({ ms: 3_600_000, events: 1_000 }, null);
  let stale = false;
  const refresh = () => feed.setFreshness({ stale, problem: null, sources: [NOMAD] });
  refresh();
  feed.replace(nextIndex(0), new Map(records.map((record) => [record.id, record])));
  const setTable = (name, rows) => feed.apply(batch(feed.index), diffTables(feed.tables, new Map([[name, rows]])));
  const setPolicies = (...all) => {
    const row = (policy) => ({ ...policy, createIndex: 1, modifyIndex: 1, mistakes: [], policy });
    setTable("policies", new Map(all.map((policy) => [policyKey(policy), row(policy)])));
  };
  setTable(WRITER_TABLE, writerTable({ metaKeys: ["role"], policies: true }));
  setPolicies(...policies);

  const [reports, registry, stop] = [new MemoryReports(), new Registry(), new AbortController()];
  const context = { reports, timeoutMs: 60_000, log: pino({ level: "silent" }), recall() {}, mayAdmit: () => true };
  const intake = new EnforcerIntake({ table: (name) => feed.table(name), setTable }, context);
  const running = intake.run(true, stop.signal);
  intake.setNodes([]);
  const refreshing = setInterval(refresh, 500);
  onTestFinished(async () => {
    clearInterval(refreshing);
    stop.abort();
    await running;
  });
  const api = await served(null, { feed, callers, policies: new PolicyState(feed, reports, registry) });

  async function send(method, path, body, headers = {}) {
    const init = { method, body: JSON.stringify(body), headers: { "content-type": "application/json", ...headers } };
    const response = await fetch(api.url + path, init);
    return { status: response.status, body: await response.json() };
  }
  /** Does what a node's agent does: takes its rules, and reports them as applied. */
  async function enforce(number, fields = {}) {
    const { index = null, version = null, guards = [] } = (await api.get(`/v1/node/n${number}/rules`)).body;
    const applied = { index, version, guards: guards.map(({ key }) => key), addresses: [node(number).address] };
    return send("PUT", `/v1/node/n${number}/enforcement`, { ...REPORT, ...applied, ...fields });
  }
  /** Enough rounds for a first report, a guard and the admission that follows it. */
  async function settle() {
    for (let round = 0; round < 3; round++) for (const number of [1, 2, 3]) await enforce(number);
  }
  await settle();

  return {
    ...{ feed, get: api.get, park: api.park, send, enforce, settle, setPolicies },
    metric: async (name) => (await registry.getSingleMetric(`allocwatch_${name}`).get()).values[0].value,
    /** Sets records, or removes those given by ID. */
    publish: (...changes) =>
      feed.apply(
        batch(feed.index, ...changes.map((each) => [feed.records.get(each.id ?? each) ?? null, each.id ? each : null])),
      ),
    setStale(value) {
      stale = value;
      refresh();
    },
  };
}
