import { afterAll, beforeAll, expect, test } from "vitest";
import {
  AGENT_URL,
  describeWith,
  dockerTask,
  eventually,
  IMAGE,
  job,
  openLab,
  service,
  startAgent,
  startConsul,
  startNode,
  startNomad,
  startRedis,
} from "../lab/index.ts";
import { ips, watch } from "./watch.ts";

const describe = await describeWith("nomad", "consul", "redis-server", "cni", "containers");

describe("addresses that only the node knows", () => {
  let lab, nomad, node;
  // Two services watch the one cluster: only the first asks the agent.
  let feed, withoutAgent;

  beforeAll(async () => {
    lab = await openLab();
    let consul, redis;
    [nomad, consul, redis] = await Promise.all([startNomad(lab), startConsul(lab), startRedis(lab)]);
    [feed, withoutAgent] = await Promise.all([
      watch(nomad, redis, { env: consul.env, args: ["--agent-url", AGENT_URL] }),
      watch(nomad, redis, { env: consul.env }),
    ]);
    // The node joins later, so its agent has to be found.
    node = await startNode(nomad, { consul, docker: true });
    await startAgent(node);
    const create = (...args) => node.docker("network", "create", ...args);
    await create("--driver=macvlan", "--opt=parent=eth0", "--subnet=10.60.0.0/24", "lan");
    // Each macvlan network needs a parent of its own.
    await node.machine.run(["ip", "link", "add", "spare0", "up", "type", "veth", "peer", "name", "spare1"]);
    await node.machine.run(["ip", "link", "set", "spare1", "up"]);
    await create(
      "--driver=macvlan",
      "--opt=parent=spare0",
      "--ipv6",
      "--subnet=10.61.0.0/24",
      "--subnet=fd00:61::/64",
      "dual",
    );
    await create("--driver=macvlan", "--opt=parent=spare1", "--subnet=10.62.0.0/24", "second");
  });
  afterAll(() => lab?.close());

  const run = async (name, options) => (await nomad.run(job(name, options)))[0].ID;
  const runContainer = (name, network_mode, extra) => run(name, { tasks: [dockerTask({ network_mode }, extra)] });

  /** Waits until the record lists just what the kernel does, `count` addresses in all, each with these fields. */
  function matchesKernel(id, task, count, fields) {
    return eventually(async () => {
      const kernel = await node.addresses(id, task);
      expect(kernel).toHaveLength(count);
      const { allocation } = await feed.api.get(`/v1/allocation/${id}`);
      expect(allocation).toMatchObject({ state: "running", addressStatus: "known" });
      expect(ips(allocation.addresses)).toEqual(ips(kernel));
      for (const address of kernel) {
        expect(allocation.addresses).toContainEqual(
          expect.objectContaining({ ...address, ...fields, conflict: false }),
        );
      }
      expect(feed.pubsub.latest(id)).toEqual(allocation);
      return allocation;
    });
  }
  const ofContainer = (scope) => ({ kind: "driver", task: "main", scope, sources: ["agent"] });
  const ofGroup = (scope) => ({ kind: "alloc", task: null, scope });

  test.for([
    ["a macvlan network", "lan", 1, "cluster"],
    ["the default bridge", "bridge", 1, "node"],
    ["a dual-stack network", "dual", 2, "cluster"],
  ])("Docker on %s, with no service and no port", async ([, network, count, scope]) => {
    const id = await runContainer(`on-${network}`, network);
    const { addresses } = await matchesKernel(id, "main", count, ofContainer(scope));
    expect([feed.gained(id), feed.released(id)]).toEqual([ips(addresses), []]);
    await withoutAgent.shows(id, { state: "running", addressStatus: "unobserved", addresses: [] });
  });

  test("Docker on two networks, as the second comes and goes", async () => {
    const id = await runContainer("twice", "lan");
    await matchesKernel(id, "main", 1, ofContainer("cluster"));
    await node.docker("network", "connect", "--ip=10.62.0.200", "second", `main-${id}`);
    await matchesKernel(id, "main", 2, ofContainer("cluster"));
    await node.docker("network", "disconnect", "second", `main-${id}`);
    await matchesKernel(id, "main", 1, ofContainer("cluster"));
    expect(feed.released(id)).toEqual(["10.62.0.200"]);
  });

  test("Docker's port_map gives the container's port, as Docker has it", async () => {
    const { Config, Resources } = (
      await nomad.parse(`job "mapped" {
        task "main" {
          driver = "docker"
          config {
            port_map { http = 80 }
          }
          resources {
            cpu    = 10
            memory = 32
            network {
              port "http" {}
            }
          }
        }
      }`)
    ).TaskGroups[0].Tasks[0];
    const id = await run("mapped", { tasks: [dockerTask(Config, { Resources })] });
    const [, hostIp, hostPort] = /(.*):(\d+)/.exec(await node.docker("port", `main-${id}`, "80/tcp"));
    await withoutAgent.shows(id, {
      ports: [{ label: "http", hostIp, hostPort: Number(hostPort), port: 80, task: "main" }],
    });
  });

  test("Docker on the host's network has no address of its own", async () => {
    const id = await runContainer("on-host", "host");
    expect(ips(await node.addresses(id, "main"))).toContain(node.address);
    await feed.shows(id, { state: "running", addressStatus: "host", node: { address: node.address } });
    expect(feed.everListed(id)).toEqual([]);
  });

  test("a bridge group with three Consul services has one address, and never the host's", async () => {
    const id = await run("three", {
      network: "bridge",
      ports: { http: 80 },
      services: [
        service("a-host", "consul", { PortLabel: "http", AddressMode: "host" }),
        service("b-alloc", "consul", { PortLabel: "http", AddressMode: "alloc" }),
      ],
      tasks: [
        dockerTask({}, { Services: [service("c-driver", "consul", { PortLabel: "80", AddressMode: "driver" })] }),
      ],
    });
    const {
      addresses: [{ ip }],
      ports,
    } = await matchesKernel(id, undefined, 1, ofGroup("node"));
    for (const each of [feed, withoutAgent]) {
      await each.shows(id, {
        addressStatus: "known",
        addresses: [{ ip, kind: "alloc" }],
        services: [
          { name: "a-host", provider: "consul", address: node.address, port: ports[0].hostPort },
          { name: "b-alloc", provider: "consul", address: ip, port: 80 },
          { name: "c-driver", provider: "consul", address: null, port: 80 },
        ],
      });
      expect(each.everListed(id)).toEqual([ip]);
    }
  });

  test.for([
    ["two IPv4 addresses and one IPv6", "multi", [4, 4, 6], 1],
    ["two interfaces", "twonics", [4, 4], 2],
  ])("a CNI network that gives %s shows all of them", async ([, network, families, interfaces]) => {
    const id = await run(network, { network: `cni/${network}` });
    const { addresses } = await matchesKernel(id, undefined, families.length, ofGroup("cluster"));
    expect(addresses.map(({ family }) => family)).toEqual(families);
    expect(new Set(addresses.map((address) => address.interface)).size).toBe(interfaces);
    const { Address } = (await nomad.allocation(id)).NetworkStatus;
    expect(addresses[0]).toMatchObject({ ip: Address, sources: ["agent", "nomad"] });
  });

  test("a task that restarts with a new IP releases the old one and gains the new", async () => {
    // Docker gives the lowest free address, so the task moves to the one that this container leaves.
    const placeholder = await node.docker("run", "--detach", "--network=second", IMAGE);
    const id = await runContainer("moving", "second", {
      Services: [service("moving", "consul", { AddressMode: "driver", PortLabel: "80" })],
    });
    const [{ ip: before }] = await node.addresses(id, "main");
    for (const each of [feed, withoutAgent]) await each.shows(id, { addresses: [{ ip: before }] });

    await node.docker("rm", "--force", placeholder);
    await nomad.api.put(`/v1/client/allocation/${id}/restart`, {});
    const after = await eventually(async () => {
      const [{ ip }] = await node.addresses(id, "main");
      expect(ip).not.toBe(before);
      return ip;
    });
    for (const each of [feed, withoutAgent]) {
      await each.shows(id, { state: "running", addresses: [{ ip: after }], services: [{ address: after }] });
      expect([each.gained(id), each.released(id)]).toEqual([[before, after].sort(), [before]]);
    }
  });

  test("both outputs told one unbroken history", async () => {
    for (const each of [feed, withoutAgent]) await each.expectOneHistory();
  });
});
