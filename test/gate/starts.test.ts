import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { afterAll, beforeAll, expect, test } from "vitest";
import { checksOn } from "../enforce/checks.ts";
import { IMAGE } from "../lab/docker.ts";
import { startEnforcing } from "../lab/enforcing.ts";
import { describeWith, dockerTask, eventually, job, mockTask, openLab, program, until } from "../lab/index.ts";
import { preparePodman } from "../lab/podman.ts";
import { batchJob, firstConnection, runToEnd } from "./first-packet.ts";

const describe = await describeWith("nomad", "cni", "containers", "nft", "busybox", "podman", "mock_driver");
const NETWORKS = ["bridge", "cni/dual", "docker/bridge", "docker/lan", "docker/host"];
const GAVE_UP = "starts before its rules are in force";

describe("a start with the gate", () => {
  let lab, cluster, node1, node2, apply, settled, db, openDb, podman, busybox;

  beforeAll(async () => {
    lab = await openLab();
    // Podman's containers stand beside a mock task, from whose job the feed cannot tell the scope of their network.
    cluster = await startEnforcing(lab, {
      usualRecheck: true,
      docker: true,
      gate: ["node1", "node2"],
      serve: { args: ["--node-scoped", "10.88.0.0/16"] },
    });
    ({ apply, settled } = checksOn(cluster));
    [node1, node2] = cluster.nodes;
    [db, openDb, podman, busybox] = await Promise.all([
      cluster.run("db", node1, "cni/dual", { ports: { sql: 5432 } }),
      cluster.run("open", node1, "cni/dual", { listen: [5432] }),
      preparePodman(node2.machine, node2.gate),
      program("busybox"),
    ]);
    await podman.serve();
    await apply("db", { select: { job: "db" }, ingress: [{ from: [{ job: ["both-*", "peer-*"] }], ports: [5432] }] });
    await apply("both", { select: { job: "both-*" }, egress: [{ to: [{ job: "db" }], ports: [5432] }] });
    await apply("quiet", { select: { job: "quiet-*" }, egress: [] });
  });
  afterAll(() => lab?.close());

  /** Runs the script once on each network of node2, and gives how each allocation ended. */
  async function outcomes(prefix, scriptFor, networks = NETWORKS) {
    const run = async (network) => {
      const script = scriptFor(network.startsWith("docker/") ? "/bin/busybox" : busybox);
      const spec = batchJob(`${prefix}-${network.replace("/", "-")}`, node2, network, script);
      const [{ ClientStatus, TaskStates }] = await runToEnd(cluster.nomad, spec);
      const last = TaskStates.main.Events.findLast(({ Type }) => /Terminated|Failure/.test(Type));
      return [network, ClientStatus === "complete" ? "ok" : last.DisplayMessage];
    };
    return Object.fromEntries(await Promise.all(networks.map(run)));
  }
  const allOk = (networks = NETWORKS) => Object.fromEntries(networks.map((network) => [network, "ok"]));
  /** Succeeds if the connection times out, and so neither connects nor fails for another reason. */
  const isDropped = ({ ip, port }, box) =>
    `${box} nc -w 1 ${ip} ${port} -e ${box} true 2>&1 | ${box} grep -q "timed out"`;

  /** Podman's driver is a separate download, so the container is started by hand, beside a mock task of the job. */
  async function inPodman(id, script, { again = false } = {}) {
    const spec = job(id, { node: "node2", tasks: [mockTask()] });
    const [{ ID }] = await cluster.nomad.run(spec);
    await podman.run(ID, "podman", ["sh", "-c", script]);
    const exitCodes = [await podman.podman("wait", `main-${ID}`)];
    if (again) exitCodes.push(await podman.podman("start", `main-${ID}`).then((name) => podman.podman("wait", name)));
    await cluster.nomad.stop(spec);
    return exitCodes.join();
  }

  test.each([
    ["governed, and a peer", "both"],
    ["only a peer", "peer"],
  ])("a short job that is %s connects with its first packet, on every network", async (_, prefix) => {
    const [ended, exitCode] = await Promise.all([
      outcomes(prefix, (box) => firstConnection(db.at(5432), box)),
      inPodman(`${prefix}-podman`, firstConnection(db.at(5432), "/busybox")),
    ]);
    expect({ ...ended, podman: exitCode }).toEqual({ ...allOk(), podman: "0" });
    expect(cluster.agents[1].process.log).not.toContain(GAVE_UP);
  });

  test("a task is held back while the receiver's node lacks its rules", async () => {
    await settled();
    cluster.agents[0].process.pause();
    const spec = batchJob("peer-held", node2, "cni/dual", firstConnection(db.at(5432), busybox));
    const held = runToEnd(cluster.nomad, spec);
    try {
      await until(async () => {
        const { allocations } = await cluster.serve.api.get("/v1/allocations?job=peer-held");
        return allocations[0]?.addresses.length;
      }, "the feed to have its address");
      // Time in which a task that was not held back would lose its first packet.
      await sleep(700);
    } finally {
      cluster.agents[0].process.resume();
    }
    expect(await held).toMatchObject([{ ClientStatus: "complete" }]);
  });

  test("a job that no policy concerns does not wait for an agent that hangs", async () => {
    // A task's restart finds its allocation in the saved rules for certain.
    const spec = job("bystander", { node: "node2", tasks: [dockerTask()] });
    const [{ ID }] = await cluster.nomad.run(spec);
    const own = join(node2.dataDir, "allocwatch");
    await until(() => readFileSync(join(own, "rules.json"), "utf8").includes(ID));
    const container = () => node2.docker("ps", "--quiet", `--filter=name=${ID}`);
    const first = await container();
    cluster.agents[1].process.pause();
    try {
      await cluster.nomad.api.put(`/v1/client/allocation/${ID}/restart`, {});
      await until(async () => ![first, ""].includes(await container()), "its next run");
      await node2.docker("exec", `main-${ID}`, "sh", "-c", firstConnection(openDb.at(5432)));
      expect(readdirSync(own)).not.toContain("gate-gave-up");
    } finally {
      cluster.agents[1].process.resume();
    }
    await cluster.nomad.stop(spec);
  });

  test("a governed allocation that passed no gate makes its policy partial, and is still governed and a peer", async () => {
    const [network, container, onHost] = await Promise.all([
      cluster.run("both-ungated", node2, "cni/ungated"),
      cluster.run("both-runc", node2, "docker/lan", { tasks: [dockerTask({ network_mode: "lan", runtime: "runc" })] }),
      cluster.run("both-host", node2, "docker/host", {
        tasks: [dockerTask({ network_mode: "host", runtime: "runc" })],
      }),
      cluster.run("both-held", node2, "docker/bridge", { tasks: [dockerTask({ runtime: "runc" })] }),
    ]);
    const file = lab.host.write("both.yaml", "select: { job: both-* }\negress: [{ to: [{ job: db }] }]");
    const env = { ...cluster.nomad.env, ...cluster.serve.env };
    const failure = await lab.host
      .run([...cluster.argv, "policy", "apply", file, "--wait"], env)
      .catch((error) => error);
    expect(failure.code).toBe(1);
    expect(failure.stderr).toMatch(/both-ungated.*starts open.*on node2.*"allocwatch"} the last plugin/);
    expect(failure.stderr).toMatch(/both-runc.*starts open.*Docker's default runtime/);
    const read = async () => (await cluster.serve.api.get("/v1/policies?name=both")).policies[0];
    expect(await read()).toMatchObject({ state: "partial", ungatedCount: 3, ungovernedCount: 0 });
    for (const each of [network, container]) {
      await checksOn(cluster).reaches(each, { open: [db.at(5432)], dropped: [openDb.at(5432)] });
      await each.stop();
    }
    await onHost.stop();
    await eventually(async () => expect((await read()).state).toBe("enforced"));
  });

  test("with an empty file of rules, an ungoverned job runs and a governed one is closed", async () => {
    // The agent saves again at each change, so a file that stays empty takes a mount.
    const path = join(node2.dataDir, "allocwatch/rules.json");
    await node2.machine.run(["mount", "--bind", lab.host.write("empty", ""), path]);
    const networks = ["bridge", "docker/lan"];
    try {
      const ended = await Promise.all([
        outcomes("usual-empty", (box) => firstConnection(openDb.at(5432), box), networks),
        outcomes("quiet-empty", (box) => isDropped(openDb.at(5432), box), networks),
      ]);
      expect(ended).toEqual([allOk(networks), allOk(networks)]);
    } finally {
      await node2.machine.run(["umount", path]);
    }
    await apply("quiet", { select: { job: ["quiet-*", "saved"] }, egress: [] });
  });

  test("with no agent, a governed task is closed from its first instruction at each start, and others run", async () => {
    await cluster.agents[1].process.kill();
    const inNamespaces = NETWORKS.filter((network) => network !== "docker/host");
    const twice = { RestartPolicy: { Attempts: 1, Delay: 1e8, Interval: 6e10, Mode: "fail" } };
    const restarting = batchJob(
      "quiet-again",
      node2,
      "docker/lan",
      `${isDropped(openDb.at(5432), "busybox")} && exit 7`,
      {
        group: twice,
      },
    );
    const [quiet, usual, [{ TaskStates }], ...containers] = await Promise.all([
      outcomes("quiet", (box) => isDropped(openDb.at(5432), box), inNamespaces),
      outcomes("usual", (box) => firstConnection(openDb.at(5432), box)),
      runToEnd(cluster.nomad, restarting),
      inPodman("quiet-podman", isDropped(openDb.at(5432), "/busybox"), { again: true }),
      inPodman("usual-podman", firstConnection(openDb.at(5432), "/busybox")),
    ]);
    expect({ quiet, usual }).toEqual({ quiet: allOk(inNamespaces), usual: allOk() });
    expect(TaskStates.main.Events.flatMap(({ Type, ExitCode }) => (Type === "Terminated" ? ExitCode : []))).toEqual([
      7, 7,
    ]);
    expect(containers).toEqual(["0,0", "0"]);
    // A container that is not Nomad's gets past the node's hold too.
    await node2.docker("run", "--rm", IMAGE, "sh", "-c", firstConnection(openDb.at(5432)));
  });

  test("a governed container on the host's network waits for the agent, which alone can close it", async () => {
    await cluster.agents[1].process.kill();
    const ended = outcomes("quiet-late", (box) => isDropped(openDb.at(5432), box), ["docker/host"]);
    await until(
      async () => (await node2.machine.run(["sh", "-c", "cat /proc/[0-9]*/cmdline; true"])).includes("--as\0docker"),
      "the gate to run",
    );
    await cluster.agents[1].process.start();
    expect(await ended).toEqual(allOk(["docker/host"]));
  });
});
