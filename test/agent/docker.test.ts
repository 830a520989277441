import { afterAll, beforeAll, expect, test } from "vitest";
import {
  describeWith,
  dockerTask,
  eventually,
  IMAGE,
  job,
  openLab,
  startAgent,
  startNode,
  startNomad,
} from "../lab/index.ts";
import { allocation, EVENTS_ONLY, flat, probeBecomes, report } from "./reports.ts";

const describe = await describeWith("nomad", "cni", "containers");

describe("the Docker probe", () => {
  let lab, nomad, node, agent, own, grouped;
  const task = async (name: string) => (await allocation(agent, own))?.tasks.find((each) => each.name === name);
  const matchesKernel = (scopes: string[]) =>
    eventually(async () => {
      const main = await task("main");
      expect(flat(main?.interfaces)).toEqual(new Set(await node.addresses(own, "main")));
      expect(main?.interfaces?.map(({ scope }) => scope)).toEqual(scopes);
      return main;
    });

  beforeAll(async () => {
    lab = await openLab();
    nomad = await startNomad(lab);
    node = await startNode(nomad, { docker: true });
    agent = await startAgent(node, EVENTS_ONLY);
    const tasks = [dockerTask(), dockerTask({ network_mode: "host" }, { Name: "on-host" })];
    [[{ ID: own }], [{ ID: grouped }]] = await Promise.all([
      nomad.run(job("own", { tasks })),
      nomad.run(job("grouped", { network: "cni/multi", tasks: [dockerTask()] })),
      node.docker("run", "--detach", "--name=stranger", "--stop-signal=KILL", IMAGE),
      node.docker("network", "create", "--driver=macvlan", "--opt=parent=eth0", "--subnet=10.8.0.0/24", "lan"),
    ]);
  });
  afterAll(() => lab?.close());

  test("pairs a container with its run in the client's state, and gives one on the host's network nothing", async () => {
    const [{ ip }] = await node.addresses(own, "main");
    const { main, "on-host": onHost } = (await nomad.allocation(own)).TaskStates;
    await eventually(async () =>
      expect(await allocation(agent, own)).toEqual({
        id: own,
        interfaces: null,
        tasks: [
          {
            name: "main",
            startedAt: main.StartedAt,
            driverNetwork: { ip, portMap: {} },
            interfaces: [{ name: "eth0", addresses: [ip], scope: "node" }],
          },
          {
            name: "on-host",
            startedAt: onHost.StartedAt,
            driverNetwork: { ip: null, portMap: {} },
            interfaces: [],
            onHost: true,
          },
        ],
      }),
    );
    expect((await report(agent)).allocations).toHaveLength(2);
  });

  test("follows the pause container's namespace as the group's, to which a task adds nothing", async () => {
    await node.machine.run([...(await node.enter(grouped)), "ip", "addr", "add", "10.8.9.9/32", "dev", "eth0"]);
    const kernel = await node.addresses(grouped);
    expect(kernel).toHaveLength(4);
    await eventually(async () => {
      const seen = await allocation(agent, grouped);
      expect(flat(seen?.interfaces)).toEqual(new Set(kernel));
      expect(seen).toMatchObject({ interfaces: [{ scope: null }], tasks: [{ name: "main", interfaces: [] }] });
    });
  });

  test("keeps to the namespace that the tasks are in when the pause container stops or restarts", async () => {
    const before = await node.addresses(grouped);
    for (const [step, command] of ["kill", "start"].entries()) {
      await node.docker(command, `nomad_init_${grouped}`);
      // A new address shows that the agent follows that namespace, and has not merely kept its last answer.
      await node.machine.run([
        ...(await node.enter(grouped)),
        "ip",
        "addr",
        "add",
        `10.8.9.${step + 1}/32`,
        "dev",
        "eth0",
      ]);
      const kernel = await node.addresses(grouped);
      expect(kernel).toHaveLength(before.length + step + 1);
      await eventually(async () =>
        expect(flat((await allocation(agent, grouped))?.interfaces)).toEqual(new Set(kernel)),
      );
    }
  });

  test("follows a container onto one network and off another, whose address the driver still names", async () => {
    await node.docker("network", "connect", "lan", `main-${own}`);
    await matchesKernel(["node", "cluster"]);
    await node.docker("network", "disconnect", "bridge", `main-${own}`);
    await matchesKernel(["cluster"]);
    await eventually(async () => expect((await task("main"))?.driverNetwork?.ip).toBeNull());
  });

  test("follows a restart to the new container", async () => {
    await node.api.put(`/v1/client/allocation/${own}/restart`, { TaskName: "main" });
    const ip = (await matchesKernel(["node"]))?.interfaces?.[0]?.addresses[0];
    await eventually(async () => {
      const { StartedAt } = (await nomad.allocation(own)).TaskStates.main;
      expect(await task("main")).toMatchObject({ startedAt: StartedAt, driverNetwork: { ip } });
    });
  });

  test("says the same in its first answer after a restart", async () => {
    const { allocations } = await report(agent);
    await agent.process.stop();
    agent = await startAgent(node, { ...EVENTS_ONLY, ready: false });
    expect((await eventually(() => report(agent))).allocations).toEqual(allocations);
  });

  test("keeps its last answer when Docker dies", async () => {
    const { allocations } = await report(agent);
    node.process.pause();
    await node.dockerd.kill();
    await probeBecomes(agent, "docker", "failing");
    expect((await report(agent)).allocations).toEqual(allocations);
  });
});
