import { describe, test } from "vitest";
import { NETWORKS, World } from "./world.ts";

// One test for each of the 48 cases of Kubernetes' NetworkPolicy suite, test/e2e/network/netpol, in our format.

const into = (rules, select = "{ job: a }") => `select: ${select}\ningress: [${rules}]`;
const outOf = (rules, select = "{ job: a }") => `select: ${select}\negress: [${rules}]`;
const ALL = "{}";
const [TO_A, TO_X, FROM_A, FROM_X] = ["* > x/a", "* > x/*", "x/a > *", "x/* > *"];
const TEAM_Y = "namespace.meta.team: y";
const NOT_X = 'namespace: "*", except: [{ namespace.meta.team: x }]';

/** The suite repeats these for each protocol. */
const inEach = (protocol) => [
  [`no ingress to a namespace, on ${protocol}`, into("", ALL), [`80/${protocol}`, [TO_X]]],
  [
    `one port for one namespace, on ${protocol}`,
    into(`{ from: [{ ${TEAM_Y} }], ports: [81/${protocol}] }`),
    [`81/${protocol}`, [TO_A], ["y/* > *"]],
  ],
  [
    `one job of another namespace, on ${protocol}`,
    into(`{ from: [{ ${TEAM_Y}, job: a }] }`),
    [`80/${protocol}`, [TO_A], ["y/a > *"]],
  ],
];

/** A name, one policy in the namespace x, and the arguments of each `World.expect`. */
const OF_ONE_POLICY = [
  ...["tcp", "udp", "sctp"].flatMap(inEach),
  ["nothing in or out of a namespace", `${into("", ALL)}\negress: []`, [80, [TO_X, FROM_X]]],
  ["one job of its own namespace", into("{ from: [{ job: b }] }"), [80, [TO_A], ["x/b > *"]]],
  ["every namespace", into('{ from: [{ namespace: "*" }] }'), [80]],
  ["one namespace, by its meta", into(`{ from: [{ ${TEAM_Y} }] }`), [80, [TO_A], ["y/* > *"]]],
  ["one namespace, by its name", into("{ from: [{ namespace: y }] }"), [80, [TO_A], ["y/* > *"]]],
  ["a list of jobs", into("{ from: [{ job: [b] }] }"), [80, [TO_A], ["x/b > *"]]],
  ["a list of namespaces", into("{ from: [{ namespace.meta.team: [y] }] }"), [80, [TO_A], ["y/* > *"]]],
  ["other namespaces, or one job", into(`{ from: [{ ${NOT_X} }, { job: b }] }`), [80, ["x/c > x/a"]]],
  ["one job of the other namespaces", into(`{ from: [{ ${NOT_X}, job: b }] }`), [80, [TO_A], ["y/b > *", "z/b > *"]]],
  ["two jobs of the other namespaces", into(`{ from: [{ ${NOT_X}, job: [b, c] }] }`), [80, ["x/* > x/a", "*/a > x/a"]]],
  ["either of two peers", into("{ from: [{ job: b }, { job: c }] }"), [80, [TO_A], [FROM_X]]],
  ["anyone", into("{ from: [any] }", ALL), [80], [81]],
  ["anyone, on a port's label", into("{ from: [any], ports: [alt] }", ALL), [81], [80, [TO_X]]],
  [
    "one namespace, on a port's label",
    into(`{ from: [{ ${TEAM_Y} }], ports: [web] }`),
    [80, [TO_A], ["y/* > *"]],
    [81, [TO_A]],
  ],
  ["egress to anyone, on a port's label", outOf("{ to: [any], ports: [web] }", ALL), [80], [81, [FROM_X]]],
  ["its own namespace alone", into("{ from: [{}] }", ALL), [80, [TO_X], [FROM_X]]],
  ["no egress from a job", outOf(""), [80, [FROM_A]]],
  ["no egress from a namespace", outOf("", ALL), [80, [FROM_X]]],
  [
    "both directions in one policy",
    `${into("{ from: [{ job: b }] }")}\negress: [{ to: [any], ports: [80] }]`,
    [80, [TO_A], ["x/b > *"]],
    [81, [TO_A, FROM_A], ["x/b > *"]],
  ],
  ["egress to one job of another namespace", outOf(`{ to: [{ ${TEAM_Y}, job: a }] }`), [80, [FROM_A], ["* > y/a"]]],
  [
    "egress to all namespaces but one",
    outOf('{ to: [{ namespace: "*", except: [{ namespace: y }] }] }'),
    [80, ["x/a > y/*"]],
  ],
  ["every port of one protocol", into("{ from: [any], ports: [1-65535] }"), [80], ["80/udp", [TO_A]]],
  ["a rule for SCTP closes the other ports", into("{ from: [any], ports: [80/sctp] }"), [81, [TO_A]]],
  ["a rule for UDP opens no TCP", into("{ from: [any], ports: [81/udp] }"), [81, [TO_A]]],
];

const worldOn = (network) => new World(network, ["x", "y", "z"], ["a", "b", "c"]);

describe.each(NETWORKS)("on a %s network", (network) => {
  const within = (name, steps) => test(name, () => steps(worldOn(network)));

  for (const [name, text, ...checks] of OF_ONE_POLICY) {
    within(name, (world) => {
      world.apply("x/p", text);
      for (const check of checks) world.expect(...check);
    });
  }

  within("one job opened in a closed namespace", (world) => {
    world.apply("x/closed", into("", ALL));
    world.apply("x/a", into('{ from: [{ namespace: "*" }] }'));
    world.expect(80, [TO_X], [TO_A]);
  });

  within("two policies add up their ports", (world) => {
    world.apply("x/first", into(`{ from: [{ ${TEAM_Y} }], ports: [81] }`));
    world.expect(81, [TO_A], ["y/* > *"]);
    world.expect(80, [TO_A]);
    world.apply("x/second", into(`{ from: [{ ${TEAM_Y} }], ports: [80] }`));
    world.expect(80, [TO_A], ["y/* > *"]);
  });

  for (const [direction, policyOf, peers, closed] of [
    ["ingress", into, "from", TO_X],
    ["egress", outOf, "to", FROM_X],
  ]) {
    within(`a second policy opens all ${direction}`, (world) => {
      world.apply("x/first", policyOf(`{ ${peers}: [any], ports: [80] }`, ALL));
      world.expect(81, [closed]);
      world.apply("x/second", policyOf(`{ ${peers}: [any] }`, ALL));
      world.expect(81);
    });
  }

  within("a policy is changed", (world) => {
    world.apply("x/p", into("{ from: [any] }", ALL));
    world.expect(81);
    world.apply("x/p", into("", ALL));
    world.expect(81, [TO_X]);
  });

  within("a policy is deleted", (world) => {
    world.apply("x/p", `${into("", ALL)}\negress: []`);
    world.expect(80, [TO_X, FROM_X]);
    world.delete("x/p");
    world.expect(80);
  });

  within("a namespace's meta makes it a peer", (world) => {
    world.apply("x/p", into("{ from: [{ namespace.meta.trust: full }] }"));
    world.expect(80, [TO_A]);
    world.setNamespaceMeta("y", { team: "y", trust: "full" });
    world.expect(80, [TO_A], ["y/* > *"]);
  });

  within("a job's meta makes it a peer", (world) => {
    world.apply("x/p", into("{ from: [{ job: b, meta.trust: full }] }"));
    world.expect(80, [TO_A]);
    world.setJobMeta("x/b", { trust: "full" });
    world.expect(80, [TO_A], ["x/b > *"]);
  });

  within("a job's meta has it selected", (world) => {
    world.apply("x/p", into("", "{ meta.zone: closed }"));
    world.expect(80);
    world.setJobMeta("x/a", { zone: "closed" });
    world.expect(80, [TO_A]);
  });

  within("a receiver's consent does not open the sender's egress", (world) => {
    world.apply("x/p", outOf(`{ to: [{ ${TEAM_Y}, job: a }] }`));
    for (const job of ["a", "b"])
      world.apply(`y/${job}`, into("{ from: [{ namespace: x, job: a }] }", `{ job: ${job} }`));
    world.expect(80, [FROM_A, "* > y/a", "* > y/b"], ["x/a > y/a"]);
  });

  within("each direction has a policy of its own", (world) => {
    world.apply("x/out", outOf("{ to: [any] }"));
    world.expect(80);
    world.apply("x/in", into(""));
    world.expect(80, [TO_A]);
  });

  within("a rule for SCTP opens no TCP", (world) => {
    world.apply("x/closed", into("", ALL));
    world.apply("x/a", into("{ from: [any], ports: [81/sctp] }"));
    world.expect(81, [TO_X]);
  });
});

describe("where every allocation has an address of its own", () => {
  const allButB = (world) => outOf(`{ to: [{ cidr: 0.0.0.0/4, except: [${world.ipOf("x/b")}] }] }`);

  test("egress to one address", () => {
    const world = worldOn("routed");
    world.apply("x/p", outOf(`{ to: [{ cidr: ${world.ipOf("y/b")} }] }`));
    world.expect(80, [FROM_A], ["* > y/b"]);
  });

  test("egress to a range with a hole", () => {
    const world = worldOn("routed");
    world.apply("x/p", allButB(world));
    world.expect(80, ["x/a > x/b"]);
  });

  test("a hole in one rule does not keep another from allowing it", () => {
    const world = worldOn("routed");
    const onlyB = outOf(`{ to: [{ cidr: ${world.ipOf("x/b")} }] }`);
    world.apply("x/p", allButB(world));
    world.expect(80, ["x/a > x/b"]);
    world.apply("x/b", onlyB);
    world.expect(80);
    world.delete("x/p");
    world.expect(80, [FROM_A], ["* > x/b"]);
  });
});
