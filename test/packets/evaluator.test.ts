import { expect, test } from "vitest";
import { verdict } from "./evaluator.ts";
import { smaller } from "./generate.ts";

const allocation = (job, node, more = {}) => ({
  name: job,
  node,
  workload: { namespace: "shop", job, group: "main", meta: {}, labels: { sql: 5432 }, behindNode: false, ...more },
});
const [api, db] = [allocation("api", "one", { behindNode: true }), allocation("db", "two")];
const machine = (node) => ({ name: node, node, workload: null });

function judge(body, more = {}) {
  const source = { own: "172.26.64.2", seen: "192.0.2.1" };
  const connection = { from: api, to: db, protocol: "tcp", port: 5432, dialed: { ip: "10.0.0.2", port: 5432 }, source };
  const policy = { namespace: "shop", name: "only", body: { select: {}, ...body } };
  return verdict([policy], { ...connection, ...more }, [api, db]);
}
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
  ["a node that an allowed sender is behind", "either", admit({ job: "api" }), { from: machine("one") }],
  ["any other node", "drop", admit({ job: "api" }), { from: machine("three") }],
])("the evaluator, given %s, says %s", ([, expected, body, more]) => {
  expect(judge(body, more)).toBe(expected);
});

test("a smaller set never has an empty list of peers or ports, which would be invalid", () => {
  expect([...smaller([{ ingress: [{ from: ["a", "b"], ports: [1] }] }])]).toEqual([
    [],
    [{ ingress: [] }],
    [{ ingress: [{ from: ["b"], ports: [1] }] }],
    [{ ingress: [{ from: ["a"], ports: [1] }] }],
  ]);
});
