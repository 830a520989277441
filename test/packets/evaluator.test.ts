import { expect, test } from "vitest";
import { verdict } from "./evaluator.ts";
import { smaller } from "./generate.ts";

const allocation = (job, node, more = {}) => ({
  name: job,
  node,
  workload: {
    namespace: "shop",
    namespaceMeta: { env: "prod" },
    job,
    group: "main",
    meta: {},
    labels: { sql: 5432 },
    ...more,
  },
});
const [api, db] = [allocation("api", "one"), allocation("db", "two")];
const machine = (node) => ({ name: node, node, workload: null });

/** `bodies` is one policy, or several. Those with a `tier` are the operator's. */
function judge(bodies, more = {}) {
  const source = { own: "172.26.64.2", seen: "192.0.2.1" };
  const connection = { from: api, to: db, protocol: "tcp", port: 5432, dialed: { ip: "10.0.0.2", port: 5432 }, source };
  const policies = [bodies].flat().map((body, n) => ({
    namespace: body.tier ? "allocwatch" : "shop",
    name: `policy-${n}`,
    body: { select: body.tier ? { namespace: "*" } : {}, ...body },
  }));
  return verdict(policies, { ...connection, ...more });
}
const tier =
  (tier) =>
  (action, more = {}) => ({ tier, ingress: [{ action, from: ["any"] }], ...more });
const [admin, baseline] = [tier("admin"), tier("baseline")];
const closed = { ingress: [] };
const operators = allocation("service", "two", { namespace: "allocwatch" });
const admit = (peer, ports?) => ({ ingress: [{ from: [peer], ports }] });

test.for([
  ["a policy that selects neither end", "pass", { select: { job: "web" }, ingress: [] }],
  ["no rules", "drop", { ingress: [] }],
  ["an audit", "pass", { ingress: [], mode: "audit" }],
  ["a peer and a label", "pass", admit({ job: ["api", "web"] }, ["sql"])],
  ["the port over another protocol", "drop", admit({ job: "api" }, ["5432/udp", "icmp"])],
  ["a range that ends just short", "drop", admit({}, ["5000-5431"])],
  ["a peer in another namespace", "drop", admit({ namespace: "ops" })],
  ["any value of a meta key that it lacks", "drop", admit({ "meta.role": "*" })],
  ["ingress without the sender's egress", "drop", { ...admit({}), egress: [] }],
  ["a CIDR with the sender's node", "pass", admit({ cidr: "192.0.2.0/24" })],
  ["an exception to it", "drop", admit({ cidr: "192.0.2.0/24", except: ["192.0.2.1/32"] })],
  ["a CIDR of the other family", "drop", admit({ cidr: "::/0" })],
  ["the receiver's own node", "pass", { ingress: [] }, { from: machine("two") }],
  ["egress to the sender's own node", "drop", { egress: [{ to: [{}] }] }, { to: machine("one") }],
  ["a node that an allowed sender is behind", "drop", admit({ job: "api" }), { from: machine("one") }],
  ["a named node", "pass", admit({ node: "o*" }), { from: machine("one") }],
  ["an allocation on a named node", "drop", admit({ node: "one" })],
  ["egress to `own-node`", "pass", { egress: [{ to: ["own-node"] }] }, { to: machine("one") }],
  ["another node for `own-node`", "drop", { egress: [{ to: ["own-node"] }] }, { to: machine("two") }],
  ["the port over SCTP", "drop", admit("any", ["5432/sctp"])],
  ["an exception to a selector", "drop", admit({ except: [{ job: "api" }] })],
  ["a namespace's meta", "pass", admit({ "namespace.meta.env": "prod" })],
  ["an admin's denial of what a team allows", "drop", [admin("deny"), admit("any")]],
  ["an admin's allowance of what a team closes", "pass", [admin("allow"), closed]],
  ["a pass before a denial", "pass", [admin("pass"), admin("deny")]],
  ["a pass to a team that closes", "drop", [admin("pass"), admin("allow"), closed]],
  ["a lower priority with a later name", "drop", [admin("allow"), admin("deny", { priority: 99 })]],
  ["a team's allowance before the baseline", "pass", [baseline("deny"), admit("any")]],
  ["a team's audit before the baseline", "drop", [baseline("deny"), { ...admit("any"), mode: "audit" }]],
  ["an admin's audit", "pass", admin("deny", { mode: "audit" })],
  ["a pattern for the operator's namespace", "pass", admin("deny"), { to: operators }],
  ["a relative peer", "drop", { tier: "admin", ingress: [{ action: "deny", from: [{ job: "api" }] }] }],
  [
    "a CIDR with a neighbour whom the node hides",
    "either",
    admit({ cidr: "192.0.2.0/24" }),
    { to: allocation("db", "one") },
  ],
])("the evaluator, given %s, says %s", ([, expected, body, more]) => {
  expect(judge(body, more)).toBe(expected);
});

test("a smaller set never has an empty list of peers, ports or a cluster policy's rules, which would be invalid", () => {
  expect([...smaller([{ ingress: [{ from: ["a", "b"], ports: [1] }] }])]).toEqual([
    [],
    [{ ingress: [] }],
    [{ ingress: [{ from: ["b"], ports: [1] }] }],
    [{ ingress: [{ from: ["a"], ports: [1] }] }],
  ]);
  expect([...smaller([admin("deny")])]).toEqual([[]]);
});
