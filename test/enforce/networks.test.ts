import { readdirSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import { PACKETS, startEnforcing } from "../lab/enforcing.ts";
import { describeWith, dockerTask, eventually, job, mockTask, openLab, until } from "../lab/index.ts";
import { preparePodman } from "../lab/podman.ts";
import { allowing, checksOn } from "./checks.ts";
import { count, flows, stalls } from "./wire.ts";

const describe = await describeWith("nomad", "cni", "containers", "nft", "busybox", "curl", "podman", "mock_driver");
const DB = { ports: { sql: 5432, admin: 9000 } };

describe("policy on each kind of network", () => {
  let lab, cluster, node1, node2, apply, settled, reaches, comesToBeDropped;
  /** By job. A name ends in its node's number. */
  const on: Record<string, Awaited<ReturnType<typeof cluster.run>>> = {};
  const guardDatabases = () => apply("db", allowing("api-*", "db-*", ["sql", "5432/udp", "icmp"]));

  beforeAll(async () => {
    lab = await openLab();
    cluster = await startEnforcing(lab, { docker: true, gate: ["node1"] });
    ({ apply, settled, reaches, comesToBeDropped } = checksOn(cluster));
    [node1, node2] = cluster.nodes;
    const jobs = [
      ["db-bridge1", "bridge", { ...DB, tasks: [dockerTask()] }],
      ["db-docker1", "docker/bridge", DB],
      ["db-cni1", "cni/ungated", DB],
      ["db-lan1", "docker/lan", DB],
      ...["api", "other"].flatMap((role) => [
        [`${role}-bridge1`, "bridge"],
        [`${role}-docker1`, "docker/bridge"],
        [`${role}-bridge2`, "bridge"],
        [`${role}-cni2`, "cni/dual"],
      ]),
    ];
    await Promise.all(
      jobs.map(async ([id, network, options]) => {
        on[id] = await cluster.run(id, id.endsWith("1") ? node1 : node2, network, options);
      }),
    );
  });
  afterAll(() => lab?.close());

  /** Every way from a sender to the databases' port `sql` or `admin`. */
  function ways(sender, label) {
    const port = DB.ports[label];
    const mapped = [on["db-bridge1"].mapped(label), on["db-docker1"].mapped(label)];
    const macvlans = [...on["db-cni1"].ips, ...on["db-lan1"].ips].map((ip) => ({ ip, port }));
    if (sender === "cni2") return [...mapped, ...macvlans];
    if (sender === "bridge2") return [...mapped, ...macvlans.filter(({ ip }) => !ip.includes(":"))];
    return [...mapped, on["db-bridge1"].at(port), ...(sender === "docker1" ? [on["db-docker1"].at(port)] : [])];
  }
  const SENDERS = ["bridge1", "docker1", "bridge2", "cni2"];

  test("with no policy, every way is open and there is no rule", async () => {
    await Promise.all(SENDERS.map((sender) => reaches(on[`other-${sender}`], { open: ways(sender, "sql") })));
    for (const { node, enter } of [{ node: node1, enter: [] }, ...Object.values(on)]) {
      expect(await node.machine.run([...enter, "nft", "list", "tables"])).not.toContain("allocwatch");
    }
  });

  test("lets the allowed job in by every way, also from behind its node's address, and its neighbours by none", async () => {
    await guardDatabases();
    for (const sender of SENDERS) {
      const [sql, admin] = [ways(sender, "sql"), ways(sender, "admin")];
      const udp = sql.map((target) => ({ ...target, protocol: "udp" }));
      const ping = sender.endsWith("2") ? [{ ip: on["db-cni1"].ips[0], protocol: "icmp" }] : [];
      await Promise.all([
        reaches(on[`api-${sender}`], { open: [...sql, ...udp.slice(0, 1), ...ping], dropped: admin }),
        reaches(on[`other-${sender}`], { dropped: [...sql, ...udp, ...ping] }),
      ]);
    }
  });

  test("always lets in the allocation's own node, as a health check needs", () =>
    reaches({ node: node1 }, { open: [on["db-bridge1"].mapped("admin"), on["db-docker1"].at(9000)] }));

  test("names both ends of what it dropped, in a namespace and in a guard", () =>
    eventually(async () => {
      const { denials } = await cluster.serve.api.get("/v1/policies/denials?job=db-bridge1");
      const senders = denials.flatMap(({ from, port }) => (port === 5432 ? (from.allocation?.job ?? []) : []));
      expect(new Set(senders)).toEqual(new Set(SENDERS.map((sender) => `other-${sender}`)));
    }));

  test("names a job that was dropped and ended before its table's turn, once, also across restarts", async () => {
    const follow = ["policy", "denials", "--follow", "--json", "--job", "short"];
    const following = await lab.host.start([...cluster.argv, ...follow], { env: cluster.serve.env });
    await apply("short", { select: { job: "short" }, egress: [] });
    const short = await cluster.run("short", node2, "bridge");
    await settled();
    const { process: agent } = cluster.agents[1];
    agent.pause();
    await reaches(short, { dropped: [{ ...on["db-cni1"].at(7), protocol: "udp" }] });
    await short.stop();
    await until(async () => !(await node2.machine.run(["ls", "/run/netns"])).includes(short.id), "its namespace to go");
    agent.resume();
    await following.until(() => following.stdout.includes("\n"));
    const denial = JSON.parse(following.stdout);
    expect(denial).toMatchObject({
      from: { allocation: { id: short.id } },
      to: { allocation: { job: "db-cni1" } },
      policies: ["default/short"],
    });
    const metric = "allocwatch_policy_denied_packets_total";
    expect(await cluster.serve.metric(metric, { job: "short", direction: "egress" })).toBe(denial.packets);
    expect(cluster.serve.process.log).toContain(denial.id);

    const counts = async (query) =>
      (await cluster.serve.api.get(`/v1/policies/denials?${query}`)).denials
        .map(({ id, packets }) => `${id} ${packets}`)
        .sort();
    const before = await counts("job=other-bridge2");
    await Promise.all([agent.restart(), cluster.serve.process.restart("SIGKILL")]);
    await settled();
    await reaches(on["api-bridge2"], { dropped: [{ ...on["db-cni1"].at(7), protocol: "udp" }] });
    await until(
      async () => (await cluster.serve.api.get("/v1/policies/denials?job=api-bridge2")).denials[0].port === 7,
    );
    expect(await counts("job=other-bridge2")).toEqual(before);
    expect(await counts("job=short")).toEqual([`${denial.id} ${denial.packets}`]);
    await following.stop();
    expect(following.stdout).toBe(`${JSON.stringify(denial)}\n`);
    await cluster.deletePolicy("short");
  });

  test("stops open connections in both directions when their right ends, and no others", async () => {
    const [cni, bridge] = [on["db-cni1"], on["db-bridge1"]];
    const open = async (sender, db, { ip, port }, letter) => {
      const client = await on[sender].start("stream", ip, port, letter);
      const bothWays = [count(client, "."), count(db.listener, letter)];
      for (const way of bothWays) await flows(client, way);
      return { client, bothWays };
    };
    const [kept, ...revoked] = await Promise.all([
      open("api-bridge1", bridge, bridge.at(5432), "K"),
      open("api-cni2", cni, { ip: cni.ips[1], port: 5432 }, "A"),
      open("api-bridge2", bridge, bridge.mapped("sql"), "B"),
      open("api-docker1", bridge, bridge.mapped("sql"), "C"),
    ]);
    await apply("db", allowing("api-bridge1", "db-*", ["sql"]));
    await stalls(kept.client, kept.bothWays[1], ...revoked.flatMap(({ bothWays }) => bothWays));
    for (const { client } of [kept, ...revoked]) await client.kill();
  });

  test("lets a client that connects before its right has arrived succeed late", async () => {
    const client = await on["api-cni2"].start("stream", on["db-lan1"].ips[0], 5432);
    await client.until(() => node2.machine.run([...on["api-cni2"].enter, "ss", "-Htn", "state", "syn-sent"]));
    await guardDatabases();
    await flows(client, count(client, "."));
    await client.kill();
  });

  test("needs the sender's egress too, which follows a label to its mapped port and has no exception for the node", async () => {
    const sender = on["api-bridge2"];
    const agent = { ip: node2.address, port: 4657 };
    const knock = () => node2.machine.run([...sender.enter, "curl", "-sm1", `${agent.ip}:${agent.port}/readyz`]);
    await until(knock);
    await apply("out", { select: { job: "api-bridge2" }, egress: [{ to: [{ job: "db-bridge1" }], ports: ["sql"] }] });
    await reaches(sender, { open: [on["db-bridge1"].mapped("sql")], dropped: ways("bridge2", "sql").slice(1) });
    await expect(knock()).rejects.toMatchObject({ code: 28 });
    await cluster.deletePolicy("out");
    await reaches(sender, { open: ways("bridge2", "sql") });
  });

  test("follows a Docker task into the namespace of its next run", async () => {
    const { id } = on["db-lan1"];
    await on["db-lan1"].listener.kill();
    await cluster.nomad.api.put(`/v1/client/allocation/${id}/restart`, {});
    await eventually(async () => {
      const enter = await node1.enter(id, "main");
      expect(enter).not.toEqual(on["db-lan1"].enter);
      expect(await node1.machine.run([...enter, "nft", "list", "ruleset"])).toContain(on["api-cni2"].ips[0]);
    });
  });

  test("governs a container on Podman's own network", async () => {
    const { podman, serve, run } = await preparePodman(node2.machine);
    await serve();
    const [{ ID }] = await cluster.nomad.run(job("db-podman2", { node: "node2", tasks: [mockTask()] }));
    await run(ID, "podman");
    const [path, ip] = (
      await podman("inspect", "--format={{.NetworkSettings.SandboxKey}} {{.NetworkSettings.IPAddress}}", `main-${ID}`)
    ).split(" ");
    await node2.machine.start(["nsenter", `--net=${path}`, ...PACKETS, "listen", "5432"]);
    const udp = { ip, port: 5432, protocol: "udp" };
    await until(() => node2.machine.run(["nsenter", `--net=${path}`, "nft", "list", "tables"]));
    await reaches(on["api-bridge2"], { open: [udp], dropped: [{ ip, port: 5432 }] });
    await reaches(on["other-bridge2"], { dropped: [udp] });
  });

  test("counts a node as lacking the gate while one of its networks bypasses it", async () => {
    const { nodes } = await cluster.serve.api.get("/v1/policies");
    expect(nodes.map(({ gate }) => gate)).toEqual([false, false]);
    expect(readdirSync(join(node1.dataDir, "allocwatch/gate-passed"))).toContain(on["db-bridge1"].id);
  });

  test("repairs the rules of a namespace, and the guards, after a flush", async () => {
    await node1.machine.run([...on["db-cni1"].enter, "nft", "flush", "ruleset"]);
    await node2.machine.run(["nft", "delete", "table", "inet", "allocwatch_guards"]);
    await comesToBeDropped(on["other-cni2"], on["db-cni1"].at(5432));
    await comesToBeDropped(on["other-bridge2"], on["db-cni1"].at(5432));
    await Promise.all(["api-cni2", "api-bridge2"].map((id) => reaches(on[id], { open: [on["db-cni1"].at(5432)] })));
    for (const { process } of cluster.agents) expect(process.log).toContain("repaired");
  });

  test("does not govern host networking or a VM, gives them no right, and says so", async () => {
    const vm = { tasks: [mockTask({ driver_ip: "10.20.9.9" })] };
    await Promise.all([
      cluster.nomad.run(job("api-vm2", { node: "node2", ...vm })),
      cluster.nomad.run(job("db-host2", { node: "node2" })),
    ]);
    await eventually(async () => {
      const { policies } = await cluster.serve.api.get("/v1/policies?name=db");
      expect(policies[0].ungoverned).toMatchObject([{ allocation: { job: "db-host2" } }]);
      const explanation = await cluster.serve.api.get("/v1/policies/explain?from=api-vm2&to=db-cni1&port=5432");
      expect(explanation.allowed).toBe(false);
    });
    await settled();
    await node2.machine.run([...on["other-cni2"].enter, "ip", "address", "add", "10.20.9.9/32", "dev", "eth0"]);
    await reaches(on["other-cni2"], { dropped: [{ ...on["db-cni1"].at(5432), from: "10.20.9.9" }] });
  });

  test("switched off, a node keeps no rule, and its allocations have no right elsewhere", async () => {
    const switchOff = async (node, agent) => {
      await agent.process.stop();
      const flags = ["--nomad-data-dir", node.dataDir, "--docker-socket", "/run/docker.sock", "--remove-rules"];
      await node.machine.run([...cluster.argv, "agent", ...flags], cluster.serve.env);
    };
    const db = on["db-bridge1"].mapped("sql");
    await switchOff(node2, cluster.agents[1]);
    await settled();
    await Promise.all(["api-cni2", "api-bridge2", "other-bridge2"].map((id) => reaches(on[id], { dropped: [db] })));
    const { nodes } = await cluster.serve.api.get("/v1/policies");
    expect(nodes).toMatchObject([{ state: "enforcing" }, { state: "off" }]);

    await switchOff(node1, cluster.agents[0]);
    await reaches(on["other-bridge2"], { open: [db] });
    const namespaces = "for each in /run/netns/* /run/docker/netns/*; do nsenter --net=$each nft list tables; done";
    for (const { machine } of [node1, node2]) {
      expect(await machine.run(["sh", "-c", `${namespaces}; nft list tables`])).not.toContain("allocwatch");
    }
  });
});
