import { describe, test } from "vitest";
import { NETWORKS, World } from "./world.ts";

// One test for each of the 24 conformance tests of Kubernetes' ClusterNetworkPolicy, in our format. They try a few pairs,
// and these try all. The policies govern the namespace `home`.

const KEY = "allocwatch/p";
const worldOn = (network) => new World(network, ["home", "friend", "rival", "guest"], ["a", "b"]);
const BOTH = ["ingress", "egress"];
/** For each protocol, a port that the rules name and one that they do not. */
const PORTS = { tcp: ["80", "8080"], udp: ["53/udp", "5353/udp"], sctp: ["9003/sctp", "9005/sctp"] };

/** A rule is an action, a peer or the team of a namespace, and perhaps ports. */
function policyOf(tier, directions, rules, more = {}) {
  const written = (peers) =>
    rules.map(([action, peer, ports]) => ({
      action,
      [peers]: typeof peer === "string" ? [{ "namespace.meta.team": peer }] : peer,
      ports,
    }));
  const sides = directions.map((direction) => [direction, written(direction === "ingress" ? "from" : "to")]);
  return { tier, select: { namespace: "home" }, ...Object.fromEntries(sides), ...more };
}

const pairs = (directions, ...namespaces) =>
  directions.flatMap((direction) =>
    namespaces.map((name) => (direction === "ingress" ? `${name}/* > home/*` : `home/* > ${name}/*`)),
  );

describe.each(NETWORKS)("on a %s network", (network) => {
  describe.each(["admin", "baseline"])("in the %s tier", (tier) => {
    const shapes = [
      ...BOTH.flatMap((direction) => Object.keys(PORTS).map((protocol) => [[direction], [protocol]])),
      [BOTH, Object.keys(PORTS)],
    ];
    test.each(shapes)("the first rule that matches decides %j on %j", (directions, protocols) => {
      const world = worldOn(network);
      const [named, others] = [0, 1].map((i) => protocols.map((protocol) => PORTS[protocol][i]));
      function check(forFriend, forRival, dropped) {
        const rules = [
          ...forFriend.map((action) => [action, "friend"]),
          ...forRival.map((action) => [action, "rival", named]),
          ["allow", "guest", named],
          ["deny", "guest"],
        ];
        world.apply(KEY, policyOf(tier, directions, rules));
        for (const port of named) world.expect(port, pairs(directions, ...dropped));
        const onAllPorts = dropped.filter((name) => name === "friend");
        for (const port of others) world.expect(port, pairs(directions, "guest", ...onAllPorts));
      }
      check(["allow", "deny", "pass"], ["deny", "pass"], ["rival"]);
      check(["deny", "allow", "pass"], ["deny", "pass"], ["friend", "rival"]);
      check(["pass", "allow", "deny"], ["pass", "deny"], []);
    });

    const labelled = tier === "admin" ? { ingress: "udp", egress: "tcp" } : { ingress: "tcp", egress: "udp" };
    test.each(Object.entries(labelled))("a port's label counts in %s, on %s", (direction, protocol) => {
      const world = worldOn(network);
      const label = protocol === "tcp" ? "web" : "dns/udp";
      world.apply(
        KEY,
        policyOf(
          tier,
          [direction],
          [
            ["allow", "guest", [label]],
            ["deny", "guest"],
          ],
        ),
      );
      world.expect(PORTS[protocol][0]);
      world.expect(PORTS[protocol][1], pairs([direction], "guest"));
    });

    test("nodes are peers", () => {
      const world = worldOn(network);
      const nodes = [{ node: "*" }];
      const rest = [...nodes, { cidr: "0.0.0.0/0" }, { cidr: "::/0" }];
      const rules = [
        ["allow", nodes, [tier === "admin" ? 34345 : "34345-34346"]],
        ["pass", nodes, ["34347/udp"]],
        ["deny", rest],
      ];
      world.apply(KEY, policyOf(tier, ["egress"], rules));
      for (const port of [34345, "34347/udp"]) world.expectAtNodes("home/a", port, true);
      world.expectAtNodes("home/a", 34346, tier === "baseline");
      for (const port of [34347, "34349/udp", "34345/sctp"]) world.expectAtNodes("home/a", port, false);
    });
  });

  test("the admin tier comes before a team's policy, and the baseline after it", () => {
    const world = worldOn(network);
    const admin = (ingress, egress) => ({
      ...policyOf("admin", ["ingress"], [[ingress, "rival"]]),
      ...policyOf("admin", ["egress"], [[egress, "rival"]]),
    });
    const others = pairs(BOTH, "home", "friend", "guest");
    const rival = [{ namespace: "rival" }];
    world.apply("allocwatch/last", policyOf("baseline", BOTH, [["deny", "rival"]]));
    world.apply("home/own", { select: {}, ingress: [{ from: rival }], egress: [{ to: rival }] });
    world.apply(KEY, admin("deny", "deny"));
    world.expect(80, [...others, ...pairs(BOTH, "rival")]);
    world.apply(KEY, admin("pass", "deny"));
    world.expect(80, [...others, ...pairs(["egress"], "rival")]);
    world.apply(KEY, admin("pass", "pass"));
    world.expect(80, others);
    world.delete("home/own");
    world.expect(80, pairs(BOTH, "rival"));
  });

  test("the lower priority comes first", () => {
    const world = worldOn(network);
    world.apply("allocwatch/last", policyOf("baseline", BOTH, [["allow", "rival"]]));
    world.apply("allocwatch/deny", policyOf("admin", BOTH, [["deny", "rival"]], { priority: 50 }));
    world.apply(KEY, policyOf("admin", BOTH, [["pass", "rival"]], { priority: 60 }));
    world.expect(80, pairs(BOTH, "rival"));
    world.apply(KEY, policyOf("admin", BOTH, [["pass", "rival"]], { priority: 40 }));
    world.expect(80);
  });
});

test.each(["admin", "baseline"])(
  "in the %s tier, a range also holds allocations that have their own addresses",
  (tier) => {
    const world = worldOn("routed");
    const check = (...but) => {
      for (const [port] of Object.values(PORTS)) world.expect(port, ["home/* > *"], but);
    };
    const rules = [
      ["allow", "rival"],
      ["deny", [{ cidr: "0.0.0.0/0" }, { cidr: "::/0" }]],
    ];
    world.apply(KEY, policyOf(tier, ["egress"], rules));
    check("* > rival/*");
    world.setNamespaceMeta("rival", { team: "gone" });
    check();
    world.setNamespaceMeta("rival", { team: "rival" });
    const two = ["friend/a", "guest/a"].map((name) => ({ cidr: world.ipOf(name) }));
    world.apply(KEY, policyOf(tier, ["egress"], [["allow", two], ...rules]));
    check("* > rival/*", "* > friend/a", "* > guest/a");
  },
);
