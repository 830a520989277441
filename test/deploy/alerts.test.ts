import { readFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import { describeWith, openLab, program, REPO, startNomad, startServe } from "../lab/index.ts";

const describe = await describeWith("promtool", "nomad");
const ALERTS = join(REPO, "deploy/prometheus/alerts.yml");

const denied = (mode) =>
  `allocwatch_policy_denied_packets_total{job="a",namespace="n",exported_job="db",mode="${mode}"}`;

/** Each is a value a minute, for twenty minutes. */
const HEALTHY = {
  [denied("enforce")]: "3x20",
  [denied("audit")]: "0+5x20",
  'allocwatch_writer{job="a",instance="1"}': "1x20",
  'allocwatch_writer{job="a",instance="2"}': "0x20",
  'allocwatch_stale{job="a",instance="1"}': "0x18 1 1",
  'allocwatch_source_up{job="a",source="agents"}': "1x20",
  'allocwatch_conflicts{job="a"}': "0x18 2 2",
  'allocwatch_policies_known{job="a"}': "1x20",
  'allocwatch_policy_nodes_not_enforcing{job="a"}': "0x18 1 1",
  'allocwatch_lag_seconds_bucket{job="a",le="5"}': "0+10x20",
  'allocwatch_lag_seconds_bucket{job="a",le="10"}': "0+10x20",
  'allocwatch_lag_seconds_bucket{job="a",le="+Inf"}': "0+10x20",
};

describe("the Prometheus alerts", () => {
  let lab;
  beforeAll(async () => {
    lab = await openLab();
  });
  afterAll(() => lab?.close());

  test.each([
    ["none while all is well, or was until just now", HEALTHY, undefined],
    ["with no writer", { ...HEALTHY, 'allocwatch_writer{job="a",instance="1"}': "0x20" }, "NoWriter"],
    ["with no replica", {}, "NoWriter"],
    ["when stale", { ...HEALTHY, 'allocwatch_stale{job="a",instance="1"}': "1x20" }, "Stale"],
    ["when agents fail", { ...HEALTHY, 'allocwatch_source_up{job="a",source="agents"}': "0x20" }, "SourceDown"],
    ["on lag", { ...HEALTHY, 'allocwatch_lag_seconds_bucket{job="a",le="5"}': "0+5x20" }, "Lagging"],
    ["on a conflict", { ...HEALTHY, 'allocwatch_conflicts{job="a"}': "2x20" }, "AddressConflict"],
    ["on a skip", { ...HEALTHY, 'allocwatch_malformed_allocations_total{job="a"}': "0x15 1x4" }, "AllocationSkipped"],
    ["with no policies known", { ...HEALTHY, 'allocwatch_policies_known{job="a"}': "0x20" }, "PoliciesUnread"],
    ["on a lost right", { ...HEALTHY, 'allocwatch_policy_problems{job="a"}': "1x20" }, "PoliciesUnread"],
    ["on a bad policy", { ...HEALTHY, 'allocwatch_policies_invalid{job="a"}': "1x20" }, "PolicyInvalid"],
    [
      "on an open job",
      { ...HEALTHY, 'allocwatch_policy_ungoverned_allocations{job="a"}': "1x20" },
      "PolicyNotEnforced",
    ],
    ["on a bare node", { ...HEALTHY, 'allocwatch_policy_nodes_not_enforcing{job="a"}': "1x20" }, "NodeNotEnforcing"],
    ["on more denials", { ...HEALTHY, [denied("enforce")]: "3x15 4x4" }, "PolicyDenials"],
    ["on a job's first and only denials", { ...HEALTHY, [denied("enforce")]: "_x15 3x5" }, "PolicyDenials"],
  ])("fire %s", async (_, series, alert) => {
    const firing = {
      expr: 'count by (alertname) (ALERTS{alertstate="firing"})',
      eval_time: "20m",
      exp_samples: alert ? [{ labels: `{alertname="Allocwatch${alert}"}`, value: 1 }] : [],
    };
    const input_series = Object.entries(series).map(([name, values]) => ({ series: name, values }));
    const tests = [{ interval: "1m", input_series, promql_expr_test: [firing] }];
    const file = lab.host.write("rules-test.yml", JSON.stringify({ rule_files: [ALERTS], tests }));
    expect(await lab.host.run([await program("promtool"), "test", "rules", file])).toContain("SUCCESS");
  });

  test("name only metrics that the service has", async () => {
    const serve = await startServe(lab, { env: (await startNomad(lab)).env, args: ["--policies"] });
    const series = (await serve.api.text("/metrics")).match(/(?<=^|^# TYPE )\w+/gm);
    const named = new Set(readFileSync(ALERTS, "utf8").match(/\ballocwatch_\w+/g));
    expect(named.size).toBe(12);
    for (const name of named) expect(series).toContain(name);
    expect(await serve.metric("allocwatch_source_up", { source: "nomad" })).toBe(1);
  });
});
