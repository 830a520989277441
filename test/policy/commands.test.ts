import { readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import { commandLine } from "../cli/cli.ts";
import { IMAGE } from "../lab/docker.ts";
import { describeWith, eventually, job, openLab, program, REPO, startNode, startNomad, until } from "../lab/index.ts";
import { DB_POLICY } from "./samples.ts";

// docs/five-minutes.md runs first, as it is written. The other tests then use the cluster that it has set up.

const describe = await describeWith("nomad", "cni", "containers", "nft");

const PAGE = readFileSync(join(REPO, "docs/five-minutes.md"), "utf8");
const STEPS = [...PAGE.matchAll(/```sh\n(.*?)```(?:\n\n```text\n(.*?)```)?/gs)].map(([, script, output = ""]) => ({
  script,
  output,
}));

/** Without the times, addresses and counts, and the padding that follows from them. */
const alike = (output) =>
  output.replace(/\d{4}-\S+Z|172\.26\.\d+\.\d+|(?<= )\d+(?= +ingress)/g, "#").replace(/ +/g, " ");

describe("the policy commands, with ACLs on", () => {
  let lab, nomad, node, cli, environment, env, agentPid;

  /** Runs lines of a shell on the node. Their exports last, as in one terminal. */
  function type(script) {
    const here = script
      .replace("/tmp/", `${lab.directory}/`)
      .replace("service.example", node.address)
      .replace("/opt/nomad/data", node.dataDir)
      .replace("busybox:stable", IMAGE)
      // The lab's image has no links for these two.
      .replace(/ (timeout|wget)\b/g, " busybox $1");
    const keep = `export LAST_PID=$!; export -p >${environment}`;
    const path = file("step.sh", `. ${environment}; set -e\n${here}\n${keep}`);
    return node.machine.run(["sh", "-c", `bash ${path} </dev/null`]);
  }
  const policy = (args, more = {}) => cli.run(["policy", ...args], { ...env, ...more });
  const file = (...args) => node.machine.write(...args);
  const variable = () => nomad.api.get("/v1/var/allocwatch/policies/db");
  const reaches = async (name) =>
    (await type(`nomad alloc exec -job ${name} timeout 2 wget -qO- "$DB" || true`)).includes("ok");

  beforeAll(async () => {
    lab = await openLab();
    nomad = await startNomad(lab, { acl: true });
    node = await startNode(nomad, { name: "worker-1", docker: true });
    cli = await commandLine(lab, {}, node.machine);
    const command = file("allocwatch", `#!/bin/sh\nexec ${cli.argv.join(" ")} "$@"\n`, 0o755);
    const path = [dirname(command), dirname(await program("nomad")), process.env.PATH].join(":");
    environment = file(
      "environment",
      `export PATH=${path} ALLOCWATCH_RECHECK=500ms NOMAD_ADDR=${nomad.api.url} NOMAD_TOKEN=${nomad.token}`,
    );
  });
  afterAll(() => lab?.close());

  test('the page "Five minutes to a guarded database" gives the output that it shows', async () => {
    expect(STEPS.length).toBeGreaterThan(8);
    for (const { script, output } of STEPS) {
      const step = async () => expect(alike(await type(script))).toBe(alike(output));
      // A reader repeats a step that only looks, and is slower than the service's start.
      await (/^(nomad alloc exec|allocwatch policy denials)/.test(script) ? eventually(step) : step());
      if (script.includes("allocwatch serve")) await until(() => type("allocwatch policy list"), "the service");
      if (script.includes("allocwatch agent")) agentPid = (await type("echo $LAST_PID")).trim() || agentPid;
    }
    const token = (await type("echo $ALLOCWATCH_TOKEN")).trim();
    env = { ...nomad.env, NOMAD_TOKEN: nomad.token, ALLOCWATCH_TOKEN: token };
    await until(() => reaches("crawler"));
  });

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
    expect(stdout).toMatch(/loses +anyone else +default\/db\.main +ingress +all +none\n/);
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
    // The page's crawler is in the draft too, marked for the reader to strike out.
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
    await type(`kill -STOP ${agentPid}`);
    const path = file("db.yaml", DB_POLICY.replace("api", "crawler"));
    await eventually(async () => {
      const { code, stderr } = await policy(["apply", path, "--wait", "--timeout", "1s"]);
      expect([code, stderr]).toEqual([1, expect.stringContaining("node worker-1: ")]);
    });
    expect((await policy(["delete", "absent"])).code).toBe(3);
  });
});
