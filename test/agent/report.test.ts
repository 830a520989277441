import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { isNews, parseChange } from "../../src/agent/probes/iproute.ts";
import { describeAllocations } from "../../src/agent/report.ts";
import { withSighting } from "../../src/evidence/sightings.ts";
import { microseconds } from "../../src/model/task-run.ts";
import { ipsOf, task as taskSpec } from "../evidence/steps.ts";
import { evidence } from "../model/samples.ts";

const ID = "3898027f-c643-1d0f-fea0-d6d818525733";
const at = (second: number) => `2026-01-01T00:00:${second}.000001Z`;
const link = (ip: string) => ({ index: 2, name: "eth0", mac: null, inner: false, addresses: [ip], duplicates: [] });

/** Run N's container starts at second N0 with the address 10.0.0.N; Nomad notes that at N1, and its end at N5. */
const container = (run: number, extra = {}) => ({
  id: `container-${run}`,
  name: `main-${ID}`,
  startedAt: at(run * 10),
  networkMode: "lan",
  sandbox: `10.0.0.${run}`,
  networks: [{ scope: "cluster" as const, mac: null, ips: [`10.0.0.${run}`] }],
  ...extra,
});
const stored = (run: number, phase: "running" | "waiting") => ({
  allocationId: ID,
  name: "main",
  run: { phase, endedUs: microseconds(at(run * 10 + (phase === "running" ? -5 : 5))) },
  startedAt: at(run * 10 + 1),
  driverNetwork: { ip: `10.0.0.${run}`, portMap: {} },
  containerId: `container-${run}`,
  digest: "",
});
const task = (tasks, containers, links = (path: string) => [link(path)]) =>
  describeAllocations({ tasks, containers, groups: [], links })[0]?.tasks[0];

describe("a task's run", () => {
  const interfaces = (run: number) => [{ name: "eth0", addresses: [`10.0.0.${run}`], scope: "cluster" }];

  test("is the container alone while the client's state is behind", () => {
    const alone = { name: "main", startedAt: at(30), driverNetwork: null, interfaces: interfaces(3) };
    for (const tasks of [[], [stored(2, "running")], [stored(2, "waiting")]]) {
      expect(task(tasks, [container(3)])).toEqual(alone);
    }
  });

  test("is the client's state alone while the runtime is behind", () => {
    const { startedAt, driverNetwork } = stored(3, "running");
    const alone = { name: "main", startedAt, driverNetwork, interfaces: null };
    expect(task([stored(3, "running")], [container(2)])).toEqual(alone);
    expect(task([stored(2, "waiting")], [container(2)])).toBeUndefined();
  });

  test("is both once they name the same container, even one that Nomad found running", () => {
    const { startedAt, driverNetwork } = stored(3, "running");
    const both = { name: "main", startedAt, driverNetwork, interfaces: interfaces(3) };
    expect(task([stored(3, "running")], [container(3), container(2)])).toEqual(both);
    expect(task([stored(3, "running")], [container(3, { startedAt: at(10) })])).toEqual(both);
  });
});

test("the addresses that gVisor has taken from the kernel stay in the record, in a group's network or a task's own", () => {
  const seen = (known, runtime, more, groups) => {
    const containers = [container(2, { runtime, ...more })];
    const [net] = describeAllocations({ tasks: [stored(2, "running")], containers, groups, links: () => [] });
    return withSighting(known, net, true);
  };
  const group = evidence({ ips: ["10.0.0.9"] }, { network: "cni/lan", tasks: [taskSpec("shared")] });
  const inGroup = (known, runtime) => seen(known, runtime, { networkMode: `ns:/run/netns/${ID}` }, [ID]);
  const emptied = inGroup(group, "runc");
  expect([ipsOf(emptied), ipsOf(inGroup(emptied, "runsc"))]).toEqual([[], ["10.0.0.9"]]);
  expect(ipsOf(seen(evidence({}, { tasks: [taskSpec("own")] }), "runsc", {}, []))).toEqual(["10.0.0.2"]);
});

test.each([
  ["pasta", []],
  ["slirp4netns:mtu=1500", []],
  ["none", []],
  ["container:sibling", []],
  [`container:sidecar-${ID}`, []],
  ["container:stranger", null],
  ["lan", null],
])("a container in mode %s, with no namespace to read, has the interfaces %j", (networkMode, interfaces) => {
  const sibling = container(1, { id: "sibling", name: `sidecar-${ID}` });
  expect(task([], [container(2, { networkMode, sandbox: null }), sibling])?.interfaces).toEqual(interfaces);
});

describe("a line of the monitor", () => {
  test.each([
    ["[nsid 3]2: eth0    inet 10.0.0.1/24 scope global dynamic eth0\\       valid_lft 900sec", false],
    ["[nsid 3]2: eth0    inet6 fe80::1/64 scope link \\       valid_lft forever", false],
    ["[nsid 3]2: eth0    inet6 fd00::1/64 scope global tentative \\       valid_lft forever", false],
    ["[nsid 3]2: eth0    inet6 fd00::1/64 scope global \\       valid_lft forever", true],
    ["[nsid 3]3: eth1    inet 10.0.0.1 peer 10.0.0.2/32 scope global eth1\\       valid_lft forever", true],
    ["[nsid 3]Deleted 2: eth0    inet 10.0.0.1/24 scope global eth0\\       valid_lft forever", true],
    ["netlink receive error No buffer space available (105)", true],
  ])("%s is news: %s", (line, news) => {
    expect(isNews(parseChange(line), [link("10.0.0.1")])).toBe(news);
  });

  test("is news for its namespace whenever it cannot be understood", () => {
    fc.assert(
      fc.property(fc.nat(), fc.string({ unit: "binary" }), (nsid, rest) => {
        expect(parseChange(`[nsid ${nsid}]${rest}`)).toEqual({ nsid, address: null });
      }),
      { seed: 4656 },
    );
  });
});
