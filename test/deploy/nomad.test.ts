import { chownSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import { build } from "../lab/build.ts";
import {
  Api,
  describeWith,
  dockerTask,
  eventually,
  Hopeless,
  job,
  openLab,
  program,
  REPO,
  startNode,
  startNomad,
  startRedis,
} from "../lab/index.ts";
import { install } from "./image.ts";

const describe = await describeWith("nomad", "cni", "containers", "redis-server", "ps");
const TOKEN = 'a-token-with-#-and-"-in-it';

describe("the Nomad jobs, on a cluster with ACLs", () => {
  let lab, nomad, node, cli, runAgents, replicas: Api[];
  const authorised = (url: string) =>
    Object.assign(new Api(lab, url), { headers: { Authorization: `Bearer ${TOKEN}` } });

  beforeAll(async () => {
    lab = await openLab();
    let main, redis;
    [nomad, main, redis] = await Promise.all([
      startNomad(lab, { acl: true }),
      build(lab),
      lab.machine("redis").then((machine) => startRedis(lab, { machine })),
    ]);
    node = await startNode(nomad, { docker: true });
    // As Nomad's own packages leave it.
    chownSync(node.dataDir, 999, 999);
    const { command, image } = await install(node, main);

    // The commands of docs/deploying.md.
    cli = async (...args: string[]) =>
      lab.host.run([await program("nomad"), ...args], { ...nomad.env, NOMAD_TOKEN: nomad.token });
    const deploy = (path: string) => join(REPO, "deploy", path);
    const token = `ALLOCWATCH_TOKEN=${TOKEN}`;
    const sockets = ["ALLOCWATCH_DOCKER_SOCKET=/run/docker.sock", "ALLOCWATCH_PODMAN_SOCKET=/run/no-podman"];
    await cli(
      "acl",
      "policy",
      "apply",
      "-namespace=default",
      "-job=allocwatch",
      "allocwatch",
      deploy("policies/nomad.hcl"),
    );
    await cli("var", "put", "nomad/jobs/allocwatch", token, `REDIS_URL=${redis.url}`, "ALLOCWATCH_POLICIES=true");
    await cli("var", "put", "nomad/jobs/allocwatch-agent", token, ...sockets);
    const agentVariables = [`-var=command=${command}`, `-var=nomad_data_dir=${node.dataDir}`];
    runAgents = (...more) =>
      cli("job", "run", "-detach", ...agentVariables, ...more, deploy("nomad/allocwatch-agent.nomad.hcl"));
    await runAgents();
    await cli("job", "run", "-detach", `-var=image=${image}`, deploy("nomad/allocwatch.nomad.hcl"));

    replicas = await eventually(async () => {
      const failed = (await nomad.api.get("/v1/allocations")).find(({ ClientStatus }) => ClientStatus === "failed");
      if (failed) {
        const log = await node.machine.run(["sh", "-c", `tail ${node.dataDir}/alloc/${failed.ID}/alloc/logs/*`]);
        throw new Hopeless(`${JSON.stringify(failed.TaskStates).match(/"DisplayMessage":".*?",/g)}\n${log}`);
      }
      const instances = await nomad.api.get("/v1/service/allocwatch");
      expect(instances).toHaveLength(2);
      const apis = instances.map(({ Address, Port }) => authorised(`http://${Address}:${Port}`));
      for (const api of apis) await api.text("/readyz");
      return apis;
    });
  });
  afterAll(() => lab?.close());

  test("give, on both replicas, the addresses that only the agent can see, in any namespace", async () => {
    await nomad.createNamespace("shop");
    const [[container], [group]] = await Promise.all([
      nomad.run(job("container", { namespace: "shop", tasks: [dockerTask()] })),
      nomad.run(job("group", { network: "cni/multi" })),
    ]);
    const expected = [
      [container.ID, await node.addresses(container.ID, "main"), 1],
      [group.ID, await node.addresses(group.ID), 3],
    ];
    for (const replica of replicas) {
      for (const [id, kernel, count] of expected) {
        expect(kernel).toHaveLength(count);
        await eventually(async () => {
          const { stale, allocation } = await replica.get(`/v1/allocation/${id}`);
          expect(stale).toBe(false);
          expect(allocation.addresses.map(({ ip }) => ip).sort()).toEqual(kernel.map(({ ip }) => ip).sort());
        });
      }
    }
  });

  test("have one writer, pass their checks, and ask for the token", async () => {
    await eventually(async () => {
      const statuses = await Promise.all(replicas.map((replica) => replica.get("/v1/status")));
      expect(statuses.filter(({ role }) => role === "writer")).toHaveLength(1);
      for (const { ID } of await nomad.allocations({ ID: "allocwatch" })) {
        const checks = Object.values(await node.api.get(`/v1/client/allocation/${ID}/checks`));
        expect(checks).toMatchObject([{ Status: "success" }]);
      }
    });
    expect((await new Api(lab, replicas[0]?.url ?? "").fetch("/v1/allocations")).status).toBe(401);
  });

  test("run the agent with five capabilities, which are enough for its probes", async () => {
    const { probes } = await eventually(() =>
      authorised(`http://${node.address}:4657`).get("/v1/client/allocations/net"),
    );
    expect(probes.map(({ name, state }) => `${name} ${state}`)).toEqual([
      "kernel ok",
      "client-state ok",
      "docker ok",
      "podman off",
    ]);
    const processes = await lab.host.run(["ps", "-eww", "-o", "pid=,args="]);
    const pid = processes.split("\n").find((line) => line.includes(lab.directory) && line.endsWith("main.js agent"));
    const status = readFileSync(`/proc/${Number.parseInt(pid ?? "", 10)}/status`, "utf8");
    expect(status).toMatch(/CapEff:\s+0+281804\n/);
    expect(status).toMatch(/NoNewPrivs:\s+1/);
  });

  test("enforce a policy, with those capabilities and the ACL policy that we ship", async () => {
    await runAgents(`-var=enforce_from=${replicas.map(({ url }) => url)}`);
    const [{ ID }] = await nomad.run(job("db", { namespace: "shop", tasks: [dockerTask()] }));
    await cli("var", "put", "-namespace=shop", "allocwatch/policies/db", "policy={select: {job: db}, ingress: []}");
    await eventually(async () => {
      const { policies } = await (replicas[1] as Api).get("/v1/policies");
      expect(policies).toMatchObject([{ name: "db", state: "enforced" }]);
    });
    expect(await node.machine.run([...(await node.enter(ID, "main")), "nft", "list", "tables"])).toContain(
      "allocwatch_policy",
    );
  });
});
