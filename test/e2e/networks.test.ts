import { afterAll, beforeAll, expect, test } from "vitest";
import {
  describeWith,
  eventually,
  job,
  macvlan,
  nomadAtLeast,
  openLab,
  SECOND_NS,
  service,
  sleepTask,
  startNode,
  startNomad,
  startRedis,
} from "../lab/index.ts";
import { ips, watch } from "./watch.ts";

const describe = await describeWith("nomad", "redis-server", "cni");

describe("group networks, from Nomad alone", () => {
  let lab, nomad, one, two, feed;

  beforeAll(async () => {
    lab = await openLab();
    const redis = await startRedis(lab);
    nomad = await startNomad(lab);
    // Both nodes hand out this network's first address.
    const cni = { overlapping: [macvlan({ subnet: "10.99.0.0/24" })] };
    [one, two, feed] = await Promise.all([
      startNode(nomad, { name: "one", cni }),
      startNode(nomad, { name: "two", cni }),
      watch(nomad, redis),
    ]);
  });
  afterAll(() => lab?.close());

  /** Runs a job of one allocation on the first node. */
  async function run(id, options) {
    const spec = job(id, { node: "one", ...options });
    const [allocation] = await nomad.run(spec);
    return { spec, allocation, id: allocation.ID };
  }

  // First, while each node's bridge has all of its addresses to give.
  test("two nodes that give the same bridge IP are in no conflict", async () => {
    const [a, b] = await Promise.all([
      run("left", { network: "bridge" }),
      run("right", { network: "bridge", node: "two" }),
    ]);
    const [{ ip }] = await one.addresses(a.id);
    expect(ips(await two.addresses(b.id))).toEqual([ip]);

    for (const { id } of [a, b]) await feed.shows(id, { addresses: [{ ip, scope: "node", conflict: false }] });
    for (const { id } of [a, b]) expect([feed.gained(id), feed.released(id)]).toEqual([[ip], []]);
  });

  test("two holders of one cluster-wide IP are in conflict until one remains", async () => {
    const first = await run("first", { network: "cni/overlapping" });
    const [{ ip }] = await one.addresses(first.id);
    await feed.shows(first.id, { addresses: [{ ip, conflict: false }] });

    const second = await run("second", { network: "cni/overlapping", node: "two" });
    expect(ips(await two.addresses(second.id))).toEqual([ip]);
    for (const { id } of [first, second]) await feed.shows(id, { addresses: [{ ip, conflict: true }] });
    expect([feed.released(first.id), feed.gained(second.id)]).toEqual([[ip], []]);

    await nomad.stop(first.spec);
    await feed.shows(second.id, { addresses: [{ ip, conflict: false }] });
    expect(feed.gained(second.id)).toEqual([ip]);
  });

  test.for([
    ["bridge", "node", [4]],
    ["cni/frontend", "cluster", [4]],
    ["cni/dual", "cluster", [4, 6]],
    ["cni/v6only", "cluster", [6]],
  ])("%s gives the whole record, with the kernel's addresses", async ([network, scope, families], { skip }) => {
    const refusesIpv6Only = (await nomadAtLeast("1.9")) && !(await nomadAtLeast("1.11"));
    skip(refusesIpv6Only && !families.includes(4), "this Nomad fails an allocation that has no IPv4 address");
    const name = network.replace("/", "-");
    const { id, allocation } = await run(name, { network, ports: { http: 80 } });
    const kernel = await one.addresses(id);
    expect(kernel.map(({ ip }) => (ip.includes(":") ? 6 : 4))).toEqual(families);
    // Before 1.9 Nomad keeps one address, and the other takes the agent.
    const reported = (await nomadAtLeast("1.9")) ? kernel : kernel.slice(0, 1);

    expect(await feed.shows(id, { state: "running", addressStatus: "known" })).toEqual({
      id,
      name: `${name}.web[0]`,
      region: "global",
      namespace: "default",
      job: name,
      parentJob: null,
      jobVersion: 0,
      group: "web",
      meta: {},
      canary: false,
      health: "none",
      ready: true,
      node: { id: one.id, name: "one", address: one.address, datacenter: "dc1" },
      state: "running",
      network,
      addressStatus: "known",
      addresses: reported.map((address, n) => ({
        ...address,
        family: families[n],
        kind: "alloc",
        scope,
        task: null,
        sources: ["nomad"],
        conflict: false,
      })),
      ports: [
        { label: "http", hostIp: one.address, hostPort: allocation.AllocatedResources.Shared.Ports[0].Value, port: 80 },
      ],
      services: [],
    });
    expect(feed.gained(id)).toEqual(ips(reported));
  });

  test("host networking has ports and no address of its own", async () => {
    const services = [service("plain", "nomad", { PortLabel: "http", Tags: ["blue"] })];
    const { id, allocation } = await run("plain", { network: "host", ports: { http: 0 }, services });
    const port = allocation.AllocatedResources.Shared.Ports[0].Value;
    await feed.shows(id, {
      state: "running",
      addressStatus: "host",
      ports: [{ label: "http", hostIp: one.address, hostPort: port, port }],
      services: [{ name: "plain", provider: "nomad", address: one.address, port, tags: ["blue"] }],
    });
    expect(feed.everListed(id)).toEqual([]);
  });

  test("a stopping allocation keeps its address through shutdown_delay, and a dead one has none", async () => {
    const { id, spec } = await run("draining", {
      network: "cni/frontend",
      tasks: [sleepTask({ ShutdownDelay: 600 * SECOND_NS })],
    });
    const [{ ip }] = await one.addresses(id);
    await nomad.stop(spec);
    await nomad.inShutdownDelay(id);
    await feed.flush();
    await feed.shows(id, { state: "stopping", addressStatus: "known", addresses: [{ ip }] });
    expect(ips(await one.addresses(id))).toEqual([ip]);
    expect(feed.released(id)).toEqual([]);

    await nomad.api.put(`/v1/client/allocation/${id}/signal`, { Task: "main", Signal: "SIGKILL" });
    expect(await feed.drops(id)).toMatchObject({ type: "removed", after: null, released: [{ ip }] });
    // Nomad goes on reporting the address of the dead.
    expect((await nomad.allocation(id)).NetworkStatus.Address).toBe(ip);
    expect((await feed.api.get(`/v1/allocations?ip=${ip}`)).allocations).toEqual([]);
  });

  test("a change that alters no record publishes nothing, and a new version of the job only that", async () => {
    const { id, spec } = await run("quiet", { network: "cni/frontend" });
    await feed.shows(id, { state: "running", addressStatus: "known" });
    const events = feed.pubsub.events(id);
    const { ModifyIndex } = await nomad.allocation(id);

    await nomad.api.put(`/v1/client/allocation/${id}/signal`, { Signal: "SIGCONT" });
    await eventually(async () => expect((await nomad.allocation(id)).ModifyIndex).toBeGreaterThan(ModifyIndex));
    await feed.flush();
    expect(feed.pubsub.events(id)).toEqual(events);

    const [updated] = await nomad.run({ ...spec, Priority: 60 });
    expect(updated.ID).toBe(id);
    await feed.flush();
    const before = events.at(-1).after;
    expect(feed.pubsub.events(id).slice(events.length)).toEqual([
      { type: "changed", id, before, after: { ...before, jobVersion: 1 }, gained: [], released: [] },
    ]);
  });

  test("an in-place update changes the record and keeps the address", async () => {
    const tagged = (tag) => ({
      network: "cni/frontend",
      ports: { http: 80 },
      services: [service("www", "nomad", { PortLabel: "http", AddressMode: "alloc", Tags: [tag] })],
    });
    const { id } = await run("tagged", tagged("old"));
    const [{ ip }] = await one.addresses(id);
    await feed.shows(id, { services: [{ address: ip, port: 80, tags: ["old"] }] });

    expect((await run("tagged", tagged("new"))).id).toBe(id);
    await feed.shows(id, { addresses: [{ ip }], services: [{ address: ip, port: 80, tags: ["new"] }] });
    expect([feed.gained(id), feed.released(id)]).toEqual([[ip], []]);
  });

  test("a job purged and registered again is read anew, though its version is 0 again", async () => {
    const old = await run("reborn", { network: "bridge" });
    await feed.shows(old.id, { network: "bridge", addresses: [{ scope: "node" }] });
    await nomad.purge(old.spec);

    const { id, allocation } = await run("reborn", { network: "cni/frontend" });
    expect(allocation.Job.Version).toBe(old.allocation.Job.Version);
    const [{ ip }] = await one.addresses(id);
    await feed.shows(id, { network: "cni/frontend", addresses: [{ ip, scope: "cluster" }] });
    await feed.drops(old.id);
  });

  test("a query parked on one job sleeps through another's changes, and wakes for its own", async () => {
    const index = await feed.index();
    const list = await feed.park(`/v1/allocations?job=awaited&ip=0.0.0.0/0&index=${index}`);
    const events = await feed.park(`/v1/events?job=awaited&index=${index}`);
    await feed.flush();

    // Had either woken for the marker, its answer would be empty.
    const { id } = await run("awaited", { network: "cni/frontend" });
    const [{ ip }] = await one.addresses(id);
    expect((await list.answer).allocations).toMatchObject([{ id, addresses: [{ ip }] }]);
    expect((await events.answer).batches[0]).toMatchObject({ prevIndex: index, events: [{ type: "added", id }] });
  });

  test("both outputs told one unbroken history", () => feed.expectOneHistory());
});
