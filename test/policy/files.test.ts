import { mkdirSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import { commandLine } from "../cli/cli.ts";
import { openLab } from "../lab/index.ts";
import { DB_POLICY } from "./samples.ts";

// What the commands make of files before they need a cluster. There is none here.

let lab, cli;
beforeAll(async () => {
  lab = await openLab();
  const nowhere = `http://127.0.0.1:${await lab.freePort()}`;
  cli = await commandLine(lab, { ALLOCWATCH_ADDR: nowhere, NOMAD_ADDR: nowhere });
});
afterAll(() => lab?.close());

function directory(files) {
  const root = join(lab.directory, lab.uniqueName("repository"));
  mkdirSync(root);
  for (const [path, text] of Object.entries(files)) {
    mkdirSync(dirname(join(root, path)), { recursive: true });
    writeFileSync(join(root, path), text);
  }
  return root;
}

const CLUSTER = 'tier: baseline\nselect: { namespace: "*" }\ningress: [{ action: deny, from: [any] }]';

test("validate takes files as people save them, and passes over what lies beside them", async () => {
  const root = directory({
    "README.md": "# Ours",
    ".github/ci.yml": "on: push",
    "allocwatch/closed.yaml": CLUSTER,
    "shop/.db.yaml.swp": "\0",
    "shop/._db.yaml": "\0",
    "shop/db.yml": `\uFEFF${DB_POLICY.replaceAll("\n", "\r\n")}`,
    "shop/db.yml~": "old",
    "shop/team/cache.JSON": '{ "select": {}, "ingress": [] }',
  });
  const { code, stdout } = await cli.run(["policy", "validate", root, "--json"]);
  const { valid, policies } = JSON.parse(stdout);
  expect([code, valid, policies.map(({ namespace, name }) => `${namespace}/${name}`)]).toEqual([
    0,
    true,
    ["allocwatch/closed", "shop/db", "shop/team/cache"],
  ]);
  expect((await cli.run(["policy", "validate", join(root, "allocwatch/closed.yaml")])).code).toBe(0);
});

test.each(["validate", "apply", "diff"])(
  "%s names each mistake of each file, and a Markdown fence as that",
  async (command) => {
    const root = directory({
      "shop/a.yaml": DB_POLICY.replace("ports", "prots"),
      "shop/b.yaml": `\`\`\`yaml\n${DB_POLICY}\`\`\`\n`,
      "shop/c.yaml": DB_POLICY,
    });
    const { code, stdout, stderr } = await cli.run(["policy", command, root, "--json"]);
    expect(code).toBe(2);
    expect(stderr).toMatch(
      /a\.yaml:4: unknown key `prots`.*\n.*b\.yaml:1: this is a Markdown code fence.*\n.*2 of 3 policies/,
    );
    expect(JSON.parse(stdout).policies.map(({ mistakes }) => mistakes.length)).toEqual([1, 1, 0]);
  },
);

test.each([
  [["validate"], { "shop/closed.yaml": CLUSTER }, /only in the operator's namespace, allocwatch/],
  [["validate"], { "db.yaml": DB_POLICY }, /db\.yaml is in no namespace's directory: move it/],
  [["validate"], { "shop/db.yaml": DB_POLICY, "shop/db.yml": DB_POLICY }, /are both shop\/db/],
  [["validate"], { "shop/db copy.yaml": DB_POLICY }, /"db copy" cannot name a policy.*rename/],
  [["validate"], { "sho*/db.yaml": DB_POLICY }, /no namespace can be called "sho\*"/],
  [["validate"], { "README.md": "" }, /has no policies/],
  [["apply", "--prune"], { "shop/README.md": "" }, /has no policies.*add --allow-empty/],
  [["apply", "--prune", "--namespace", "shop"], { "shop/db.yaml": DB_POLICY }, /--namespace is for single files/],
  [["apply", "--name", "db"], { "shop/db.yaml": DB_POLICY }, /--name is for a single file/],
])("%j refuses a directory of %j", async (args, files, error) => {
  expect(await cli.run(["policy", ...args, directory(files)])).toMatchObject({
    code: 2,
    stderr: expect.stringMatching(error),
  });
});
