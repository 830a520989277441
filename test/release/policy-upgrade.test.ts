import { rmSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { buildCommit } from "../lab/build.ts";
import { startEnforcing } from "../lab/enforcing.ts";
import { describeWith, eventually, job, openLab, startAgent, startRedis, startServe, until } from "../lab/index.ts";
import { startFlows } from "./flows.ts";

const describe = await describeWith("cni", "nft", "redis-server");

/** The commit that was released as 0.2.0. */
const RELEASE = "d5a8354d967bb7b6560aa7467da8a2c41fc2616d";
const PORT = 5432;
const READERS = { ALLOCWATCH_TOKEN: "the-readers-secret" };
const AGENTS = { ALLOCWATCH_AGENT_TOKEN: "the-agents-secret" };

const DB = { select: { job: "db-*" }, ingress: [{ from: [{ "meta.role": "api" }], ports: [PORT, `${PORT}/udp`] }] };
const API = { select: { job: "api-*" }, egress: [{ to: [{ job: "db-*" }] }] };

describe("an upgrade from 0.2.0 in the changelog's order", () => {
  let lab, cluster, machine, released, allowed, forbidden;

  beforeAll(async () => {
    lab = await openLab();
    const [started, { program }] = await Promise.all([startEnforcing(lab), buildCommit(lab, RELEASE)]);
    [cluster, released, machine] = [started, [process.execPath, program], await lab.machine("replicas")];
    await Promise.all([cluster.serve, ...cluster.agents].map(({ process }) => process.stop()));

    const [far, near] = cluster.nodes;
    const callers = (role) => {
      const more = { extra: { Meta: { role } } };
      return Promise.all([
        cluster.run(`${role}-lan`, far, "cni/dual", more),
        cluster.run(`${role}-bridged`, far, "bridge", more),
        cluster.run(`${role}-neighbour`, near, "bridge", more),
      ]);
    };
    const [apis, strangers, lan, bridged, cache] = await Promise.all([
      callers("api"),
      callers("stranger"),
      cluster.run("db-lan", near, "cni/dual", { listen: [PORT] }),
      cluster.run("db-bridged", near, "bridge", { ports: { sql: PORT } }),
      cluster.run("cache", near, "cni/dual"),
    ]);
    const flow = (from, to, at) => ({ name: `${from.spec.ID} to ${to.spec.ID} at ${at.ip}`, from, to, at });
    const toDatabases = ([onLan, onBridge, neighbour]) => [
      ...lan.ips.map((ip) => flow(onLan, lan, { ip, port: PORT })),
      flow(onBridge, lan, lan.at(PORT)),
      flow(neighbour, bridged, bridged.at(PORT)),
      ...[onLan, onBridge, neighbour].map((from) => flow(from, bridged, bridged.mapped("sql"))),
    ];
    const toCache = (senders) => senders.slice(0, 2).map((from) => flow(from, cache, cache.at(PORT)));
    allowed = [...toDatabases(apis), ...toCache(strangers)];
    forbidden = [...toDatabases(strangers), ...toCache(apis)];
  });
  afterAll(() => lab?.close());

  const each = (flows, outcome) => Object.fromEntries(flows.map(({ name }) => [name, outcome]));
  const stop = (programs) => Promise.all(programs.map(({ process }) => process.stop()));

  /** Waits until this replica says that every node enforces the Variables as they are, and gives its policies. */
  const enforcedBy = ({ api }) =>
    eventually(async () => {
      const variables = await cluster.nomad.api.get("/v1/vars?prefix=allocwatch/policies/");
      const { stale, policies, nodes } = await api.get("/v1/policies");
      expect([stale, ...nodes.map(({ state, current }) => state === "enforcing" && current)]).toEqual([
        false,
        true,
        true,
      ]);
      // Each policy governs an allocation on macvlan, and there is no gate. Only the release does not say so.
      const state = policies.some(({ ungatedCount }) => ungatedCount === 1) ? "partial" : "enforced";
      expect(policies.map(({ modifyIndex, state }) => [modifyIndex, state])).toEqual(
        variables.map(({ ModifyIndex }) => [ModifyIndex, state]),
      );
      return policies;
    });

  /** Opens one connection of each allowed flow to a database. Gives the function that shows that they all still work. */
  async function connect() {
    const flows = allowed.filter(({ to }) => to.listener);
    const streams = await Promise.all(flows.map(({ from, at }) => from.start("stream", at.ip, at.port)));
    onTestFinished(() => Promise.all(streams.map((stream) => stream.kill())));
    const carryOn = () =>
      Promise.all(
        streams.map((stream) => {
          const received = stream.stdout.length;
          return stream.until(() => stream.stdout.length > received, "more data on the connection");
        }),
      );
    await carryOn();
    return carryOn;
  }

  /** Starts the release with two policies in force. The Variable of one has since become invalid. */
  async function startRelease(ports, store) {
    const addresses = ports.map((port) => `http://${machine.address}:${port}`).join();
    const serve = (argv, port, env) =>
      startServe(lab, {
        ...{ argv, port, machine, args: ["--policies", "--meta", "role"] },
        env: { ...cluster.nomad.env, ...store, ...READERS, ...env },
      });
    const startAgents = (argv, env) =>
      Promise.all(
        cluster.nodes.map((node) => startAgent(node, { argv, args: ["--enforce", "--addr", addresses], env })),
      );

    for (const { dataDir } of cluster.nodes) rmSync(join(dataDir, "allocwatch"), { recursive: true, force: true });
    const replicas = [];
    // The first becomes the writer.
    for (const port of ports) replicas.push(await serve(released, port));
    const running = { replicas, agents: await startAgents(released, READERS) };
    onTestFinished(() => stop([...running.replicas, ...running.agents]));
    await Promise.all([cluster.putPolicy("db", DB), cluster.putPolicy("api", { ...API, maxStale: "1m" })]);
    await enforcedBy(replicas[0]);
    await cluster.putPolicy("db", { select: { job: "db-*" }, ingres: [] });
    await enforcedBy(replicas[0]);
    return Object.assign(running, { serve, startAgents });
  }

  /** The changelog's steps, with packets flowing from before the first until after the last. */
  async function upgrade(running) {
    const { replicas, serve, startAgents } = running;
    const carryOn = await connect();
    const flows = await startFlows([...allowed, ...forbidden]);
    onTestFinished(flows.stop);

    await cluster.putPolicy("api", API);
    const before = await enforcedBy(replicas[0]);
    await stop(running.agents);
    running.agents = await startAgents(cluster.argv, AGENTS);
    for (const [n, old] of [...replicas.entries()].reverse()) {
      await old.process.stop();
      replicas[n] = await serve(cluster.argv, old.port, AGENTS);
      // An operator takes longer than we do, so the agents ask a new standby while the old writer still runs.
      for (const { process } of n > 0 ? running.agents : [])
        await process.until(() => process.log.includes("policies_unknown"));
    }
    const after = await enforcedBy(replicas[0]);
    await cluster.putPolicy("api", { ...API, maxStale: "1m" });
    await enforcedBy(replicas[0]);

    await Promise.all([carryOn(), flows.stop()]);
    expect(await flows.arrived()).toEqual({ ...each(allowed, "all"), ...each(forbidden, "none") });
    expect(after).toMatchObject(before.map((policy) => ({ ...policy, state: "partial" })));
    expect(after[1]).toMatchObject({ name: "db", mode: "enforce", selected: 2, mistakes: [expect.anything()] });
  }

  /** This shows that it was the policies that stopped the forbidden flows, and that no old rule is left behind. */
  async function expectToOpenWithoutPolicies({ replicas }) {
    await Promise.all(["db", "api"].map((name) => cluster.deletePolicy(name)));
    await enforcedBy(replicas[0]);
    await eventually(async () => {
      const flows = await startFlows(forbidden);
      await flows.stop();
      expect(await flows.arrived()).toEqual(each(forbidden, "all"));
    });
  }

  test("on Redis, it cuts nothing, opens nothing, and keeps the history and the last valid policy", async () => {
    const redis = await startRedis(lab, { machine });
    const running = await startRelease([4656, 4666], redis.env);
    const history = () => running.replicas[0].api.get("/v1/history");
    const passing = job("passing", { network: "cni/dual" });
    const ofPassing = async () => (await history()).holdings.filter(({ allocation }) => allocation.job === "passing");
    await cluster.nomad.run(passing);
    await until(async () => (await ofPassing()).length === 2);
    await cluster.nomad.stop(passing);
    await until(async () => (await ofPassing()).every(({ to }) => to !== null));
    const { holdings, since, gaps } = await history();
    expect(holdings).toHaveLength(15);

    await upgrade(running);
    const kept = await history();
    expect([kept.holdings, kept.since, kept.gaps.slice(0, gaps.length)]).toEqual([holdings, since, gaps]);
    await expectToOpenWithoutPolicies(running);
  });

  test("without Redis, it cuts nothing, opens nothing, and takes the last valid policy from the agents' files", async () => {
    const running = await startRelease([4656], {});
    await upgrade(running);
    await expectToOpenWithoutPolicies(running);
  });
});
