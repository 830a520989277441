import { describe, expect, test } from "vitest";
import { parsePolicy } from "../../src/policy/parse.ts";

// Cluster policies, the peers that came with them, and what is left of a policy that is not valid.

const parse = (text, namespace = "allocwatch") =>
  parsePolicy(text, { namespace, name: "p", publishes: (key) => key === "role", operatorNamespace: "allocwatch" });
const HEAD = 'tier: admin\nselect: { namespace: "*" }\n';
const withRule = (rule) => `${HEAD}egress:\n  - ${rule}\n`;
const withPeer = (peer) => withRule(`to: [${peer}]`);
const VALID = withPeer("any");

test("reads every part of a cluster policy", () => {
  const { policy } = parse(`tier: baseline
priority: 0
select: { namespace.meta.zone: pci, except: [{ job: scanner }] }
ingress:
  - { action: pass, from: [{ job: "*", except: [{ namespace: lab, meta.role: test }] }], ports: [9003/sctp] }
  - { action: deny, from: [any, own-node, { node: [edge-*, db1] }] }`);
  expect(policy).toMatchObject({ tier: "baseline", priority: 0, egress: null, mode: "enforce" });
  expect(policy.select).toEqual({
    namespace: ["*"],
    namespaceMeta: { zone: ["pci"] },
    except: [{ namespace: ["*"], job: ["scanner"] }, { namespace: ["allocwatch"] }],
  });
  expect(policy.ingress).toEqual([
    {
      line: 5,
      action: "pass",
      selectors: [{ namespace: [], job: ["*"], except: [{ namespace: ["lab"], meta: { role: ["test"] } }] }],
      ranges: [],
      ports: [{ protocol: "sctp", from: 9003, to: 9003 }],
    },
    {
      line: 6,
      action: "deny",
      selectors: [],
      ranges: [],
      any: true,
      ownNode: true,
      nodes: ["db1", "edge-*"],
      ports: null,
    },
  ]);
});

test("the priority is 100 if left out, and only its own name selects the operator's namespace", () => {
  expect(parse(VALID).policy.priority).toBe(100);
  expect(parse(VALID.replace('"*"', "alloc*")).policy.select.except).toEqual([{ namespace: ["allocwatch"] }]);
  expect(parse(VALID.replace('"*"', "[allocwatch, shop]")).policy.select.except).toBeUndefined();
});

test.each([
  ["a misspelt tier", VALID.replace("admin", "Admin"), 1, "write admin"],
  ["the teams' tier", VALID.replace("admin", "team"), 1, "write admin or baseline"],
  ...["-1", "1001", "1.5", "010", "high"].map((text) => [
    `the priority ${text}`,
    `${VALID}priority: ${text}`,
    5,
    "0 to 1000",
  ]),
  ["a priority with no tier", "select: {}\negress: []\npriority: 1", 3, "which have a `tier`"],
  [
    "an action with no tier",
    "select: {}\negress: [{ action: deny, to: [any] }]",
    2,
    "only the rules of a cluster policy",
  ],
  ["a select with no namespace", VALID.replace('namespace: "*"', "job: db"), 2, 'write `namespace: "*"`'],
  ["no rules", `${HEAD}ingress: []`, 3, "write `ingress: [{ action: deny, from: [any] }]`"],
  ["Kubernetes' word for an action", withRule("{ action: Accept, to: [any] }"), 4, "write allow, deny or pass"],
  ["a misspelt peer", withPeer("own_node"), 4, "did you mean own-node?"],
  ["a node with a job", withPeer("{ node: a, job: b }"), 4, "make them two peers"],
  ["a label for a node", withRule("{ to: [own-node], ports: [dns] }"), 4, "a node has no port with the label"],
  ["an exception of everyone", withPeer("{ job: a, except: [{}] }"), 4, "would leave nobody"],
  ["a range out of a selector", withPeer("{ job: a, except: [10.0.0.0/8] }"), 4, "ranges out of a `cidr`"],
  [
    "an exception within an exception",
    withPeer("{ except: [{ job: a, except: [{ group: b }] }] }"),
    4,
    "unknown key `except`",
  ],
  ["an unpublished key in an exception", withPeer("{ except: [{ meta.team: a }] }"), 4, "--meta team"],
  ["a namespace's meta without `meta`", withPeer("{ namespace.zone: pci }"), 4, "`namespace.meta.KEY`"],
])("%s is refused, with the line and the fix", (_, text, line, fix) => {
  expect(parse(text)).toMatchObject({ policy: null, mistakes: [{ line, message: expect.stringContaining(fix) }] });
});

describe("of a policy with a mistake", () => {
  const TEAM =
    "select: { job: db }\ningress:\n  - from: [{ job: api }]\n  - from: [{ job: web }]\n    ports: [80, 81]\n";
  const lines = ({ incomplete }) => incomplete && (incomplete.ingress ?? incomplete.egress).map(({ line }) => line);

  test.each([
    ["a port", TEAM.replace("81", "99999"), [3]],
    ["the key `ports`", TEAM.replace("ports", "prots"), [3]],
    ["one of two peers", TEAM.replace("{ job: web }", "{ job: web }, { jbo: x }"), [3]],
    ["a key at the top", `${TEAM}maxstale: 1m`, [3, 4]],
    ["a direction with nothing after it", "select: { job: db }\ningress:", []],
  ])("in %s, only the faulty rule is lost", (_, text, left) => {
    expect(lines(parse(text, "shop"))).toEqual(left);
  });

  test.each([
    ["`select`", TEAM.replace("job: db", "jbo: db"), "shop"],
    ["its only direction", TEAM.replace("ingress", "ingres"), "shop"],
    ["the YAML", `${TEAM}  ]`, "shop"],
    ["its tier", VALID.replace("admin", "admn"), "allocwatch"],
    ["having a tier outside the operator's namespace", VALID, "shop"],
  ])("in %s, nothing is left", (_, text, namespace) => {
    expect(parse(text, namespace)).toMatchObject({ policy: null, incomplete: null });
  });

  test("a rule that denies still denies what could be read, and one that passes is lost", () => {
    const text = withRule(
      "{ action: pass, to: [any, nobody] }\n  - { action: deny, to: [{ cidr: 10.0.0.0/8 }, { cidr: x }] }",
    );
    expect(parse(text).incomplete.egress).toMatchObject([{ action: "deny", ranges: [{ cidr: "10.0.0.0/8" }] }]);
  });
});
