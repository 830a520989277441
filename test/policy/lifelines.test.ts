import { expect, test } from "vitest";
import { footingOf } from "../../src/cli/serve/policies.ts";
import { Draft } from "../../src/controller/draft.ts";
import { Lifelines, routesOf } from "../../src/controller/lifelines.ts";
import { Survey } from "../../src/controller/survey.ts";
import { parseRedisUrl } from "../../src/feed/redis/url.ts";
import { parseEndpoint } from "../../src/http/endpoint.ts";
import { servedPolicies } from "./rig.ts";
import { cluster, workload } from "./samples.ts";
import { Simulation } from "./simulation.ts";

// The service runs as two replicas on `bridge` in `default`, and Redis in `data`. Nomad is outside.

const RECORDS = [
  workload("watch-1", 1, ["172.26.64.2"], { ports: { http: [4656, 24656] } }),
  workload("watch-2", 2, ["172.26.64.2"], { ports: { http: [4656, 24657] } }),
  workload("agent-1", 3, [], { namespace: "system", addressStatus: "host", ports: { http: [4657, 4657] } }),
  workload("redis-1", 3, ["172.26.64.2"], { namespace: "data", ports: { db: [6379, 26379] } }),
];
const FOOTING = { allocationId: "watch-1", port: 4656, upstreams: [], agentPort: null };
const ROUTES = [
  { name: "Nomad", ip: "198.51.100.1", port: 4646, localIp: "198.51.100.9" },
  { name: "Redis", ip: "192.0.2.3", port: 26379, localIp: "198.51.100.9" },
];
const baseline = (select, rules) => `tier: baseline\nselect: ${select}\n${rules}`;
const ALL = '{ namespace: "*" }';
const NO_INGRESS = "ingress: [{ action: deny, from: [any] }]";
const egress = (allowed = "") => `egress: [${allowed}{ action: deny, to: [any] }]`;
const TO_UPSTREAMS = "{ to: [{ cidr: 198.51.100.1 }], ports: [4646] }, { to: [{ namespace: data }], ports: [db] }, ";

test.each([
  ["all ingress", baseline(ALL, NO_INGRESS), {}, ["Redis", "its agents"]],
  ["all egress", baseline(ALL, egress()), {}, ["Nomad", "Redis"]],
  ["one port", baseline(ALL, "egress: [{ action: deny, to: [any], ports: [6379] }]"), {}, ["Redis"]],
  ["Nomad's range", baseline(ALL, "egress: [{ action: deny, to: [{ cidr: 198.51.100.0/24 }] }]"), {}, ["Nomad"]],
  [
    "the port of an agent with no cgroup",
    baseline("{ namespace: system }", NO_INGRESS),
    { agentPort: 4657 },
    ["its agents"],
  ],
  ["the same, without --agent-url", baseline("{ namespace: system }", NO_INGRESS), {}, []],
  ["all other egress", baseline(ALL, egress(TO_UPSTREAMS)), {}, []],
  ["all other egress, with --agent-url", baseline(ALL, egress(TO_UPSTREAMS)), { agentPort: 4657 }, ["its agents"]],
  [
    "other jobs",
    baseline('{ namespace: "*", except: [{ job: [watch, redis] }] }', `${NO_INGRESS}\n${egress()}`),
    {},
    [],
  ],
  [
    "all but the nodes",
    baseline("{ namespace: default }", NO_INGRESS.replace("[{", '[{ from: [{ node: "*" }] }, {')),
    {},
    [],
  ],
  [
    "all, with the service outside Nomad",
    baseline(ALL, `${NO_INGRESS}\n${egress()}`),
    { allocationId: undefined },
    ["Redis"],
  ],
])("a cluster policy that denies %s", (_, text, footing, lost) => {
  const { index } = new Simulation(RECORDS);
  const [survey, next] = [new Survey(index, () => true), cluster("closed", text)];
  const lifelines = new Lifelines(index, "allocwatch/closed", ({ identity }) =>
    new Draft(survey).policiesAfter(identity, { ...next, old: null, next }),
  );
  const steps = lifelines.cut({ ...FOOTING, ...footing }, ROUTES, "enforce");
  let step = steps.next();
  while (!step.done) step = steps.next();
  expect(step.value.map(({ message }) => /off from (.*?):/.exec(message)[1])).toEqual(lost);
});

test("a preview refuses that, and a deletion that does the same; it warns of an audit and of a team's policy", async () => {
  const open = cluster("open", `tier: admin\nselect: ${ALL}\ningress: [{ from: [{ node: "*" }], ports: [http] }]`);
  const rig = await servedPolicies(RECORDS, [], { footing: FOOTING });
  const preview = async (name, text, namespace = "allocwatch") => {
    const { mistakes, warnings } = (await rig.send("POST", "/v1/policies/preview", { namespace, name, text })).body;
    return [mistakes, warnings].map((all) => all.map(({ line, message }) => `${line}: ${message}`));
  };
  const cut = (pattern) => [expect.stringMatching(pattern)];
  const text = baseline(ALL, NO_INGRESS);
  expect(await preview("closed", text)).toEqual([
    cut(
      /^3: .* off from its agents: it denies the ingress of default\/watch.web on port 4656\. Allow .* namespace allocwatch$/,
    ),
    [],
  ]);
  expect(await preview("closed", `${text}\nmode: audit`)).toEqual([[], cut(/^3: once it is enforced, this would cut/)]);
  expect(await preview("own", "select: {}\ningress: []", "default")).toEqual([[], cut(/off from its agents/)]);

  rig.setPolicies(open);
  expect(await preview("closed", text)).toEqual([[], []]);
  rig.setPolicies(open, cluster("closed", text));
  expect(await preview("open", null)).toEqual([cut(/^null: .* by a rule of allocwatch\/closed/), []]);
});

test("the service finds its routes from its own settings", async () => {
  const nomad = ["unix:///run/api.sock", "https://127.0.0.2"].map((text) => parseEndpoint(text, "", { port: 4646 }));
  const footing = footingOf(4656, nomad, parseRedisUrl("redis://127.0.0.1:7000"), "http://{address}:4657");
  expect(footing.agentPort).toBe(4657);
  expect(await routesOf(footing)).toEqual([
    { name: "Nomad", ip: "127.0.0.2", port: 443, localIp: "127.0.0.1" },
    { name: "Redis", ip: "127.0.0.1", port: 7000, localIp: "127.0.0.1" },
  ]);
});
