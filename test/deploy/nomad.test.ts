import { chownSync, readFileSync, realpathSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import { buildExecutable, hideNodeAndCheckout } from "../binary/executable.ts";
import { digAt } from "../dns/dig.ts";
import { debianProgram } from "../lab/debian.ts";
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
import { authority } from "../security/pki.ts";

const describe = await describeWith("nomad", "cni", "containers", "redis-server", "ps", "dig", "openssl");
const TOKEN = 'a-token-with-#-and-"-in-it';
const AGENT_TOKEN = "the-agents-token";

describe("the Nomad jobs, on a cluster with ACLs", () => {
  let lab, nomad, node, cli, runJob, runAgents, tls, trust, findReplicas, replicas: Api[];
  const authorised = (url: string, token = TOKEN) =>
    Object.assign(new Api(lab, url, tls), { headers: { Authorization: `Bearer ${token}` } });

  beforeAll(async () => {
    lab = await openLab();
    let executable, redis;
    [nomad, executable, redis] = await Promise.all([
      startNomad(lab, { acl: true }),
      buildExecutable(lab),
      lab.machine("redis").then((machine) => startRedis(lab, { machine })),
    ]);
    // An exec task gets a copy of these alone. By default it gets all of /usr, which takes long and holds Node.
    const libraries = (await lab.host.run(["ldd", executable.path])).match(/\/\S+/g);
    // Nomad 1.9 looks the task's user up inside.
    const chroot = [...libraries, "/etc/passwd"].map((path) => `"${realpathSync(path)}" = "${path}"`).join("\n");
    node = await startNode(nomad, { docker: true, config: `client { chroot_env {\n${chroot}\n} }` });
    await hideNodeAndCheckout(node.machine);
    // As Nomad's own packages leave it.
    chownSync(node.dataDir, 999, 999);
    const files = await lab.machine("files");
    const url = `http://${files.address}/allocwatch`;
    await files.start([await program("busybox"), "httpd", "-f", "-h", executable.directory], {
      ready: async () => (await fetch(`${url}.sha256`)).ok,
    });

    // The commands of docs/deploying.md.
    cli = async (...args: string[]) =>
      lab.host.run([await program("nomad"), ...args], { ...nomad.env, NOMAD_TOKEN: nomad.token });
    const deploy = (path: string) => join(REPO, "deploy", path);
    const [token, agentToken] = [`ALLOCWATCH_TOKEN=${TOKEN}`, `ALLOCWATCH_AGENT_TOKEN=${AGENT_TOKEN}`];
    const sockets = ["ALLOCWATCH_DOCKER_SOCKET=/run/docker.sock", "ALLOCWATCH_PODMAN_SOCKET=/run/no-podman"];
    // One certificate for all, which names no address: a replica may be placed anywhere.
    const { ca, cert, key } = await (await authority(lab)).issue("DNS:allocwatch.internal");
    tls = { ca, cert, key, servername: "allocwatch.internal" };
    const serving = [`ALLOCWATCH_TLS_CERT=@${cert}`, `ALLOCWATCH_TLS_KEY=@${key}`];
    trust = [`ALLOCWATCH_CA_CERT=@${ca}`, "ALLOCWATCH_TLS_SERVER_NAME=allocwatch.internal"];
    await cli("namespace", "apply", "allocwatch");
    await cli(
      "acl",
      "policy",
      "apply",
      "-namespace=allocwatch",
      "-job=allocwatch",
      "allocwatch",
      deploy("policies/nomad.hcl"),
    );
    await cli(
      "var",
      "put",
      "-namespace=allocwatch",
      "nomad/jobs/allocwatch",
      token,
      agentToken,
      `REDIS_URL=${redis.url}`,
      "ALLOCWATCH_POLICIES=true",
      "ALLOCWATCH_ACCEPT_NOMAD_TOKENS=true",
      ...serving,
      ...trust.map((item) => item.replace("ALLOCWATCH_", "ALLOCWATCH_AGENT_")),
    );
    await cli(
      "var",
      "put",
      "-namespace=allocwatch",
      "nomad/jobs/allocwatch-agent",
      agentToken,
      ...sockets,
      ...serving,
      ...trust,
    );
    const artifact = [`-var=url=${url}`, `-var=sha256=${executable.sha256}`];
    runJob = (name, ...more) => cli("job", "run", "-detach", ...artifact, ...more, deploy(`nomad/${name}.nomad.hcl`));
    runAgents = (...more) => runJob("allocwatch-agent", `-var=nomad_data_dir=${node.dataDir}`, ...more);
    await Promise.all([runAgents(), runJob("allocwatch", "-var=tls=true")]);

    findReplicas = async () => {
      const failed = (await nomad.api.get("/v1/allocations?namespace=*")).find(
        ({ ClientStatus }) => ClientStatus === "failed",
      );
      if (failed) {
        const log = await node.machine.run(["sh", "-c", `tail ${node.dataDir}/alloc/${failed.ID}/alloc/logs/*`]);
        throw new Hopeless(`${JSON.stringify(failed.TaskStates).match(/"DisplayMessage":".*?",/g)}\n${log}`);
      }
      const instances = await nomad.api.get("/v1/service/allocwatch?namespace=allocwatch");
      expect(instances).toHaveLength(2);
      const apis = instances.map(({ Address, Port }) => authorised(`https://${Address}:${Port}`));
      for (const api of apis) await api.text("/readyz");
      return apis;
    };
    replicas = await eventually(findReplicas);
  });
  afterAll(() => lab?.close());

  test("let in a management token, though they ask Nomad with a workload identity", async () => {
    for (const { url } of replicas) {
      expect((await authorised(url, nomad.token).fetch("/v1/allocations")).status).toBe(200);
    }
  });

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
      for (const { ID } of await nomad.allocations({ ID: "allocwatch", Namespace: "allocwatch" })) {
        const checks = Object.values(await node.api.get(`/v1/client/allocation/${ID}/checks`));
        expect(checks).toMatchObject([{ Status: "success" }]);
      }
    });
    expect((await new Api(lab, replicas[0]?.url ?? "", tls).fetch("/v1/allocations")).status).toBe(401);
  });

  test("run the agent with five capabilities, which are enough for its probes", async () => {
    const { probes } = await eventually(() =>
      authorised(`https://${node.address}:4657`, AGENT_TOKEN).get("/v1/client/allocations/net"),
    );
    expect(probes.map(({ name, state }) => `${name} ${state}`)).toEqual([
      "kernel ok",
      "client-state ok",
      "docker ok",
      "podman off",
    ]);
    // The node's own /proc shows only its own processes.
    const processes = await node.machine.run(["ps", "-eww", "-o", "pid=,args="]);
    const [, pid] = /(\d+) local\/allocwatch agent$/m.exec(processes);
    const status = await node.machine.run(["cat", `/proc/${pid}/status`]);
    expect(status).toMatch(/CapEff:\s+0+281804\n/);
    expect(status).toMatch(/NoNewPrivs:\s+1/);
  });

  test("answer DNS on the node's loopback", async () => {
    await cli(
      "var",
      "put",
      "-namespace=allocwatch",
      "nomad/jobs/allocwatch-dns",
      `ALLOCWATCH_TOKEN=${TOKEN}`,
      ...trust,
    );
    await runJob("allocwatch-dns");
    const dig = await digAt(node.machine, "127.0.0.1:8653");
    await eventually(async () => {
      const ports = (await dig.short("allocwatch.allocwatch.service.nomad", "SRV")).map((line) => line.split(" ")[2]);
      expect(ports.sort()).toEqual(replicas.map(({ url }) => new URL(url).port).sort());
    });
  });

  test("enforce a policy, with those capabilities and the ACL policy that we ship", async () => {
    const memoryMb = async () => {
      const { TaskGroups } = await nomad.api.get("/v1/job/allocwatch-agent?namespace=allocwatch");
      return TaskGroups[0].Tasks.find(({ Name }) => Name === "agent").Resources.MemoryMB;
    };
    expect(await memoryMb()).toBe(192);
    await runAgents("-var=enforce=true");
    expect(await memoryMb()).toBe(640);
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

  test("let the agent and DNS follow the replicas to other ports, without a restart", async () => {
    const others = async () =>
      (await nomad.api.get("/v1/allocations?namespace=allocwatch"))
        .filter(({ JobID, ClientStatus }) => JobID !== "allocwatch" && ClientStatus === "running")
        .map(({ ID, TaskStates }) => [ID, Object.values(TaskStates).map(({ Restarts }) => Restarts)]);
    const before = await others();
    await cli("job", "stop", "-detach", "-namespace=allocwatch", "allocwatch");
    await eventually(async () =>
      expect(await nomad.api.get("/v1/service/allocwatch?namespace=allocwatch")).toEqual([]),
    );
    await runJob("allocwatch", "-var=tls=true");
    const moved = await eventually(findReplicas);
    expect(moved.map(({ url }) => url).sort()).not.toEqual(replicas.map(({ url }) => url).sort());

    await cli("var", "put", "-namespace=shop", "allocwatch/policies/all", "policy={select: {}, egress: []}");
    const dig = await digAt(node.machine, "127.0.0.1:8653");
    await eventually(async () => {
      expect((await moved[0].get("/v1/policies?name=all")).policies).toMatchObject([{ state: "enforced" }]);
      const ports = (await dig.short("allocwatch.allocwatch.service.nomad", "SRV")).map((line) => line.split(" ")[2]);
      expect(ports.sort()).toEqual(moved.map(({ url }) => new URL(url).port).sort());
    });
    expect(await others()).toEqual(before);
  });

  test("drop the agent's capabilities also with the setpriv of Debian 11, which refuses -all", async () => {
    const PATH = `${await debianProgram("bullseye", "util-linux", "bin/setpriv")}:${process.env.PATH}`;
    const hcl = readFileSync(join(REPO, "deploy/nomad/allocwatch-agent.nomad.hcl"), "utf8");
    const script = /kept=.*(?=local\/allocwatch agent)/s.exec(hcl)[0];
    const status = await lab.host.run(["sh", "-ec", `${script} cat /proc/self/status`], { PATH });
    const { CapEff } = /CapEff:\s+(?<CapEff>\w+)/.exec(status).groups;
    // The last three are newer than that setpriv, and are all part of sys_admin.
    expect(BigInt(`0x${CapEff}`) & (2n ** 38n - 1n)).toBe(0x281804n);
  });

  test("serve plain HTTP with an HTTP check unless told otherwise", async () => {
    const artifact = ["-var=url=http://files.example", "-var=sha256=0"];
    const { Job } = JSON.parse(
      await cli("job", "run", "-output", ...artifact, join(REPO, "deploy/nomad/allocwatch.nomad.hcl")),
    );
    expect(Job.TaskGroups[0]).toMatchObject({
      Services: [{ Checks: [{ Type: "http", Path: "/readyz" }] }],
      Tasks: [{ Env: { ALLOCWATCH_AGENT_URL: "http://{address}:4657" } }],
    });
  });
});
