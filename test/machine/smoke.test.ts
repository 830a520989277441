import { afterAll, beforeAll, expect, test } from "vitest";
import { startEnforcing } from "../lab/enforcing.ts";
import {
  cgroupOfTask,
  describeWith,
  dockerTask,
  eventually,
  inCgroup,
  job,
  lightListener,
  lightProbe,
  openLab,
  task,
  VIRTUAL_TIMEOUT_MS,
} from "../lab/index.ts";

const describe = await describeWith("virtual", "nomad", "cni", "containers", "nft");
const TIMEOUT_MS = 3 * VIRTUAL_TIMEOUT_MS;

describe("a cluster with a virtual machine as one node", () => {
  let lab, cluster, machine, node;
  const allocations = {};
  const probe = (from, ip, port, enter = []) => from.run([...enter, "sh", "-c", lightProbe(ip, port)]);
  const soon = (assertions) => eventually(assertions, VIRTUAL_TIMEOUT_MS);
  const expectFromOutside = (port, outcome) =>
    soon(async () => expect(await probe(cluster.nodes[1].machine, node.address, port)).toBe(`${outcome}\n`));

  beforeAll(async () => {
    lab = await openLab();
    cluster = await startEnforcing(lab, { virtual: true, docker: true });
    machine = cluster.virtual;
    [node] = cluster.nodes;
  }, TIMEOUT_MS);
  afterAll(() => lab?.close());

  test("runs raw_exec, exec and Docker on the host's network, each in a cgroup of its own, and enforces on a bridge", {
    timeout: TIMEOUT_MS,
  }, async () => {
    const jobs = {
      raw: { tasks: [task("raw_exec", lightListener(8001))] },
      exec: { tasks: [task("exec", lightListener(8002))] },
      docker: { tasks: [dockerTask({ ...lightListener(8003), network_mode: "host" })] },
      bridge: { network: "bridge", ports: { http: 80 }, tasks: [task("raw_exec", lightListener(80))] },
    };
    await Promise.all(
      Object.entries(jobs).map(async ([id, options]) => {
        [allocations[id]] = await cluster.nomad.run(job(id, { node: node.name, ...options }), VIRTUAL_TIMEOUT_MS);
      }),
    );
    const { raw, exec, docker, bridge } = allocations;
    const mapped = bridge.AllocatedResources.Shared.Ports[0].Value;
    await Promise.all([8001, 8002, 8003, mapped].map((port) => expectFromOutside(port, "open")));

    const cgroups = await Promise.all([raw, exec, docker].map(({ ID }) => cgroupOfTask(machine, ID)));
    expect(cgroups).toEqual([
      `/nomad.slice/share.slice/${raw.ID}.main.scope`,
      `/nomad.slice/share.slice/${exec.ID}.main.scope`,
      expect.stringMatching(/^\/system.slice\/docker-\w{64}.scope$/),
    ]);
    expect(await machine.run([...inCgroup(cgroups[0]), "cat", "/proc/self/cgroup"])).toBe(`0::${cgroups[0]}\n`);

    await cluster.putPolicy("bridge", { select: { job: "bridge" }, ingress: [] });
    await expectFromOutside(mapped, "closed");
  });

  test.runIf(process.env.LAB_LONG)("keeps Nomad's state over a reboot", { timeout: TIMEOUT_MS }, async () => {
    const bootId = () => machine.run(["cat", "/proc/sys/kernel/random/boot_id"]);
    const before = await bootId();
    await machine.reboot();
    expect(await bootId()).not.toBe(before);
    expect(node.process.running).toBe(false);

    await node.dockerd.start();
    await node.process.start();
    expect((await node.api.get("/v1/agent/self")).stats.client.node_id).toBe(node.id);
    await soon(async () => expect(await cgroupOfTask(machine, allocations.raw.ID)).toContain(allocations.raw.ID));
    await expectFromOutside(8001, "open");
  });

  test.runIf(process.env.LAB_LONG).each([
    [
      "firewalld",
      "systemctl start firewalld",
      "firewall-cmd --permanent --add-port=8005/tcp; firewall-cmd --reload",
      "systemctl stop firewalld",
    ],
    ["ufw", "ufw --force enable", "ufw allow 8005/tcp; ufw reload", "ufw disable"],
  ])("runs and reloads %s", { timeout: TIMEOUT_MS }, async (_, start, allow, stop) => {
    const { command, args } = lightListener(8005);
    const listener = await machine.start([command, ...args]);
    await expectFromOutside(8005, "open");
    await machine.run(["sh", "-ec", start]);
    await expectFromOutside(8005, "closed");
    await machine.run(["sh", "-ec", allow]);
    await expectFromOutside(8005, "open");
    await machine.run(["sh", "-ec", stop]);
    await listener.kill();
  });
});
