import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { pino } from "pino";
import { Registry } from "prom-client";
import { onTestFinished } from "vitest";
import { Grant } from "../../src/api/access/grant.ts";
import { Rights } from "../../src/api/access/rights.ts";
import { Controller } from "../../src/controller/controller.ts";
import { Denials } from "../../src/controller/denials/denials.ts";
import { Enforcers } from "../../src/controller/enforcers.ts";
import { DiskDenials } from "../../src/feed/denials.ts";
import { Feed } from "../../src/feed/feed.ts";
import { MemoryReports } from "../../src/feed/reports.ts";
import { diffTables } from "../../src/feed/tables.ts";
import { WRITER_TABLE, writerTable } from "../../src/feed/writer-settings.ts";
import { nextIndex } from "../../src/model/message.ts";
import { policyKey } from "../../src/policy/policy.ts";
import { served } from "../api/served.ts";
import { until } from "../lab/until.ts";
import { batch, filed } from "../model/samples.ts";
import { listed, node, REPORT, readUpdate, stored } from "./samples.ts";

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

/** What `Enforcers` needs of a writer that has read its policies. */
export const WRITER = {
  log: pino({ level: "silent" }),
  canHear: () => true,
  recall() {},
  mayAdmit: () => true,
  silenceChanged() {},
};

/** The real routes and the writer's intake of reports, over a feed that the test writes. Nodes 1 to 3 enforce. */
export async function servedPolicies(records, policies = [], { timeoutMs = 600_000, dataDir, ...context } = {}) {
  const feed = new Feed({ ms: 3_600_000, events: 1_000 }, null);
  let stale = false;
  const refresh = () => feed.setFreshness({ stale, problem: null, sources: [NOMAD] });
  refresh();
  feed.replace(nextIndex(0), filed(records));
  const setTable = (name, rows) => feed.apply(batch(feed.index), diffTables(feed.tables, new Map([[name, rows]])));
  const setPolicies = (...all) => setTable("policies", new Map(all.map((each) => [policyKey(each), stored(each)])));
  setTable(WRITER_TABLE, writerTable({ metaKeys: ["role"], policies: true }));
  setTable("nodes", new Map([1, 2, 3, 4].map(listed)));
  setTable("namespaces", new Map(records.map(({ namespace }) => [namespace, {}])));
  setPolicies(...policies);

  const [registry, stop] = [new Registry(), new AbortController()];
  const logged = [];
  const log = pino({}, { write: (line) => logged.push(JSON.parse(line)) });
  const directory = dataDir ?? mkdtempSync(join(tmpdir(), "denials-"));
  const store = new DiskDenials(directory, log);
  const controller = new Controller(feed, new MemoryReports(), new Denials(store, registry, log), registry);
  const idsOnNode = (nodeId) => [...feed.records.values()].flatMap(({ id, node }) => (node.id === nodeId ? id : []));
  const enforcers = new Enforcers(
    { table: (name) => feed.table(name), setTable, idsOnNode },
    { ...WRITER, agents: controller.agents, timeoutMs },
  );
  const running = Promise.all([controller.run(stop.signal), enforcers.run(true, stop.signal)]);
  enforcers.setNodes(new Map());
  const refreshing = setInterval(refresh, 500);
  onTestFinished(async () => {
    clearInterval(refreshing);
    stop.abort();
    await running;
    rmSync(directory, { recursive: true, force: true });
  });
  const api = await served(null, { feed, callers, policies: controller, ...context });

  async function send(method, path, body, headers = {}) {
    const init = { method, body: JSON.stringify(body), headers: { "content-type": "application/json", ...headers } };
    const response = await fetch(api.url + path, init);
    return { status: response.status, body: await response.json() };
  }
  const report = (number, fields) =>
    send("PUT", `/v1/node/n${number}/enforcement`, { ...REPORT, addresses: [node(number).address], ...fields });
  /** Resolves once the node has a row, and so is given rules. */
  const rulesOf = (number) =>
    until(async () => {
      const response = await fetch(`${api.url}/v1/node/n${number}/rules`);
      return readUpdate(await response.text()).rules;
    });
  /** Does what a node's agent does: takes its rules, and reports them as applied. */
  async function enforce(number, fields = {}) {
    const { index } = await rulesOf(number);
    return report(number, { index, settled: index, ...fields });
  }
  const settle = () => Promise.all([1, 2, 3].map((number) => enforce(number)));
  for (const number of [1, 2, 3]) await report(number);
  for (const number of [1, 2, 3]) await rulesOf(number);
  await settle();

  return {
    ...{
      feed,
      registry,
      logged,
      directory,
      store,
      url: api.url,
      get: api.get,
      park: api.park,
      send,
      report,
      rulesOf,
      enforce,
      settle,
      setPolicies,
      setTable,
    },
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
