import assert from "node:assert/strict";
import { SECOND_NS } from "../lab/jobs.ts";
import { program } from "../lab/programs.ts";
import { until } from "../lab/until.ts";
import { readFacts } from "./facts.ts";
import type { Fault, Scene } from "./run.ts";

const STREAM = /^GET \/v1\/event\/stream/;
/** Long enough for Nomad to give up on a node, or for a first try at a job to time out. */
const SLOW_MS = 180_000;

type Server = Scene["servers"][number];

/** The server that the writer listens to. */
const ours = ({ servers }: Scene) => until(() => servers.find(({ tap }) => tap.carries(STREAM)), "an event stream");

/** Sends the test's own requests to another server than this one. */
function avoid({ nomad, servers }: Scene, server: Pick<Server, "api">) {
  nomad.api = (servers.find(({ api }) => api !== server.api) as Server).api;
}

/** The writer must get by on another server while the fault lasts. */
async function carriesOn({ workload, roles, timed }: Scene) {
  const { writer } = await roles();
  await timed("fresh again", () => until(async () => !(await writer.api.get("/v1/status")).stale, "a fresh answer"));
  await workload.advance(2);
  // A task fails to start on a node that still talks to the broken server.
  const { job, id } = await until(() => workload.run("nomad"), "a job to run", SLOW_MS);
  await until(() => writer.api.text(`/v1/allocation/${id}/ip`), `the address of ${job.ID}`);
}

export const leaderKilled: Fault = {
  name: "Nomad's leader killed",
  passes: true,
  stale: true,
  async inject(scene) {
    const leader = await scene.nomad.leader();
    avoid(scene, leader);
    await leader.process.kill();
    await scene.seenStale();
    await carriesOn(scene);
    return () => leader.process.start();
  },
};

export const serverFrozen: Fault = {
  name: "our Nomad server frozen",
  passes: true,
  stale: true,
  async inject(scene) {
    const server = await ours(scene);
    avoid(scene, server);
    server.process.pause();
    await scene.seenStale((await scene.roles()).writer);
    await until(async () => (await ours(scene)) !== server, "the writer to move to another server");
    return () => server.process.resume();
  },
};

export const followerPartitioned: Fault = {
  name: "our Nomad follower partitioned",
  passes: true,
  stale: true,
  async inject(scene) {
    const { nomad, servers, nodes } = scene;
    const server = await until(async () => {
      const server = await ours(scene);
      if ((await nomad.leader()).api !== server.api) return server;
      const heir = servers.find((other) => other !== server);
      await nomad.api.put(`/v1/operator/raft/transfer-leadership?address=${heir?.rpcAddress}`);
      return null;
    }, "our server to be a follower");
    avoid(scene, server);
    const others = [...servers, ...nodes].filter((other) => other !== server);
    const heal = await server.machine.partitionFrom(...others.map(({ machine }) => machine));
    await scene.seenStale((await scene.roles()).writer);
    await carriesOn(scene);
    return heal;
  },
};

/** Nomad buffers two transactions, so what passes meanwhile cannot be had from the stream again. */
export const streamCut: Fault = {
  name: "event stream cut",
  async inject(scene) {
    const cut = (await ours(scene)).tap.mute(STREAM);
    await scene.workload.advance();
    return cut;
  },
};

export const namespaceCreated: Fault = {
  name: "namespace created",
  async inject({ nomad, lab, workload }) {
    const namespace = lab.uniqueName("team");
    await nomad.createNamespace(namespace);
    await workload.run("nomad", { namespace });
  },
};

export const tokenRevoked: Fault = {
  name: "token revoked and replaced",
  stale: true,
  async inject({ token, issueToken, seenStale, workload }) {
    await token.revoke();
    await Promise.all([seenStale(), workload.advance()]);
    return async () => Object.assign(token, await issueToken());
  },
};

export const tokenNarrowed: Fault = {
  name: "token narrowed and restored",
  stale: true,
  async inject({ grant, seenStale, workload }) {
    await grant("default");
    await Promise.all([seenStale(), workload.advance()]);
    return () => grant("*");
  },
};

export const clientRestarted: Fault = {
  name: "Nomad client restarted",
  reregisters: ({ nodeAddress, services }, { nodes: [node] }) => nodeAddress === node?.address && services.length > 0,
  async inject({ nodes: [node], workload }) {
    await node?.process.stop();
    await workload.advance();
    return () => node?.process.start();
  },
};

export const nodeCutOff: Fault = {
  name: "node cut off: allocations unknown and lost",
  needs: "impatient",
  revives: true,
  async inject({ nodes: [node], servers, replicas: [{ api }], workload, nomad }) {
    assert(node);
    const group = { Disconnect: { LostAfter: 3600 * SECOND_NS, Replace: false } };
    const [patient, doomed] = await Promise.all([
      workload.run("cni", { node: node.name, group }),
      workload.run("cni", { node: node.name }),
    ]);
    const [ip] = await Promise.all([patient, doomed].map(({ id }) => until(() => api.text(`/v1/allocation/${id}/ip`))));
    const heal = await node.machine.partitionFrom(...servers.map(({ machine }) => machine));
    const state = async () => (await api.get(`/v1/allocation/${patient.id}`)).allocation.state;
    await until(async () => (await state()) === "disconnected", "Nomad to miss the node", SLOW_MS);
    assert.equal(await api.text(`/v1/allocation/${patient.id}/ip`), ip);
    await until(async () => (await api.text(`/v1/allocations`)).includes(doomed.id) === false, "the lost one to go");
    return async () => {
      await heal();
      await until(async () => (await nomad.allocation(patient.id)).ClientStatus === "running");
    };
  },
};

export const snapshotRestored: Fault = {
  name: "Nomad snapshot restored",
  revives: true,
  async inject(scene) {
    const { nomad, lab, workload, addNode } = scene;
    const [{ api }] = scene.replicas;
    // A client never runs again what it has stopped, so the churn would leave allocations that only the servers see.
    await workload.stop();
    await until(() => readFacts(scene), "the last jobs to settle");
    const file = `${lab.directory}/${lab.uniqueName("snapshot")}`;
    const operator = async (verb: string) =>
      lab.host.run([await program("nomad"), "operator", "snapshot", verb, file], {
        NOMAD_ADDR: (await nomad.leader()).api.url,
        NOMAD_TOKEN: nomad.token,
      });
    const spec = { id: lab.uniqueName("restored"), ip: "10.71.0.1" };
    await workload.run("nomad", spec);
    await operator("save");
    await workload.run("nomad", { ...spec, tag: "undone" });
    const { id } = await workload.run("cni");
    await until(() => api.text(`/v1/allocation/${id}/ip`));
    await operator("restore");

    // The queries that were blocked in the old state hear nothing of this node.
    const { name, address } = await addNode();
    const added = await workload.run("agent", { node: name });
    await until(async () => (await api.get(`/v1/allocation/${added.id}`)).allocation.node.address === address);
  },
};
