import { readFileSync, realpathSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import { published } from "../client/rig.ts";
import { nodeFiles } from "../lab/build.ts";
import {
  describeWith,
  dockerTask,
  IMAGE,
  job,
  openLab,
  REPO,
  service,
  startNode,
  startNomad,
  startServe,
  task,
  until,
} from "../lab/index.ts";
import { commandLine } from "./cli.ts";

const describe = await describeWith("nomad", "cni", "containers", "curl");

describe("inside a real task", () => {
  let lab, nomad, node, serve, serveMachine, cli;
  const lines = (name, count) =>
    until(() => {
      const found = readFileSync(join(lab.directory, name), "utf8").split("\n").slice(0, -1);
      return found.length >= count && found;
    }, `${count} lines in ${name}`);

  beforeAll(async () => {
    lab = await openLab();
    nomad = await startNomad(lab);
    serveMachine = await lab.machine();
    [node, serve] = await Promise.all([
      startNode(nomad, { docker: true }),
      startServe(lab, { env: nomad.env, machine: serveMachine }),
    ]);
    cli = await commandLine(lab, serve.env);
  });
  afterAll(() => lab?.close());

  test("exec corrects Nomad's variables, agrees with ip and curl, and passes on signals and the exit status", async () => {
    const script = `
      exec >> ${lab.directory}/broker 2>&1
      trap 'echo USR1' USR1; trap 'exit 42' TERM
      echo $ALLOCWATCH_IP $NOMAD_IP_my_port $NOMAD_ADDR_my_port $NOMAD_ADDR_same $NOMAD_HOST_ADDR_same
      ${cli.argv.join(" ")} ip
      curl -fsS "$ALLOCWATCH_ADDR/v1/allocation/$NOMAD_ALLOC_ID/ip?task=$NOMAD_TASK_NAME"
      while :; do sleep 0.05; done`;
    const [command, ...args] = [...cli.argv, "exec", "--", "sh", "-c", script];
    const tasks = [task("raw_exec", { command, args }, { Env: serve.env, Resources: { CPU: 10, MemoryMB: 512 } })];
    const [{ ID, AllocatedResources }] = await nomad.run(
      job("broker", { network: "bridge", ports: { "my-port": 9092, same: 0 }, tasks }),
    );
    const [{ ip }] = await node.addresses(ID);
    const hostPort = AllocatedResources.Shared.Ports.find(({ Label }) => Label === "same").Value;
    expect(await lines("broker", 3)).toEqual([
      `${ip} ${ip} ${ip}:9092 ${ip}:${hostPort} ${node.address}:${hostPort}`,
      ip,
      ip,
    ]);

    await nomad.api.put(`/v1/client/allocation/${ID}/signal`, { Task: "main", Signal: "SIGUSR1" });
    expect((await lines("broker", 4))[3]).toBe("USR1");

    // From here, the address is on no interface.
    const exec = (...args) => cli.run(["exec", "--wait", "0", ...args], { NOMAD_ALLOC_ID: ID });
    expect(await exec("true")).toMatchObject({ code: 3, stderr: expect.stringContaining("--outside") });
    expect(await exec("--outside", "printenv", "ALLOCWATCH_IP")).toMatchObject({ code: 0, stdout: `${ip}\n` });
    expect(await exec("--outside", "sh", "-c", "kill -KILL $$")).toMatchObject({ code: 137 });
    expect(await exec("--outside", "no-such-program")).toMatchObject({ code: 127 });

    // Not by stopping the job: Nomad can then end its executor before it has read the exit status.
    await nomad.api.put(`/v1/client/allocation/${ID}/signal`, { Task: "main", Signal: "SIGTERM" });
    const ended = await until(async () =>
      (await nomad.allocation(ID)).TaskStates.main.Events.find(({ Type }) => Type === "Terminated"),
    );
    expect(ended.ExitCode).toBe(42);
    await nomad.stop({ ID: "broker" });
  });

  test("a restarted container is not told its previous address, though the service still lists it", async () => {
    const ip = `${cli.argv.join(" ")} ip`;
    const script = `exec >> ${lab.directory}/restarted; ${ip} --wait 0 > /dev/null; echo "at once: $?"; ${ip}; exec sleep 86400`;
    // The image has no Node, so it borrows the host's.
    const borrowed = [...(await nodeFiles()), join(REPO, "node_modules"), join(REPO, "package.json")];
    const volumes = [
      ...borrowed.map((path) => `${realpathSync(path)}:${path}:ro`),
      `${lab.host.write("../restarted", "")}:${lab.directory}/restarted`,
    ];
    const extra = {
      Env: serve.env,
      Resources: { CPU: 1000, MemoryMB: 512 },
      Services: [service("www", "nomad", { AddressMode: "driver" })],
    };
    const [{ ID }] = await nomad.run(
      job("restarted", { tasks: [dockerTask({ command: "/bin/sh", args: ["-c", script], volumes }, extra)] }),
    );
    const [{ ip: first }] = await node.addresses(ID, "main");
    expect((await lines("restarted", 2))[1]).toBe(first);

    const heal = await serveMachine.partitionFrom(nomad.servers[0].machine);
    // Another container takes the address, or Docker would hand it out again.
    await node.docker("network", "disconnect", "bridge", `main-${ID}`);
    await node.docker("run", "--detach", IMAGE);
    await nomad.api.put(`/v1/client/allocation/${ID}/restart`, { TaskName: "main" });
    expect((await lines("restarted", 3))[2]).toBe("at once: 3");
    await published(serve, ID, first);

    await heal();
    const [{ ip: second }] = await node.addresses(ID, "main");
    expect(second).not.toBe(first);
    expect((await lines("restarted", 4))[3]).toBe(second);
  });
});
