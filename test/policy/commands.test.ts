import { readFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import { commandLine } from "../cli/cli.ts";
import {
  describeWith,
  eventually,
  job,
  lightListener,
  lightProbe,
  openLab,
  REPO,
  startAgent,
  startNode,
  startNomad,
  startServe,
  task,
  until,
} from "../lab/index.ts";
import { DB_POLICY } from "./samples.ts";

const describe = await describeWith("nomad", "cni", "nft");

describe("the policy commands, with ACLs on", () => {
  let lab, nomad, node, cli, env, agent, db;
  const ids = {};
  const policy = (args, more = {}) => cli.run(["policy", ...args], { ...env, ...more });
  const file = (...args) => node.machine.write(...args);
  const variable = () => nomad.api.get("/v1/var/allocwatch/policies/db");
  const reaches = async (name) => {
    const script = lightProbe(db, 5432, 2);
    return (await node.machine.run([...(await node.enter(ids[name])), "/bin/busybox", "sh", "-c", script])).includes(
      "open",
    );
  };

  beforeAll(async () => {
    lab = await openLab();
    nomad = await startNomad(lab, { acl: true });
    const Rules = readFileSync(join(REPO, "deploy/policies/nomad.hcl"), "utf8");
    await nomad.api.put("/v1/acl/policy/allocwatch", { Name: "allocwatch", Rules });
    const { SecretID } = await nomad.api.put("/v1/acl/token", { Type: "client", Policies: ["allocwatch"] });
    const tokens = { ALLOCWATCH_TOKEN: "readers", ALLOCWATCH_AGENT_TOKEN: "agents" };
    node = await startNode(nomad, { name: "worker-1" });
    cli = await commandLine(lab, {}, node.machine);
    const serveEnv = { ...nomad.env, ...tokens, NOMAD_TOKEN: SecretID };
    const serve = await startServe(lab, { machine: node.machine, args: ["--policies"], env: serveEnv });
    agent = await startAgent(node, { args: ["--enforce", "--recheck", "500ms"], env: { ...serve.env, ...tokens } });
    env = { ...nomad.env, ...serve.env, NOMAD_TOKEN: nomad.token, ALLOCWATCH_TOKEN: "readers" };
    for (const name of ["db", "api", "crawler"]) {
      const tasks = [task("raw_exec", lightListener(5432))];
      [{ ID: ids[name] }] = await nomad.run(job(name, { network: "bridge", ports: { sql: 5432 }, tasks }));
    }
    [{ ip: db }] = await node.addresses(ids.db);

    // The crawler has been dropped once, under a policy that is gone again.
    expect((await policy(["apply", file("db.yaml", DB_POLICY), "--wait"])).code).toBe(0);
    expect(await reaches("crawler")).toBe(false);
    await until(async () => (await policy(["denials"])).stdout.includes("crawler"));
    expect((await policy(["delete", "db", "--wait"])).stdout).toBe("default/db: deleted\nIn force on worker-1.\n");
    await until(() => reaches("crawler"));
  });
  afterAll(() => lab?.close());

  test("apply refuses a mistake with its file and line, and --dry-run only shows who loses", async () => {
    for (const [text, error] of [
      [DB_POLICY.replace("ports", "prots"), /db\.yaml:4: unknown key `prots`: did you mean `ports`\?/],
      [DB_POLICY.replace("5432", "sqll"), /db\.yaml:4: no destination has .* did you mean sql\?/],
    ]) {
      expect(await policy(["apply", file("db.yaml", text)])).toMatchObject({
        code: 2,
        stderr: expect.stringMatching(error),
      });
    }
    const { stdout } = await policy(["apply", file("db.yaml", DB_POLICY), "--dry-run"]);
    expect(stdout).toMatch(/loses +anyone else +default\/db\.web +ingress +all +none\n/);
    await expect(variable()).rejects.toThrow("404");
  });

  test("a token that may not write the Variable is told the rule that it needs", async () => {
    await nomad.api.put("/v1/acl/policy/reader", { Name: "reader", Rules: 'namespace "default" { policy = "read" }' });
    const { SecretID } = await nomad.api.put("/v1/acl/token", { Type: "client", Policies: ["reader"] });
    const { code, stderr } = await policy(["apply", file("db.yaml", DB_POLICY)], { NOMAD_TOKEN: SecretID });
    expect([code, stderr]).toEqual([2, expect.stringContaining('path "allocwatch/policies/*"')]);
  });

  test("audit drops nothing, and suggest drafts from it a policy that lets in those who came", async () => {
    await nomad.api.put("/v1/var/allocwatch/policies/db", { Items: { owner: "shop team" } });
    const audit = await policy(["apply", file("db.yaml", "select: { job: db }\ningress: []\nmode: audit"), "--wait"]);
    expect(audit).toMatchObject({ code: 0, stdout: expect.stringContaining("It only audits") });
    await until(() => reaches("api"));
    const draft = await eventually(async () => {
      const { stdout } = await policy(["suggest", "db"]);
      expect(stdout).toContain("{ job: api }");
      return stdout;
    });
    // The crawler is in the draft too, marked for the reader to strike out.
    const read = draft.replace(/.*job: crawler.*DROPPED.*\n.*\n/, "");
    const applied = JSON.parse((await policy(["apply", file("db.yaml", read), "--wait", "--json"])).stdout);
    expect(applied).toMatchObject({ action: "changed", enforced: true, enforcedOn: ["worker-1"] });
    expect(await reaches("crawler")).toBe(false);
    await until(() => reaches("api"));
    expect((await variable()).Items).toMatchObject({ owner: "shop team", policy: read });
    expect((await policy(["list"])).stdout).toMatch(/^default +db +enforce +ingress +1 +1\/1 +enforced$/m);
  });

  test("--wait fails for what no rules can govern, and so does doctor", async () => {
    await nomad.run(job("legacy"));
    await until(async () => (await policy(["explain", "api", "legacy", "80"])).code === 0);
    const { code, stderr } = await policy([
      "apply",
      file("legacy.yaml", "select: { job: legacy }\ningress: []"),
      "--wait",
    ]);
    expect([code, stderr]).toEqual([
      1,
      expect.stringContaining("is not governed: it is on its node's own network with no cgroup v2"),
    ]);
    const { findings } = JSON.parse((await cli.run(["doctor", "--json"], env)).stdout);
    expect(findings.filter(({ check }) => check === "policies").map(({ result }) => result)).toEqual([
      "ok",
      "fail",
      "warn",
    ]);
  });

  test("--wait names a node whose agent does not follow", async () => {
    agent.process.pause();
    const path = file("db.yaml", DB_POLICY.replace("api", "crawler"));
    await eventually(async () => {
      const { code, stderr } = await policy(["apply", path, "--wait", "--timeout", "1s"]);
      expect([code, stderr]).toEqual([1, expect.stringContaining("node worker-1: ")]);
    });
    expect((await policy(["delete", "absent"])).code).toBe(3);
  });
});
