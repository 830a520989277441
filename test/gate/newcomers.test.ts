import { expect, test } from "vitest";
import { closedDirections } from "../../src/agent/enforce/gate/newcomer.ts";
import { judgePolicies } from "../../src/cli/doctor/policies.ts";
import { servedPolicies } from "../policy/rig.ts";
import { DB_POLICY, policy, workload } from "../policy/samples.ts";
import { Simulation } from "../policy/simulation.ts";

const NO_EGRESS = "egress: [{ action: deny, to: [any] }]";
const KEEPS_OUT = "ingress: [{ action: deny, from: [{ namespace: open }] }]";

test.each([
  ["a pattern", `select: { namespace: "*" }\n${NO_EGRESS}`, { pci: ["egress"], open: ["egress"], new: ["egress"] }],
  ["a namespace's meta", `select: { namespace.meta.zone: pci }\n${NO_EGRESS}`, { pci: ["egress"], new: ["egress"] }],
  [
    "an exception by meta",
    `select: { namespace: "*", except: [{ namespace.meta.zone: pci }] }\n${NO_EGRESS}`,
    { open: ["egress"], new: ["egress"] },
  ],
  ["a peer that it denies", `select: { namespace: pci }\n${KEEPS_OUT}`, { pci: ["ingress"], open: ["egress"] }],
  ["an audit", `select: { namespace: "*" }\n${NO_EGRESS}\nmode: audit`, {}],
])("by its saved rules, the gate closes for a cluster policy with %s, also in a new namespace", (_, text, closed) => {
  const cluster = new Simulation([workload("db-1", 1, ["10.0.0.1"])]);
  const namespaces = Object.entries({ pci: { zone: "pci" }, open: {}, allocwatch: {} });
  cluster.publish({ namespaces, policies: [policy("p", `tier: admin\n${text}`, "allocwatch")] });
  cluster.settle();
  const { governed } = cluster.nodes.get("n1").rules;
  for (const namespace of ["pci", "open", "new", "allocwatch"]) {
    const newcomer = { namespace, job: "web", parentJob: null, group: "g", meta: {}, ports: [] };
    expect([namespace, closedDirections(newcomer, governed)]).toEqual([namespace, closed[namespace] ?? []]);
  }
});

test("doctor warns of a governed container that passed no gate, though its node's Nomad runs one", async () => {
  const records = [workload("db-1", 1, ["10.0.0.1"]), workload("web-1", 1, ["10.0.0.2"])];
  const rig = await servedPolicies(records, [policy("db", DB_POLICY)]);
  await rig.enforce(1, { gate: true, ungated: records.map(({ id }) => ({ id, kind: "container" })) });
  const warnings = async (headers) =>
    judgePolicies((await rig.get("/v1/status", headers)).body.policies).filter(({ detail }) =>
      detail.includes("no gate"),
    );
  expect(await warnings()).toMatchObject([{ result: "warn", detail: expect.stringMatching(/^1 governed/) }]);
  expect(await warnings({ "x-team": "ops" })).toEqual([]);
});
