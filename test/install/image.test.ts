import * as fs from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { commandLineOn } from "../cli/cli.ts";
import { ALLOCWATCH, describeWith, program, run } from "../lab/index.ts";

// `--root` makes the same changes to files as a live install does. test/machine has those under systemd.

const ENFORCE = ["install", "agent", "--enforce", "--addr", "https://service.example:4656"];
const AGENT = { ALLOCWATCH_AGENT_TOKEN: "between-us" };
const LAN = { cniVersion: "0.4.0", name: "lan", plugins: [{ type: "macvlan" }] };
const NODE = {
  "etc/nomad.d/nomad.hcl": 'data_dir = "/srv/nomad data"\nclient {\n  enabled = true\n}\n',
  "opt/cni/bin/portmap": "",
  "opt/cni/config/lan.conflist": JSON.stringify(LAN),
  "opt/cni/config/single.conf": '{"cniVersion": "0.4.0", "name": "single", "type": "ipvlan"}',
  "etc/docker/daemon.json": '\ufeff{"log-driver": "local"}\r\n',
  "usr/bin/podman": "",
  "etc/containers/containers.conf": '[engine]\n# hooks_dir = ["/old"]\nhooks_dir = [\n  "/own/hooks",\n]\n',
};

function image(files = {}) {
  const root = fs.mkdtempSync(join(tmpdir(), "allocwatch-image-"));
  onTestFinished(() => fs.rmSync(root, { recursive: true }));
  const write = (path, text) => {
    fs.mkdirSync(dirname(join(root, path)), { recursive: true });
    fs.writeFileSync(join(root, path), text);
  };
  for (const [path, text] of Object.entries(files)) write(path, text);
  const read = (path) => fs.readFileSync(join(root, path), "utf8");
  const cli = commandLineOn({ enter: [] }, ALLOCWATCH, {});
  const attempt = (args, env) => cli.run([...args, "--root", root], env);
  return {
    root,
    write,
    read,
    json: (path) => JSON.parse(read(path)),
    attempt,
    async run(args, env) {
      const { code, stdout, stderr } = await attempt(args, env);
      expect({ code, stderr }).toEqual({ code: 0, stderr: "" });
      return stdout;
    },
    everything: () =>
      Object.fromEntries(
        fs.readdirSync(root, { recursive: true }).map((path) => {
          const stats = fs.lstatSync(join(root, path));
          return [path, [stats.mode, stats.isFile() && read(path)]];
        }),
      ),
  };
}

test("an enforcing agent gets every gate, a second run changes nothing, and uninstall leaves the image as it was", async () => {
  const node = image(NODE);
  const asItWas = node.everything();
  const plan = await node.run([...ENFORCE, "--dry-run"], AGENT);
  expect(node.everything()).toEqual(asItWas);
  expect(await node.run(ENFORCE, AGENT)).toBe(plan.replace(/^would /gm, ""));
  expect(plan).not.toMatch(/start|between-us/);

  expect(node.read("etc/allocwatch/agent.env")).toContain('ALLOCWATCH_NOMAD_DATA_DIR="/srv/nomad data"\n');
  expect(node.read("etc/systemd/system/allocwatch-agent.service.d/enforce.conf")).toContain(
    'ReadWritePaths="-/srv/nomad data/allocwatch"',
  );
  expect(node.read("etc/nomad.d/zz-allocwatch.hcl")).toContain('"/opt/cni/allocwatch:/opt/cni/bin:/usr/libexec/cni"');
  expect(node.json("opt/cni/config/lan.conflist").plugins).toEqual([...LAN.plugins, { type: "allocwatch" }]);
  expect(node.json("opt/cni/config/single.conflist")).toEqual({
    cniVersion: "0.4.0",
    name: "single",
    plugins: [{ type: "ipvlan" }, { type: "allocwatch" }],
  });
  expect(node.json("etc/docker/daemon.json")).toMatchObject({ "log-driver": "local", "default-runtime": "allocwatch" });
  expect(node.read("etc/containers/containers.conf.d/zz-allocwatch.conf")).toContain(
    'hooks_dir = ["/own/hooks","/opt/cni/allocwatch/podman"]',
  );
  expect(node.read("opt/cni/allocwatch/portmap")).toContain("'--nomad-data-dir' '/srv/nomad data'");
  const installed = node.everything();
  expect(JSON.stringify(installed)).not.toContain(node.root);
  const secret = Object.entries(installed).filter(([, [, text]]) => `${text}`.includes("between-us"));
  expect(secret.map(([path, [mode]]) => [path, mode & 0o777])).toEqual([["etc/allocwatch/agent.env", 0o600]]);

  expect(await node.run(["install", "agent"])).toMatch(/^Nothing to change/);
  await node.run(["uninstall", "--dry-run"]);
  expect(node.everything()).toEqual(installed);
  await node.run(["uninstall"]);
  expect(node.everything()).toEqual(asItWas);
});

test("what others change after the install outlasts the uninstall, and the earlier runtime is the default again", async () => {
  const nvidia = { "default-runtime": "nvidia", runtimes: { nvidia: { path: "nvidia-runtime", runtimeArgs: ["-x"] } } };
  const node = image({
    ...NODE,
    "etc/nomad.d/cni.json": '{"client": {"cni_path": "/own/bin"}}',
    "etc/docker/daemon.json": JSON.stringify(nvidia),
  });
  await node.run(ENFORCE, AGENT);
  expect(node.json("etc/nomad.d/cni.json").client.cni_path).toBe("/opt/cni/allocwatch:/own/bin");
  expect(node.json("etc/docker/daemon.json").runtimes.allocwatch.runtimeArgs).toEqual([
    "--runtime=nvidia-runtime",
    "-x",
  ]);

  const paths = ["etc/nomad.d/cni.json", "etc/docker/daemon.json", "opt/cni/config/lan.conflist"];
  for (const path of paths) node.write(path, JSON.stringify({ ...node.json(path), later: true }));
  await node.run(["uninstall"]);
  const before = [{ client: { cni_path: "/own/bin" } }, nvidia, LAN];
  expect(paths.map(node.json)).toEqual(before.map((each) => ({ ...each, later: true })));
});

test("a later run changes only what it is given, and never takes the operator's own Nomad token", async () => {
  const host = image();
  const token = 'a"b\\c$d#e';
  const first = ["install", "serve", "--meta", "role", "--meta", "team_*", "--history", "30d"];
  await host.run(first, { NOMAD_TOKEN: "least", ALLOCWATCH_TOKEN: token, NOMAD_NAMESPACE: "other" });
  host.write("etc/allocwatch/serve.env", `# Ours\n${host.read("etc/allocwatch/serve.env")}`);
  const said = await host.run(["install", "serve", "--history", "7d"], {
    NOMAD_TOKEN: "management",
    ALLOCWATCH_TOKEN: token,
  });
  expect(said).toMatch(/serve.env \(ALLOCWATCH_HISTORY\).*NOMAD_TOKEN was not taken/s);
  expect(host.read("etc/allocwatch/serve.env").split("\n")).toEqual([
    "# Ours",
    "ALLOCWATCH_META=role,team_*",
    'ALLOCWATCH_TOKEN="a\\"b\\\\c\\$d#e"',
    "NOMAD_TOKEN=least",
    "ALLOCWATCH_HISTORY=7d",
    "",
  ]);
});

test("an enforcing agent that was set up by hand keeps its settings, and gets the gate with no flag", async () => {
  const settings = "ALLOCWATCH_ADDR=http://service.example:4656\n";
  const node = image({
    ...NODE,
    "etc/allocwatch/agent.env": settings,
    "etc/systemd/system/allocwatch-agent.service.d/enforce.conf": "[Service]\nEnvironment=ALLOCWATCH_ENFORCE=true\n",
  });
  expect(await node.run(["install", "agent"])).toContain("/opt/cni/allocwatch/portmap");
  expect(node.read("etc/allocwatch/agent.env")).toContain(settings);
});

test("uninstall takes one command at a time, and says what remains in Redis", async () => {
  const host = image();
  await host.run(["install", "serve", "--redis-prefix", "eu"], { REDIS_URL: "redis://:hush@redis.example" });
  await host.run(["install", "dns"]);
  expect(await host.run(["uninstall", "serve"])).toMatch(/In Nomad, the policies remain.*In Redis.* \{eu\}:\*/s);
  expect(Object.keys(host.everything()).filter((path) => path.endsWith(".env"))).toEqual(["etc/allocwatch/dns.env"]);
  await host.run(["uninstall"]);
  expect(host.everything()).toEqual({});
});

test.each([
  [["install", "agent", "--enforce"], {}, "set ALLOCWATCH_ADDR"],
  [["install", "agent", "--remove-rules"], {}, "unknown option"],
  [["install", "serve", "--listen", "0.0.0.0:4656"], {}, "beyond loopback"],
  [["install", "serve", "--data-dir", "/srv/history"], {}, "only under /var/lib/"],
  [["install", "serve", "--redis-tls-server-name", "a\nB=c"], {}, "Give a host name"],
  [["install", "agent", "--nomad-data-dir", "/a\nB=c"], {}, "must be one line"],
  [ENFORCE, { "etc/docker/daemon.json": '{"a": 1,}' }, "/etc/docker/daemon.json, which is not valid JSON"],
])("%j with %j is refused, and changes nothing", async (args, files, message) => {
  const node = image({ ...NODE, ...files });
  const asItWas = node.everything();
  expect(await node.attempt(args)).toMatchObject({ code: 2, stderr: expect.stringContaining(message) });
  expect(node.everything()).toEqual(asItWas);
});

test("a link in the image does not lead the install out of it", async () => {
  const [node, outside] = [image(), image()];
  fs.symlinkSync(outside.root, join(node.root, "etc"));
  expect(await node.attempt(["install", "dns"])).toMatchObject({
    code: 2,
    stderr: expect.stringContaining("leads out"),
  });
  expect(outside.everything()).toEqual({});
});

(await describeWith("nomad"))("Nomad itself", () => {
  test.each([
    ["a file of ours", {}],
    ["a changed cni_path", { "etc/nomad.d/cni.hcl": 'client { cni_path = "/own/bin" }' }],
  ])("accepts %s", async (_, files) => {
    const node = image({ ...NODE, ...files });
    await node.run(ENFORCE, AGENT);
    expect(await run([await program("nomad"), "config", "validate", join(node.root, "etc/nomad.d")])).toContain(
      "valid!",
    );
  });
});
