import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { createServer } from "node:net";
import { dirname, join } from "node:path";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { Rules } from "../../src/agent/enforce/rules/rules.ts";
import { saveRules } from "../../src/agent/enforce/rules/saved-rules.ts";
import { NOTHING_UNCONFIRMED } from "../../src/agent/enforce/rules/unconfirmed.ts";
import { TSX } from "../lab/allocwatch.ts";
import { ALLOCWATCH, describeWith, openLab, program } from "../lab/index.ts";

const describe = await describeWith("cni", "nft");
const NO_POLICY = { rules: new Rules(1, new Map()), unconfirmed: NOTHING_UNCONFIRMED };
/** With no Nomad here, no allocation can be identified, so any policy governs each. */
const governed = [JSON.stringify({ namespace: "shop", ingress: false, egress: true })];
const A_POLICY = { ...NO_POLICY, rules: new Rules(1, new Map([["governed", { version: "", texts: governed }]])) };
const RESULT = { cniVersion: "0.4.0", interfaces: [{ name: "eth0" }], ips: [{ version: "4", address: "10.1.0.2/24" }] };

describe("the gate's scripts, called as Nomad calls them", () => {
  let lab, machine, plugins;
  beforeAll(async () => {
    lab = await openLab();
    machine = await lab.machine("node");
    plugins = dirname(await program("macvlan"));
  });
  afterAll(() => lab?.close());

  async function install(name) {
    const [gate, dataDir] = ["gate", "nomad"].map((each) => join(machine.directory, name, each));
    const own = dirname(machine.write(`${name}/nomad/allocwatch/made`, ""));
    const advice = await machine.run([...ALLOCWATCH, "gate", "--install", gate, "--nomad-data-dir", dataDir]);
    /** A new namespace, and a way to call plugins for it. */
    async function allocation() {
      const id = randomUUID();
      await machine.run(["sh", "-ec", `touch /run/netns/${id}; unshare --net=/run/netns/${id} true`]);
      const env = {
        CNI_CONTAINERID: id,
        CNI_NETNS: `/run/netns/${id}`,
        CNI_IFNAME: "eth0",
        CNI_PATH: `${gate}:${plugins}`,
      };
      const call = (plugin, command, more = {}) => {
        const config = JSON.stringify({ cniVersion: "0.4.0", name: "own", type: "any", ...more });
        const argv = [
          "sh",
          "-c",
          'printf %s "$1" | "$0"',
          plugin.startsWith("/") ? plugin : join(gate, plugin),
          config,
        ];
        return machine.run(argv, { ...env, CNI_COMMAND: command });
      };
      const isClosed = async () =>
        (await machine.run(["nsenter", `--net=${env.CNI_NETNS}`, "nft", "list", "tables"])) !== "";
      return { id, call, isClosed };
    }
    return { gate, own, advice, allocation };
  }

  test("the advice keeps both directories of Nomad's default cni_path, as the manual does", async () => {
    const { gate, advice } = await install("advice");
    expect(advice).toContain(`cni_path = "${gate}:/opt/cni/bin:/usr/libexec/cni"`);
    const manual = readFileSync(new URL("../../docs/enforcing.md", import.meta.url), "utf8");
    expect(manual).toContain('cni_path = "/opt/cni/allocwatch:/opt/cni/bin:/usr/libexec/cni"');
  });

  test("added under a running allocation, the gate passes the CHECK that the real loopback fails", async () => {
    const { call } = await (await install("check")).allocation();
    await expect(call(join(plugins, "loopback"), "CHECK", { prevResult: RESULT })).rejects.toThrow();
    for (const plugin of ["allocwatch", "loopback", "portmap"]) await call(plugin, "CHECK", { prevResult: RESULT });
  });

  test("closes in any place of a list, and adds nothing to the result that a later plugin could take", async () => {
    const { own, allocation } = await install("places");
    saveRules(own, A_POLICY);
    const places = [
      ["allocwatch", { prevResult: RESULT }, RESULT],
      ["allocwatch", {}, { cniVersion: "0.4.0" }],
      ["portmap", { prevResult: RESULT }, expect.objectContaining(RESULT)],
      ["loopback", { prevResult: RESULT }, expect.objectContaining(RESULT)],
    ];
    await Promise.all(
      places.map(async ([plugin, config, result]) => {
        const { id, call, isClosed } = await allocation();
        expect(JSON.parse(await call(plugin, "ADD", config))).toEqual(result);
        expect([await isClosed(), existsSync(join(own, "gate-passed", id))]).toEqual([true, true]);
        await call(plugin, "DEL", config);
        expect(existsSync(join(own, "gate-passed", id))).toBe(false);
      }),
    );
  });

  test("on a full disk the rules are still saved, and a job that they do not govern starts open", async () => {
    const { own, allocation } = await install("full");
    const saved = new URL("../../src/agent/enforce/rules/saved-rules.ts", import.meta.url);
    const save = (index) =>
      machine.run([
        ...TSX,
        "--input-type=module",
        "--eval",
        `(await import("${saved}")).saveRules("${own}", { rules: { index: ${index}, sets: [] }, unconfirmed: { admissions: [], leftovers: [] } })`,
      ]);
    await machine.run(["mount", "-t", "tmpfs", "-o", "size=64k,nr_inodes=8", "tmpfs", own]);
    await save(1);
    await machine.run(["sh", "-c", `cd ${own}; cat /dev/zero >filler; true`]);
    await save(2);
    expect(JSON.parse(await machine.run(["cat", join(own, "rules.json")])).index).toBe(2);

    await machine.run(["sh", "-c", `cd ${own}; touch 1 2 3 4 5 6 7 8; true`]);
    const { call, isClosed } = await allocation();
    expect(JSON.parse(await call("allocwatch", "ADD", { prevResult: RESULT }))).toEqual(RESULT);
    expect(await isClosed()).toBe(false);
  });

  test("with an empty file of rules and no agent, an allocation starts, and is closed", async () => {
    const { own, allocation } = await install("empty");
    writeFileSync(join(own, "rules.json"), "");
    const { call, isClosed } = await allocation();
    await call("allocwatch", "ADD", { prevResult: RESULT });
    expect(await isClosed()).toBe(true);
  });

  test("an agent that hangs costs one task its wait, and the next none", async () => {
    const { own, allocation } = await install("hanging");
    saveRules(own, A_POLICY);
    /** For each call, whether the gate was still there to be answered 3 s later. */
    const waited: Promise<boolean>[] = [];
    const agent = createServer((socket) => {
      waited.push(
        new Promise((resolve) => {
          socket.resume().on("end", () => resolve(false));
          setTimeout(resolve, 3_000, true);
        }),
      );
    });
    await once(agent.listen(join(own, "gate.sock")), "listening");
    onTestFinished(() => void agent.close());
    for (const _ of [1, 2]) await (await allocation()).call("allocwatch", "ADD", { prevResult: RESULT });
    expect(await Promise.all(waited)).toEqual([true, false]);
  });

  test("fails a start, with the fix, for a script that was not installed again after an upgrade", async () => {
    const { own, allocation } = await install("outdated");
    const script = `#!/bin/sh\n${ALLOCWATCH.join(" ")} gate --nomad-data-dir ${dirname(own)} </dev/null`;
    const called = (await allocation()).call(machine.write("outdated/loopback", script, 0o755), "ADD");
    await expect(called).rejects.toMatchObject({ code: 1, stdout: expect.stringContaining("gate --install") });
  });

  test("refuses a directory that has the real plugins", async () => {
    const real = machine.write("real/portmap", "\x7fELF", 0o755);
    const failure = await machine.run([...ALLOCWATCH, "gate", "--install", dirname(real)]).catch((error) => error);
    expect(failure.stderr).toContain("portmap is another program");
    expect(existsSync(join(dirname(real), "loopback"))).toBe(false);
  });
});
