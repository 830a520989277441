import { buildExecutable } from "../binary/executable.ts";
import { startAgent, startServe } from "../lab/allocwatch.ts";
import { job } from "../lab/jobs.ts";
import type { Lab } from "../lab/lab.ts";
import { startNode } from "../lab/node.ts";
import { startNomad } from "../lab/nomad.ts";
import { program } from "../lab/programs.ts";
import { ms, row, times } from "./rows.ts";

const RUNS = 31;

/** Each command of the executable that holds up a task's start, from its start to its end, beside a Node that makes one call. */
export async function taskStartRows(lab: Lab) {
  const [nomad, { path }] = await Promise.all([startNomad(lab), buildExecutable(lab), program("nft")]);
  const node = await startNode(nomad);
  const argv = [path];
  const serve = await startServe(lab, {
    argv,
    machine: await lab.machine("service"),
    env: nomad.env,
    args: ["--policies"],
  });
  await startAgent(node, { argv, args: ["--enforce"], env: serve.env });
  const [{ ID }] = await nomad.run(job("web", { network: "bridge" }));
  const inTask = await node.enter(ID);
  // Where this is set, every Node reads all root certificates as it starts, which would flatter us.
  const env = {
    ...serve.env,
    NODE_EXTRA_CA_CERTS: undefined,
    NOMAD_ALLOC_ID: ID,
    CNI_CONTAINERID: ID,
    CNI_NETNS: `/run/netns/${ID}`,
  };

  const call = `require("http").get("${serve.url}/v1/allocation/${ID}", (answer) => answer.resume())`;
  const commands = {
    bare: [process.execPath, lab.host.write("call.cjs", call)],
    "`ip`": [path, "ip"],
    "`exec true`": [path, "exec", "true"],
    "the gate": [path, "gate", "--as", "cni", "--nomad-data-dir", node.dataDir],
  };
  // One shell inside the task's network times them all, so that entering it is not counted.
  const timed = Object.values(commands).map(
    (command) =>
      `a=$EPOCHREALTIME; ${command.map((word) => `'${word}'`).join(" ")} >/dev/null; printf '%s ' $a $EPOCHREALTIME`,
  );
  const script = `for _ in $(seq ${RUNS}); do { ${timed.join("; ")}; echo; } <<<'{"cniVersion": "0.4.0"}'; done`;
  const output = await node.machine.run([...inTask, "bash", "-ec", script], { ...env, LC_ALL: "C" });
  const rounds = output
    .trim()
    .split("\n")
    .map((line) => line.split(" ").map(Number));
  const medianMs = (n: number) =>
    rounds.map((at) => (at[2 * n + 1] - at[2 * n]) * 1000).sort((a, b) => a - b)[RUNS >> 1];
  for (const [n, name] of Object.keys(commands).entries()) {
    if (n > 0)
      row(
        `Start to end, ${name}`,
        `${times(medianMs(n), medianMs(0))} (${ms(medianMs(n))} against ${ms(medianMs(0))})`,
      );
  }
}
