import { afterAll, beforeAll, expect, test } from "vitest";
import { IMAGE } from "../lab/docker.ts";
import { startEnforcing } from "../lab/enforcing.ts";
import {
  cgroupOfTask,
  describeWith,
  dockerTask,
  eventually,
  inCgroup,
  job,
  lightListener,
  openLab,
  program,
  task,
  until,
} from "../lab/index.ts";
import { allowing, checksOn } from "./checks.ts";
import { count, flows } from "./wire.ts";

// Nodes as people have them, with no gate. `db` admits only `api`, which is on another node beside `web`.

const describe = await describeWith("nomad", "cni", "containers", "nft", "busybox", "python3");
const DUAL_BRIDGE = [
  {
    type: "bridge",
    bridge: "dual0",
    isGateway: true,
    ipam: { type: "host-local", ranges: [[{ subnet: "10.77.0.0/24" }], [{ subnet: "fd00:77::/64" }]] },
  },
];
const MASQUERADING = [
  {
    type: "bridge",
    bridge: "masq0",
    isDefaultGateway: true,
    ipMasq: true,
    ipam: { type: "host-local", ranges: [[{ subnet: "10.78.0.0/24" }]] },
  },
  { type: "firewall" },
];

describe("policy on other people's nodes", () => {
  let lab, cluster, node1, node2, apply, settled, reaches, db, api, web, sink;
  const sh = ({ machine }, script) => machine.run(["sh", "-ec", script]);
  const stateOf = async (name) => (await cluster.serve.api.get(`/v1/policies?name=${name}`)).policies[0];

  beforeAll(async () => {
    lab = await openLab();
    cluster = await startEnforcing(lab, { docker: true, cni: { bridged: DUAL_BRIDGE, masquerading: MASQUERADING } });
    ({ apply, settled, reaches } = checksOn(cluster));
    [node1, node2] = cluster.nodes;
    [db, api, web, sink] = await Promise.all([
      cluster.run("db", node1, "bridge", { ports: { sql: 5432 } }),
      cluster.run("api", node2, "bridge"),
      cluster.run("web", node2, "bridge"),
      cluster.run("sink", node2, "bridge", { ports: { any: 7000 } }),
    ]);
    await apply("db", allowing("api", "db*", ["sql"]));
    await apply("quiet", { select: { job: "quiet*" }, egress: [] });
  });
  afterAll(() => lab?.close());

  /** A job whose first act, at each of its starts, is to send a letter to `sink`. It goes on trying. */
  async function sending(id, network, letter) {
    const { ip, port } = sink.mapped("any");
    const busybox = network === "docker" ? "/bin/busybox" : await program("busybox");
    const script = `while :; do echo ${letter} | ${busybox} timeout 1 ${busybox} nc ${ip} ${port}; : >$NOMAD_ALLOC_DIR/tried; done`;
    const config = { command: busybox, args: ["sh", "-c", script] };
    const spec = job(id, {
      node: "node1",
      ...(network === "docker" ? { tasks: [dockerTask(config)] } : { network, tasks: [task("raw_exec", config)] }),
    });
    const [{ ID }] = await cluster.nomad.run(spec);
    const hasTried = () =>
      until(() => sh(node1, `rm ${node1.dataDir}/alloc/${ID}/alloc/tried; echo yes`), `${id} to try`);
    await hasTried();
    return { ID, spec, hasTried };
  }

  test("on a bridge, a governed task sends nothing at its start, at a restart, or while the agent is stopped", async () => {
    const started = await Promise.all([sending("quiet-docker", "docker", "Q"), sending("quiet-bridge", "bridge", "Q")]);
    cluster.agents[0].process.pause();
    await cluster.nomad.api.put(`/v1/client/allocation/${started[0].ID}/restart`, {});
    started.push(...(await Promise.all([sending("quiet-late", "bridge", "Q"), sending("usual", "docker", "U")])));
    for (const { hasTried } of [...started, ...started]) await hasTried();
    expect(sink.listener.stdout).not.toMatch(/[QU]/);
    await reaches(api, { open: [db.mapped("sql")] });

    cluster.agents[0].process.resume();
    await until(() => /U\s+U/.test(sink.listener.stdout), "the ungoverned job to get through");
    expect(sink.listener.stdout).not.toContain("Q");
    await Promise.all(started.map(({ spec }) => cluster.nomad.stop(spec)));
  });

  test("a container that is not Nomad's is let through", async () => {
    const { ip, port } = sink.mapped("any");
    const id = await node1.docker("run", "--detach", IMAGE, "sh", "-c", `echo F | nc ${ip} ${port}`);
    await until(() => sink.listener.stdout.includes("F"));
    await node1.docker("rm", "--force", id);
  });

  test("the node's own processes do not pass for a peer that is behind its address", () =>
    reaches({ node: node2 }, { dropped: [db.mapped("sql")] }));

  test("a receiver admits a node by no way that its guard does not know: a local route, a new address, a route to the bridge", async () => {
    const at = (ip) => ({ ...db.mapped("sql"), ip });
    await sh(
      node2,
      `ip route add 10.98.0.0/24 via ${node1.address}; ip route add default via ${node1.address} table 9`,
    );
    await sh(node2, `ip rule add iif lo to ${db.ips[0]} table 9`);
    await sh(node1, "ip route add local 10.98.0.1 dev lo");
    cluster.agents[1].process.pause();
    await sh(node1, "ip address add 10.98.0.2/32 dev eth0");
    const ways = [at("10.98.0.1"), at("10.98.0.2")];
    await reaches(web, { dropped: ways });
    await until(async () => (await cluster.serve.api.text(`/v1/node/${node1.id}/rules`)).includes("10.98.0.2"));
    await Promise.all([
      reaches(web, { dropped: ways }),
      reaches({ node: node2 }, { dropped: [db.at(5432)] }),
      reaches(api, { open: [db.mapped("sql")] }),
    ]);

    cluster.agents[1].process.resume();
    await Promise.all([reaches(api, { open: [at("10.98.0.2")] }), reaches(web, { dropped: ways })]);
    await sh(node2, "ip rule del table 9");
  });

  test("an allowed sender passes when the receiver's node masquerades what it forwards", async () => {
    await sh(node1, "iptables -t nat -A POSTROUTING -o nomad -j MASQUERADE");
    await Promise.all([reaches(api, { open: [db.mapped("sql")] }), reaches(web, { dropped: [db.mapped("sql")] })]);
    await sh(node1, "iptables -t nat -D POSTROUTING -o nomad -j MASQUERADE");
  });

  test.for([
    ["cni/masquerading", "10.78.0.0/24"],
    ["docker/named", "10.79.0.0/24"],
  ])("a sender on %s, which its node masquerades, is told from its neighbour", async ([network, range]) => {
    if (network.startsWith("docker")) await node2.docker("network", "create", `--subnet=${range}`, "named");
    const [sender, neighbour] = await Promise.all(["caller", "bystander"].map((id) => cluster.run(id, node2, network)));
    const receiver = await cluster.run("store", node1, "bridge", { ports: { sql: 5432 } });
    await reaches(neighbour, { open: [receiver.mapped("sql")] });
    await apply("store", allowing("caller", "store", ["sql"]));
    await reaches(sender, { open: [receiver.mapped("sql")] });
    for (const other of [neighbour, web, { node: node2 }]) await reaches(other, { dropped: [receiver.mapped("sql")] });

    const { api } = cluster.serve;
    expect((await api.get(`/v1/allocation/${sender.id}`)).allocation.addresses).toMatchObject([
      { scope: "cluster", masqueradedBeyond: range },
    ]);
    expect((await api.fetch("/v1/addresses?job=caller")).status).toBe(409);
    expect(await api.text("/v1/addresses?job=caller&shared=true")).toBe(`${sender.ips[0]}\n${node2.address}\n`);
    await Promise.all([cluster.deletePolicy("store"), ...[sender, neighbour, receiver].map((each) => each.stop())]);
    await until(
      async () => (await api.get("/v1/allocations?job=caller&job=bystander&job=store")).allocations.length === 0,
    );
  });

  test("two Docker tasks of one group reach each other, directly and at a mapped port", async () => {
    await apply("pair", { select: { job: "pair" }, ingress: [], egress: [] });
    const tasks = [dockerTask({ ports: ["sql"] }), dockerTask({}, { Name: "caller" })];
    const pair = await cluster.run("pair", node1, "docker/bridge", { ports: { sql: 5432 }, tasks });
    await reaches(
      { node: node1, enter: await node1.enter(pair.id, "caller") },
      { open: [pair.at(5432), pair.mapped("sql")], dropped: [sink.mapped("any")] },
    );
    await pair.stop();
  });

  test("a container on the host's network reaches its own port, beside one of its group on Docker's bridge", async () => {
    await apply("mixed", { select: { job: "mixed" }, ingress: [] });
    const tasks = [dockerTask({ ...lightListener(9200), network_mode: "host" }), dockerTask({}, { Name: "beside" })];
    const spec = job("mixed", { node: "node1", tasks });
    const [{ ID }] = await cluster.nomad.run(spec);
    await eventually(async () =>
      expect(await sh(node1, "nft list ruleset")).toContain(`${node1.address} . 9200 : jump`),
    );
    const port = { ip: node1.address, port: 9200 };
    await reaches({ node: node1, enter: inCgroup(await cgroupOfTask(node1.machine, ID)) }, { open: [port] });
    await reaches(web, { dropped: [port] });
    await cluster.nomad.stop(spec);
    await cluster.deletePolicy("mixed");
  });

  test("a job with a bridge of its own inside reaches out from behind it, under `ingress: []`", async () => {
    const nested = await cluster.run("db-nested", node1, "bridge");
    const inner = await node1.machine.start(
      [...nested.enter, "unshare", "--net", "sh", "-c", "echo $$; exec sleep 600"],
      { ready: ({ stdout }) => stdout },
    );
    const pid = inner.stdout.trim();
    const wiring = `ip link add docker0 up type bridge; ip address add 172.31.0.1/24 dev docker0
      ip link add inner up master docker0 type veth peer name eth0 netns ${pid}
      echo 1 >/proc/sys/net/ipv4/ip_forward; iptables -t nat -A POSTROUTING -o eth0 -j MASQUERADE
      nsenter --net=/proc/${pid}/ns/net sh -ec 'ip link set eth0 up; ip address add 172.31.0.2/24 dev eth0; ip route add default via 172.31.0.1'`;
    await node1.machine.run([...nested.enter, "sh", "-ec", wiring]);
    await reaches({ node: node1, enter: ["nsenter", `--net=/proc/${pid}/ns/net`] }, { open: [sink.mapped("any")] });
    await inner.kill();
    await nested.stop();
  });

  test("a neighbour cannot send as the node with IP_FREEBIND", async () => {
    const [store, forger] = await Promise.all([
      cluster.run("db-six", node1, "cni/bridged"),
      cluster.run("forger", node1, "cni/bridged"),
    ]);
    const receive = `import socket; s = socket.socket(10, 2); s.bind(("::", 9000)); print("ready", flush=True)
while True: print(s.recv(9).decode(), flush=True)`;
    const listener = await node1.machine.start([...store.enter, "python3", "-c", receive], {
      ready: ({ stdout }) => stdout,
    });
    const send = (enter, word) => {
      const script = `import socket; s = socket.socket(10, 2); s.setsockopt(0, 15, 1); s.bind(("fd00:77::1", 0)); s.sendto(b"${word}", ("${store.ips[1]}", 9000))`;
      return node1.machine.run([...enter, "python3", "-c", script]);
    };
    await until(async () => (await sh(node1, `${forger.enter.join(" ")} nft list tables`)).includes("allocwatch"));
    await expect(send(forger.enter, "forged")).rejects.toThrow("not permitted");
    await until(async () => (await send([], "node")) === "" && listener.stdout.includes("node"));
    expect(listener.stdout).not.toContain("forged");
    await listener.kill();
  });

  test("a job that declares a port of the node's own neither closes it nor opens it to others", async () => {
    const agent = { ip: node1.address, port: 4646 };
    const Networks = [{ Mode: "cni/dual", ReservedPorts: [{ Label: "sql", Value: 4646 }] }];
    await apply("out", { select: { job: "caller" }, egress: [{ to: [{ job: "db-static" }] }] });
    const [store, caller] = await Promise.all([
      cluster.run("db-static", node1, "cni/dual", { listen: [4646], group: { Networks } }),
      cluster.run("caller", node2, "bridge"),
    ]);
    await settled();
    const connects = ({ enter = [] }) =>
      node2.machine.run([
        ...enter,
        "python3",
        "-c",
        `import socket; socket.create_connection(("${agent.ip}", ${agent.port}), 2)`,
      ]);
    await Promise.all([eventually(() => connects(web)), eventually(() => connects({}))]);
    await expect(connects(caller)).rejects.toThrow("timed out");
    await Promise.all([store.stop(), caller.stop()]);
  });

  test("with no cgroup v2, a task on the host's network has its declared ports governed, and the policy is partial", async () => {
    const script = ["sh", "-c", `exec ${await program("busybox")} nc -ll -p $NOMAD_PORT_sql -e echo .`];
    const spec = job("db-host", {
      node: "node1",
      ports: { sql: 0 },
      tasks: [task("raw_exec", { command: "/bin/sh", args: script.slice(1) })],
    });
    const [{ AllocatedResources }] = await cluster.nomad.run(spec);
    const at = { ip: node1.address, port: AllocatedResources.Shared.Ports[0].Value };
    await eventually(async () =>
      expect((await stateOf("db")).ungoverned).toMatchObject([{ reason: expect.stringContaining("cgroup v2") }]),
    );
    await reaches(api, { open: [at] });
    await eventually(async () => expect(await cluster.probe(web, [at])).toEqual(["dropped"]));
    expect((await stateOf("db")).state).toBe("partial");
    await cluster.nomad.stop(spec);
  });

  test("on the host's network, a port that passes to another process takes no rights along", async () => {
    const onHost = async (id) => {
      const [{ ID }] = await cluster.nomad.run(
        job(id, { node: "node1", tasks: [dockerTask({ network_mode: "host" })] }),
      );
      return inCgroup(await cgroupOfTask(node1.machine, ID));
    };
    const [store, stranger] = await Promise.all([onHost("db-udp"), onHost("stranger")]);
    const python = (script) => ["python3", "-c", `import socket; s = socket.socket(2, 2)\n${script}`];
    const receive =
      's.bind(("", 9001)); print("ready", flush=True)\nwhile True: print(s.recv(99).decode(), flush=True)';
    const listener = await node1.machine.start([...store, ...python(receive)], { ready: ({ stdout }) => stdout });
    const send = (enter, port, word) =>
      node1.machine.run([
        ...enter,
        ...python(`s.bind(("", ${port})); s.sendto(b"${word}", ("${node1.address}", 9001))`),
      ]);
    const arrives = async (enter, port, word) => {
      await send(enter, port, word);
      await listener.until(() => listener.stdout.includes(word));
    };
    await eventually(async () => {
      const word = lab.uniqueName("first");
      await send(stranger, 9002, word);
      await arrives([], 0, `after-${word}.`);
      expect(listener.stdout).not.toContain(`\n${word}\n`);
    });

    await arrives([], 9002, "node-after-stranger");
    await arrives(store, 9003, "own");
    await send(stranger, 9003, "stranger-after-own");
    await arrives(store, 9003, "own-again");
    expect(listener.stdout).not.toContain("stranger-after-own");
    await listener.kill();

    // The server closes first, so the ports of each connection stay in TIME_WAIT on its side.
    const accept =
      'import socket; s = socket.create_server(("", 9001)); print("ready", flush=True)\nwhile True: s.accept()[0].close()';
    const server = await node1.machine.start([...store, "python3", "-c", accept], { ready: ({ stdout }) => stdout });
    const connect = (enter, port) => {
      const script = `import socket; s = socket.create_connection(("${node1.address}", 9001), 1, ("", ${port})); print("connected"); s.recv(1)`;
      return node1.machine.run([...enter, "python3", "-c", script]).catch(({ stdout, stderr }) => stdout || stderr);
    };
    let port = 9100;
    await eventually(async () => {
      expect(await connect([], ++port)).toBe("connected\n");
      expect(await connect(stranger, port)).toContain("timed out");
    });
    expect(await connect(stranger, ++port)).toContain("timed out");
    await eventually(async () => expect(await connect([], port)).toBe("connected\n"));
    await server.kill();
    await Promise.all(["db-udp", "stranger"].map((ID) => cluster.nomad.stop({ ID })));
  });

  test("a flushed ruleset comes back without a recheck, and an open connection goes on", async () => {
    const { process } = cluster.agents[1];
    process.argv.push("--recheck", "1h");
    await process.restart();
    await settled();
    const client = await api.start("stream", ...Object.values(db.mapped("sql")));
    await flows(client, count(client, "."));
    await sh(node2, "nft delete table inet allocwatch_guards; nft flush table bridge allocwatch_hold");
    await until(() =>
      sh(node2, "nft list table bridge allocwatch_hold | grep drop && nft list table inet allocwatch_guards"),
    );
    await Promise.all([reaches(web, { dropped: [db.mapped("sql")] }), flows(client, count(client, "."))]);
    await client.kill();
  });

  test("with the last policy, the last rule goes", async () => {
    for (const { name } of (await cluster.serve.api.get("/v1/policies")).policies) await cluster.deletePolicy(name);
    for (const node of [node1, node2]) {
      await eventually(async () => expect(await sh(node, "nft list tables")).not.toContain("allocwatch"));
    }
    await reaches(web, { open: [db.mapped("sql")] });
  });
});
