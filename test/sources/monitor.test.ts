import { pino } from "pino";
import { expect, test } from "vitest";
import { Monitor } from "../../src/sources/monitor.ts";

test("the status names a failure of the whole source before that of one node, though the node failed first", () => {
  const monitor = new Monitor("consul", pino({ enabled: false }), () => {});
  monitor.fail("node1", "Nomad refuses the token", true);
  expect(monitor.status()).toMatchObject({ message: "Nomad refuses the token", nodes: ["node1"] });

  monitor.fail("catalog", "Consul refuses the token");
  expect(monitor.status()).toMatchObject({ message: "Consul refuses the token (and 1 more)", nodes: null });

  monitor.ok("catalog");
  expect(monitor.status()).toMatchObject({ message: "Nomad refuses the token", nodes: ["node1"] });
});
