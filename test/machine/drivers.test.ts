import { readdirSync } from "node:fs";
import { dirname } from "node:path";
import { afterAll, beforeAll, expect, describe as suite, test } from "vitest";
import { describeWith, inCgroup, lightListener, mockTask, openLab, program, task } from "../lab/index.ts";
import { preparePodman } from "../lab/podman.ts";
import { onBridge, onHost, soon, startVirtualCluster, TIMEOUT_MS } from "./cluster.ts";

// The drivers that host-network.test.ts leaves out. Under emulation they are slow, so only `npm run test:machine` runs these.

const describe = process.env.LAB_LONG
  ? await describeWith("virtual", "mock_driver", "cni", "nft", "javac", "podman")
  : suite.skip;
const SLOW = { timeout: TIMEOUT_MS };

const LISTENER = `class Listener {
  public static void main(String[] port) throws Exception {
    for (var server = new java.net.ServerSocket(Integer.parseInt(port[0])); ; ) {
      try (var client = server.accept()) {
        client.getOutputStream().write("open".getBytes());
      }
    }
  }
}`;

describe("on the host's network", () => {
  let lab, cluster, node1, node2, friend, stranger, neighbour, javaPaths;

  beforeAll(async () => {
    lab = await openLab();
    // The lab's chroot has only busybox, so Java is mounted into it.
    const settings = readdirSync("/etc").flatMap((name) => (name.startsWith("java-") ? `/etc/${name}` : []));
    javaPaths = ["/usr", "/lib", "/lib64", ...settings];
    const volumes = javaPaths.map((path, n) => `host_volume "v${n}" { path = "${path}" }`).join("\n");
    const drivers = 'options { "driver.allowlist" = "raw_exec,mock_driver,java" }';
    cluster = await startVirtualCluster(lab, { config: `client {\n${volumes}\n${drivers}\n}` });
    [node1, node2] = cluster.nodes;
    [friend, stranger, neighbour] = await Promise.all([
      cluster.run("friend", node2, onBridge()),
      cluster.run("stranger", node2, onBridge()),
      cluster.run("neighbour", node1, onHost("raw_exec")),
    ]);
    const ofFriend = [{ job: "friend" }];
    await cluster.apply({
      governed: { select: { job: "governed-*" }, ingress: [{ from: ofFriend }], egress: [{ to: ofFriend }] },
      friend: { select: { job: "friend" }, ingress: [{ from: [{ job: "governed-*" }] }] },
    });
  }, TIMEOUT_MS);
  afterAll(() => lab?.close());

  async function expectGovernedAndPeer(governed) {
    await cluster.reaches(friend, { open: [governed.at] });
    await cluster.reaches(governed, { open: [friend.at], closed: [stranger.at, neighbour.at] });
    await cluster.reaches(stranger, { open: [neighbour.at], closed: [governed.at, friend.at] });
    await cluster.reaches(neighbour, { open: [stranger.at], closed: [governed.at, friend.at] });
  }

  test("a java task is governed in both directions, and is a peer", SLOW, async () => {
    const source = node1.machine.write("Listener.java", LISTENER);
    await lab.host.run([await program("javac"), source]);
    const classes = await lab.host.run(["base64", `${dirname(source)}/Listener.class`]);
    const java = task(
      "java",
      { class: "Listener", class_path: "/local", args: ["${NOMAD_PORT_main}"], jvm_options: ["-Xint"] },
      {
        Templates: [
          { EmbeddedTmpl: `{{ base64Decode "${classes.replaceAll("\n", "")}" }}`, DestPath: "local/Listener.class" },
        ],
        VolumeMounts: javaPaths.map((path, n) => ({ Volume: `v${n}`, Destination: path, ReadOnly: true })),
      },
    );
    const Volumes = Object.fromEntries(javaPaths.map((_, n) => [`v${n}`, { Type: "host", Source: `v${n}` }]));
    await expectGovernedAndPeer(
      await cluster.run("governed-java", node1, { ports: { main: 0 }, tasks: [java], group: { Volumes } }),
    );
  });

  test("a Podman container is governed in both directions, and is a peer", SLOW, async () => {
    const podman = await preparePodman(node1.machine);
    await podman.serve();
    const placed = await cluster.run("governed-podman", node1, { ports: { main: 0 }, tasks: [mockTask()] });
    const { args } = lightListener(placed.at.port);
    await podman.run(
      placed.id,
      "host",
      args.map((word) => word.replace("/bin", "")),
    );
    const pid = await podman.podman("inspect", "--format={{.State.Pid}}", `main-${placed.id}`);
    const cgroup = (await node1.machine.run(["sed", "-n", "s/^0:://p", `/proc/${pid}/cgroup`])).trim();
    // With no gate, it is governed only once it has been seen.
    await soon(async () => {
      const { policies } = await cluster.serve.api.get("/v1/policies?name=governed");
      expect(policies).toMatchObject([{ ungoverned: [], ungatedCount: 1 }]);
    });
    await expectGovernedAndPeer({ ...placed, enter: () => inCgroup(cgroup) });
  });
});
