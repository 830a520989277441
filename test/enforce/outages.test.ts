import { afterAll, beforeAll, expect, test } from "vitest";
import { loadRules } from "../../src/agent/enforce/rules/saved-rules.ts";
import { commandLineOn } from "../cli/cli.ts";
import { macvlan } from "../lab/cni.ts";
import { PACKETS, startEnforcing } from "../lab/enforcing.ts";
import { describeWith, eventually, openLab, startRedis, task, until } from "../lab/index.ts";
import { allowing, checksOn } from "./checks.ts";
import { count, flows } from "./wire.ts";

const describe = await describeWith("nomad", "cni", "nft", "redis-server");
const DB = { ports: { sql: 5432 } };
/** A network of one address, which is therefore reused at once. */
const SINGLE = [
  { type: "loopback" },
  macvlan({ subnet: "10.20.0.0/16", rangeStart: "10.20.9.9", rangeEnd: "10.20.9.9" }),
];
const RIGHTS = 'node { policy = "read" }\nnamespace "*" { capabilities = ["read-job"]\n VARIABLES }';
const VARIABLES = 'variables { path "allocwatch/policies/*" { capabilities = ["list", "read"] } }';

/** A task whose very first act is to connect, and to keep sending this letter. */
const eager = ({ ip, port }, letter) => ({
  tasks: [task("raw_exec", { command: PACKETS[0], args: [PACKETS[1], "stream", ip, String(port), letter] })],
});

describe("policy while something is away", () => {
  let lab, redis, cluster, node1, node2, apply, settled, reaches, comesToBeDropped, db, web, api, bridged, other;
  const setRights = (variables) =>
    cluster.nomad.api.put("/v1/acl/policy/allocwatch", {
      Name: "allocwatch",
      Rules: RIGHTS.replace("VARIABLES", variables),
    });
  const rulesStand = () =>
    Promise.all([
      reaches(api, { open: [db.at(5432)] }),
      reaches(bridged, { open: [db.at(5432)] }),
      reaches(other, { open: [web.at(80)], dropped: [db.at(5432)] }),
    ]);
  const isConnecting = async (workload) =>
    until(() => workload.node.machine.run([...workload.enter, "ss", "-Htn", "state", "syn-sent"]), "the task to try");

  beforeAll(async () => {
    lab = await openLab();
    redis = await startRedis(lab, { machine: await lab.machine("redis") });
    cluster = await startEnforcing(lab, {
      usualRecheck: true,
      gate: ["node2"],
      cni: { single: SINGLE },
      nomad: { acl: true },
      serve: { env: redis.env, args: ["--meta", "role"] },
    });
    ({ apply, settled, reaches, comesToBeDropped } = checksOn(cluster));
    [node1, node2] = cluster.nodes;
    [db, web, api, bridged, other] = await Promise.all([
      cluster.run("db", node1, "cni/dual", DB),
      cluster.run("web", node1, "cni/dual", { listen: [80] }),
      cluster.run("api", node2, "cni/dual"),
      cluster.run("api-bridged", node2, "bridge"),
      cluster.run("other", node2, "bridge"),
    ]);
    await apply("db", allowing("api*", "db*", ["sql"]));
    await apply("quiet", { select: { "meta.role": "quiet" }, egress: [] });
  });
  afterAll(() => lab?.close());

  test("says which node lacks the gate", async () => {
    const { nodes } = await cluster.serve.api.get("/v1/policies");
    expect(nodes).toMatchObject([
      { name: "node1", gate: false },
      { name: "node2", gate: true },
    ]);
  });

  test("a job whose meta is past its limit is closed by the policy that its whole meta matches, and is nobody's peer", async () => {
    const half = "x".repeat(20_000);
    await apply("padded", { select: { "meta.role": "*-db-*" }, ingress: [{ from: [{ job: "api" }] }] });
    const [padded, peer] = await Promise.all([
      cluster.run("padded", node1, "cni/dual", { ...DB, group: { Meta: { role: `${half}-db-${half}` } } }),
      cluster.run("api-padded", node2, "cni/dual", { group: { Meta: { role: half } } }),
    ]);
    for (const { id } of [padded, peer]) {
      await until(async () => (await cluster.serve.api.get(`/v1/allocation/${id}`)).allocation.addresses.length);
    }
    await settled();
    await comesToBeDropped(other, padded.at(5432));
    await Promise.all([reaches(peer, { open: [web.at(80)], dropped: [db.at(5432)] }), rulesStand()]);
    await Promise.all([padded.stop(), peer.stop(), cluster.deletePolicy("padded")]);
    await until(async () => (await cluster.serve.api.get("/v1/policies?name=padded")).policies.length === 0);
    await settled();
  });

  test("with neither agent nor service, the gate closes a governed job before its first task, and no other", async () => {
    await Promise.all([cluster.serve.process.kill(), ...cluster.agents.map(({ process }) => process.kill())]);
    const quiet = { group: { Meta: { role: "quiet" } }, ...eager(web.at(80), "Q") };
    const [closed, onBridge, onCni] = await Promise.all([
      cluster.run("db-new", node2, "bridge", DB),
      cluster.run("quiet-bridge", node2, "bridge", quiet),
      cluster.run("quiet-cni", node2, "cni/dual", quiet),
      cluster.run("usual", node2, "bridge", eager(web.at(80), "U")),
    ]);
    await Promise.all([isConnecting(onBridge), isConnecting(onCni), flows(web.listener, count(web.listener, "U"))]);
    expect(web.listener.stdout).not.toContain("Q");
    const ways = [closed.at(5432), closed.mapped("sql")];
    await Promise.all([rulesStand(), reaches(other, { dropped: ways }), reaches(bridged, { dropped: ways })]);

    // The agents start from their saved rules. They let the node in for its health checks, and nobody else.
    await Promise.all(cluster.agents.map(({ process }) => process.start()));
    await reaches({ node: node2 }, { open: ways });
    await Promise.all([rulesStand(), reaches(other, { dropped: ways })]);

    await cluster.serve.process.start();
    await Promise.all([reaches(bridged, { open: ways }), reaches(other, { dropped: ways })]);
    expect(web.listener.stdout).not.toContain("Q");
  });

  test("with no service and no gate, the agent closes a governed job that starts, and puts back lost rules", async () => {
    await cluster.serve.process.kill();
    const [closed, usual] = await Promise.all([
      cluster.run("db-ungated", node1, "cni/dual", DB),
      cluster.run("usual-ungated", node1, "cni/dual", DB),
    ]);
    await comesToBeDropped(api, closed.at(5432));
    await reaches(api, { open: [usual.at(5432)], dropped: [closed.at(5432)] });

    // As after a reboot.
    await cluster.agents[0].process.kill();
    await node1.machine.run([...db.enter, "nft", "flush", "ruleset"]);
    await cluster.agents[0].process.start();
    await until(() => node1.machine.run([...db.enter, "nft", "list", "tables"]));
    await rulesStand();
    await cluster.serve.process.start();
    await reaches(api, { open: [closed.at(5432)] });
  });

  test("keeps the next holder of an allowed address from the database, and from nothing else", async () => {
    const first = await cluster.run("api-first", node2, "cni/single");
    await reaches(first, { open: [db.at(5432)] });
    await cluster.serve.process.kill();
    await first.stop();
    await until(async () => !(await node2.machine.run(["ls", "/run/netns"])).includes(first.id));

    const heir = await cluster.run("heir", node2, "cni/single", eager(db.at(5432), "H"));
    expect(heir.ips).toEqual(first.ips);
    await isConnecting(heir);
    await reaches(heir, { open: [web.at(80)], dropped: [db.at(5432)] });
    await cluster.serve.process.start();
    await reaches(heir, { open: [web.at(80)], dropped: [db.at(5432)] });
    expect(db.listener.stdout).not.toContain("H");
    await heir.stop();
    await until(async () => !(await node2.machine.run(["ls", "/run/netns"])).includes(heir.id));
  });

  test("keeps an allowed address that moves to another node from a database whose agent is dead", async () => {
    const first = await cluster.run("api-moving", node1, "cni/single");
    await eventually(async () => {
      const { allocations } = await cluster.serve.api.get(`/v1/allocations?ip=${first.ips[0]}`);
      expect(allocations).toMatchObject([{ id: first.id }]);
    });
    await settled();
    await reaches(first, { open: [db.at(5432)] });
    await cluster.agents[0].process.kill();
    await first.stop();
    const isSaved = () => {
      const { rules, unconfirmed } = loadRules(`${node2.dataDir}/allocwatch`);
      return JSON.stringify([[...rules.sets], unconfirmed]).includes(first.id);
    };
    await until(isSaved, "the other node to hear of the release");

    const heir = await cluster.run("heir-elsewhere", node2, "cni/single", eager(db.at(5432), "M"));
    expect(heir.ips).toEqual(first.ips);
    await isConnecting(heir);
    await Promise.all([reaches(heir, { open: [web.at(80)], dropped: [db.at(5432)] }), rulesStand()]);
    await cluster.serve.process.restart();
    await until(async () => (await cluster.serve.api.get("/v1/policies")).nodes[1].current);
    await reaches(heir, { open: [web.at(80)], dropped: [db.at(5432)] });

    await cluster.agents[0].process.start();
    await until(() => !isSaved(), "the release to be confirmed");
    await reaches(heir, { open: [web.at(80)], dropped: [db.at(5432)] });
    expect(db.listener.stdout).not.toContain("M");
    await heir.stop();
  });

  test.each([
    ["Redis", () => redis.process],
    ["Nomad", () => cluster.nomad.servers[0].process],
  ])("the rules stand while %s is away", async (_, program) => {
    await program().kill();
    await until(async () => (await cluster.serve.api.get("/v1/status")).stale);
    await rulesStand();
    await program().start();
    await settled();
    await rulesStand();
  });

  test("with maxStale, the rules for allocations close while the agent is dead, and those without stand", async () => {
    await apply("web", allowing("api", "web", [80], { maxStale: "5s" }));
    await reaches(api, { open: [web.at(80)] });
    cluster.agents[0].process.pause();
    await comesToBeDropped(api, web.at(80));
    await reaches(api, { open: [db.at(5432)], dropped: [web.at(80)] });
    cluster.agents[0].process.resume();
    await reaches(api, { open: [web.at(80)] });
    await cluster.deletePolicy("web");
    await reaches(other, { open: [web.at(80)] });
  });

  test("the policies stand when the token loses its right to the Variables, and the service says so", async () => {
    await setRights(VARIABLES);
    const token = await cluster.nomad.api.put("/v1/acl/token", { Type: "client", Policies: ["allocwatch"] });
    cluster.serve.process.options.env.NOMAD_TOKEN = token.SecretID;
    await cluster.serve.process.restart();
    await settled();

    await setRights("");
    // Wakes the blocking list, which now comes back empty.
    await cluster.putPolicy("another", { select: { job: "nobody" }, ingress: [] });
    await eventually(async () => expect((await cluster.serve.api.get("/v1/policies")).problems).not.toEqual([]));
    await rulesStand();
  });

  test("doctor's advice, on the service and on the node, installs the gate", async () => {
    const cli = commandLineOn(node1.machine, cluster.argv, { ...cluster.nomad.env, ...cluster.serve.env });
    async function fixes() {
      const { stdout } = await cli.run(["doctor", "--json", "--nomad-data-dir", node1.dataDir]);
      return JSON.parse(stdout).findings.flatMap(({ fix }) => /`allocwatch (gate .*?)`/.exec(fix)?.[1] ?? []);
    }
    const [command, ...others] = await eventually(async () => {
      const all = await fixes();
      expect(all).toHaveLength(2);
      return all;
    });
    expect(others).toEqual([command]);

    // The lab's machines share the host's /opt. This client has a cni_path, so the gate's directory goes in front.
    const typed = command.replace("DATA_DIR", node1.dataDir).replace("/opt", node1.machine.directory);
    const [, directory] = /cni_path = "(.*?):/.exec((await cli.run(typed.split(" "))).stdout);
    const edit = `sed -i 's|cni_path = "|&${directory}:|' ${node1.machine.directory}/nomad-*.hcl`;
    await node1.machine.run(["sh", "-ec", edit]);
    await node1.process.restart();
    await eventually(async () => expect(await fixes()).toEqual([]));
  });
});
