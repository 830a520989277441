import { dirname } from "node:path";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { commandLine } from "../cli/cli.ts";
import { jobAt } from "../client/rig.ts";
import { IMAGE } from "../lab/docker.ts";
import {
  describeWith,
  dockerTask,
  eventually,
  job,
  openLab,
  program,
  service,
  startAgent,
  startNode,
  startNomad,
  startServe,
  until,
} from "../lab/index.ts";
import { useBrowser } from "./browser.ts";

// Each test reads advice off the page or from doctor, does what it says in its own words, and sees the fault go.

const describe = await describeWith("chromium", "containers", "mock_driver", "cni", "nft");
const AGENT_TOKEN = { ALLOCWATCH_AGENT_TOKEN: "between-us" };

describe("advice, followed as it is written", () => {
  const open = useBrowser();
  let lab, nomad, node, other, cli, plain;
  const serveWith = (args, env = {}, machine) =>
    startServe(lab, { argv: cli.argv, args, machine, env: { ...nomad.env, ...env } });

  beforeAll(async () => {
    lab = await openLab();
    [nomad, cli] = await Promise.all([startNomad(lab), commandLine(lab)]);
    [node, other, plain] = await Promise.all([startNode(nomad, { docker: true }), startNode(nomad), serveWith([])]);
    lab.host.write("bin/allocwatch", `#!/bin/sh\nexec ${cli.argv.join(" ")} "$@"\n`, 0o755);
  });
  afterAll(() => lab?.close());

  const inShell = (command) => ["sh", "-c", `exec ${command.replace("DATA_DIR", node.dataDir)}`];
  const shellEnv = async (env) => ({
    PATH: `${lab.host.directory}/bin:${dirname(await program("nomad"))}:${process.env.PATH}`,
    ...env,
  });
  async function typeOnNode(command, env) {
    const started = await node.machine.start(inShell(command), { env: await shellEnv(env) });
    onTestFinished(() => started.stop());
    return started;
  }
  async function doctor(check, serve, args = [], env = {}) {
    const { stdout } = await cli.run(["doctor", "--json", ...args], { ...nomad.env, ...serve.env, ...env });
    return JSON.parse(stdout).findings.filter((each) => each.check === check && each.fix !== null);
  }
  const quoted = (text) => [...text.matchAll(/`([^`]+)`/g)].map(([, words]) => words);
  const starting = (words, start) => words.find((each) => each.startsWith(start));

  test("a service block shows the address on Docker's network", async () => {
    const run = async (block) =>
      nomad.run(
        await nomad.parse(`job "box" {
          group "web" {
            task "main" {
              driver = "docker"
              kill_signal = "SIGKILL"
              config { image = "${IMAGE}" }
              logs { disabled = true }
              ${block}
            }
          }
        }`),
      );
    const [{ ID }] = await run("");
    const { page, says, code } = await open(`${plain.url}/?allocation=${ID}`);
    await says("#record", "unobserved: no source sees");
    // Its address is unknown, but not that it sends from its node's.
    expect(await plain.api.text("/v1/addresses?job=box&shared=true")).toBe(`${node.address}\n`);
    const [block, ...settings] = (await code("#record")).slice(0, 3);

    // doctor leads to the same advice.
    const [{ fix }] = await doctor("addresses", plain);
    const told = await lab.host.run(inShell(fix.replace("see ", "")), await shellEnv(plain.env));
    expect(quoted(told).slice(0, 3)).toEqual([block, ...settings]);

    const [now] = await run(`${block} {\n${settings.join("\n")}\n}`);
    const [{ ip }] = await node.addresses(now.ID, "main");
    await page.goto(`${plain.url}/?allocation=${now.ID}`);
    await says("#record", `${ip} task main node nomad`);
    expect(await doctor("addresses", plain)).toEqual([]);
  });

  test("the agent shows it too, and its failure is a warning that names its node, over a list that goes on", async () => {
    const [{ ID }] = await nomad.run(job("blind", { tasks: [dockerTask()] }));
    const before = await open(`${plain.url}/?q=blind`);
    await before.says("#list", "blind.web[0] is unobserved");
    const words = await before.code("#list");
    const flags = starting(words, "--agent-url").replaceAll("'", "").split(" ");
    const env = { [words.at(-1)]: "between-us" };
    const [serve] = await Promise.all([serveWith(flags, env), startAgent(other, { argv: cli.argv, env })]);
    onTestFinished(() => serve.process.stop());
    await eventually(async () => {
      const fixes = (await doctor("agents", serve, flags, env)).map(({ fix }) => quoted(fix));
      expect(fixes).toEqual([words.slice(-3)]);
    });

    const agent = await typeOnNode(starting(words, "allocwatch agent"), env);
    const { page, says, text } = await open(serve.url);
    await says("#list tr:has-text('blind')", (await node.addresses(ID, "main"))[0].ip);
    await page.waitForSelector("#problem", { state: "hidden" });
    expect(await doctor("agents", serve, flags, env)).toEqual([]);

    await agent.stop();
    await says("#problem", `Warning: addresses and health on ${node.name} may be out of date`);
    await nomad.run(job("later", { node: other.name }));
    await says("#list", "later.web[0]");
    expect(await text("#problem")).not.toContain("Stale since");
    await page.fill("#search", "10.1.2.3");
    await says("#holders", `a source was failing on ${node.name}`);
  });

  test("a failing check is named, with the command that shows its output", async () => {
    const Checks = [{ Name: "alive", Type: "tcp", Interval: 1e9, Timeout: 1e9 }];
    const services = [service("deaf", "nomad", { PortLabel: "http", Checks })];
    const [serve, [{ ID }]] = await Promise.all([
      serveWith(["--agent-url", "http://{address}:4657"], AGENT_TOKEN),
      nomad.run(job("deaf", { node: other.name, ports: { http: 0 }, services })),
    ]);
    onTestFinished(() => serve.process.stop());
    const { says, code } = await open(`${serve.url}/?allocation=${ID}`);
    await says("#record .bad", 'the check "alive" of the service deaf');
    const [command] = await code("#record");
    expect(await lab.host.run(inShell(command), await shellEnv(nomad.env))).toMatch(/alive.*connection refused/s);
  });

  test("--node-scoped ends a conflict in a range that repeats on every node", async () => {
    const twin = async (on) => {
      const [{ ID }] = await nomad.run(jobAt(`twin-${on.name}`, "10.99.0.2", { node: on.name }));
      return ID;
    };
    const [ID] = await Promise.all([twin(node), twin(other)]);
    const before = await open(`${plain.url}/?allocation=${ID}`);
    await before.says(".conflict", "also claimed by");
    const serve = await serveWith([(await before.code(".conflict")).at(-1), "10.99.0.0/24"]);
    onTestFinished(() => serve.process.stop());
    const { says, text } = await open(`${serve.url}/?allocation=${ID}`);
    await says("#record", "10.99.0.2 task main node");
    expect(await text(".conflict")).toBe("");
  });

  test("an enforcing agent puts a policy in force", async () => {
    const policy = "select: { job: closed }\ningress: []";
    const [serve, [{ ID }]] = await Promise.all([
      serveWith(["--policies"], AGENT_TOKEN, await lab.machine()),
      nomad.run(job("closed", { node: node.name, network: "bridge" })),
      nomad.api.put("/v1/var/allocwatch/policies/closed", { Items: { policy } }),
    ]);
    const { says, text, code } = await open(`${serve.url}/?allocation=${ID}`);
    await says("#policies", new RegExp(`Not enforced: .*No enforcing agent reports from ${node.name}`));
    const words = (await code("#policies")).slice(-4);
    const [, command, address, token] = words;
    const fixes = (await doctor("policies", serve)).map(({ fix }) => quoted(fix));
    expect(fixes).toContainEqual(words);

    await typeOnNode(command, { [address]: serve.url, [token]: "between-us" });
    await says("#policies", "In force");
    await until(async () => !(await text("#policies")).includes("No enforcing agent"));
    expect(await node.machine.run([...(await node.enter(ID)), "nft", "list", "tables"])).toContain("allocwatch");
  });
});
