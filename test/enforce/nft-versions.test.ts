import { delimiter } from "node:path";
import { afterAll, beforeAll, expect, test, vi } from "vitest";
import { HOLD_COMMANDS } from "../../src/agent/enforce/kernel/hold.ts";
import { CLOSED } from "../../src/agent/enforce/tables/builder.ts";
import { GUARD_TABLE, guardTable } from "../../src/agent/enforce/tables/guards.ts";
import { WORKLOAD_TABLE, workloadTable } from "../../src/agent/enforce/tables/workload.ts";
import { describeWith, eventually, openLab } from "../lab/index.ts";
import { NFT_VERSIONS, nftDirectory } from "../lab/nft-versions.ts";
import { policy, workload } from "../policy/samples.ts";
import { Simulation } from "../policy/simulation.ts";
import { MANY_PEERS } from "./wire.ts";

const describe = await describeWith("root");
const tcp = (port) => ({ protocol: "tcp", from: port, to: port });

describe("the tables, under other versions of nft", () => {
  let lab;
  beforeAll(async () => {
    [lab] = await Promise.all([openLab(), ...Object.keys(NFT_VERSIONS).map(nftDirectory)]);
  });
  afterAll(() => lab?.close());

  /** The agent reads PATH once, when its modules load. */
  async function loadWith(version) {
    vi.stubEnv("PATH", [await nftDirectory(version), process.env.PATH].join(delimiter));
    vi.resetModules();
    const modules = {
      ...(await import("./wire.ts")),
      ...(await import("../../src/agent/enforce/kernel/kept-table.ts")),
      ...(await import("../../src/nftables/nft.ts")),
    };
    vi.unstubAllEnvs();
    return modules;
  }

  test.each(Object.keys(NFT_VERSIONS))("loads, filters, reads back and closes when stale: %s", async (version) => {
    const { bareNamespace, runIn } = await loadWith(version);
    expect(await runIn(undefined, ["nft", "--version"])).toContain(`v${version} `);
    const [db, api] = await Promise.all([1, 2].map((n) => bareNamespace(lab, `fd00:${version.at(-1)}::${n}`)));
    const ingress = [
      { set: "api", ports: [tcp(80), { protocol: "icmp" }], maxStaleMs: 60_000 },
      { set: "api", ports: [{ protocol: "udp", from: 90, to: 91 }], maxStaleMs: null },
      { set: "nobody", ports: null, maxStaleMs: 60_000 },
      { cidr: "fd00::/16", except: [`${db.v6}/128`], ports: [tcp(81)] },
    ];
    const rules = {
      ingress: { mode: "enforce", rules: ingress },
      egress: { mode: "enforce", rules: [{ endpointSet: "out", maxStaleMs: 60_000 }] },
      keptFrom: { addresses: ["192.0.2.1"], ports: ["192.0.2.2 . 80"] },
      node: ["192.0.2.3"],
    };
    const sets = { api: [api.v4, api.v6], nobody: [], out: [`${api.v4} . 6 . 80`, `${api.v6} . 6 . 80`] };
    const expectProbe = (from, to, target, outcomes) =>
      eventually(async () =>
        expect(await from.probe([to.v4, to.v6].map((ip) => ({ ip, ...target })))).toEqual(outcomes),
      );
    const expectPackets = (whileCurrent) =>
      Promise.all([
        expectProbe(api, db, { port: 80 }, [whileCurrent, whileCurrent]),
        expectProbe(api, db, { port: 81 }, ["dropped", "open"]),
        expectProbe(api, db, { port: 90, protocol: "udp" }, ["open", "open"]),
        expectProbe(db, api, { port: 80 }, [whileCurrent, whileCurrent]),
        expectProbe(db, api, { port: 81 }, ["dropped", "dropped"]),
      ]);

    await db.write(rules, sets, performance.now() - 59_500);
    await expectPackets("dropped");
    await db.write(rules, sets);
    await expectPackets("open");

    db.table.distrust();
    expect(await db.write(rules, sets)).toBe(false);
    expect(db.table.takeDenials()).toContainEqual(
      expect.objectContaining({ direction: "ingress", source: api.v4, protocol: "tcp", port: 81 }),
    );
    await db.write({});
    expect(await runIn(db.namespace, ["nft", "list", "ruleset"])).toBe("");
  });

  test.each(Object.keys(NFT_VERSIONS))("skims a large table for denials and damage: %s", async (version) => {
    const { bareNamespace, runIn } = await loadWith(version);
    const [db, api] = await Promise.all([4, 5].map((n) => bareNamespace(lab, `fd00:${version.at(-1)}::${n}`)));
    const nft = (commands) => runIn(db.namespace, ["nft", commands]);
    const write = () =>
      db.write({ ingress: { mode: "enforce", rules: [{ set: "s", maxStaleMs: 600_000 }] } }, { s: MANY_PEERS });
    const findsDamage = () => {
      db.table.distrust();
      return write();
    };
    const expectApi = (outcome) =>
      eventually(async () => expect(await api.probe([{ ip: db.v4, port: 80 }])).toEqual([outcome]));

    await write();
    expect(await findsDamage()).toBe(false);
    expect(db.table.skimmed).not.toBeNull();
    await nft("add table inet foreign; add chain inet foreign arriving");
    await expectApi("dropped");
    expect(await findsDamage()).toBe(false);
    expect(db.table.takeDenials()).toContainEqual(expect.objectContaining({ source: api.v4, port: 80 }));

    for (const damage of [`flush table inet ${WORKLOAD_TABLE}`, "flush ruleset"]) {
      await nft(damage);
      await expectApi("open");
      expect(await findsDamage()).toBe(true);
      await expectApi("dropped");
    }
  });

  test.each(Object.keys(NFT_VERSIONS))(
    "loads and reads back every kind of rule, and the node's tables: %s",
    async (version) => {
      const { bareNamespace, KeptTable, transact } = await loadWith(version);
      const { namespace } = await bareNamespace(lab, `fd00:${version.at(-1)}::3`);
      const rules = (key) => `[
      { action: pass, ${key}: [{ job: api }], ports: [sql] },
      { action: deny, ${key}: [{ job: shop }, { node: worker-2 }, own-node, { cidr: 10.9.0.0/16 }] },
      { ${key}: [any], ports: [9003/sctp, icmp] }]`;
      const text = (more) =>
        `{ tier: admin, select: { namespace: "*" }, ingress: ${rules("from")}, egress: ${rules("to")}, ${more} }`;
      const records = ["db", "api", "shop"].flatMap((job, n) =>
        [1, 2].map((on) =>
          workload(`${job}-${on}`, on, [`172.26.64.${n + 2}`], { ports: { sql: [5432, 25_000 + n] } }),
        ),
      );
      const policies = [
        policy("a", text("maxStale: 1m"), "allocwatch"),
        policy("b", text("mode: audit"), "allocwatch"),
      ];
      const { guards, workloads } = new Simulation(records, policies).nodes.get("n1").kernel;
      // 0.9.8 has no match for a cgroup, and there the agent tells no task on the host's network apart.
      const cgroup = { level: 1, inode: 1, handle: "." };
      const allocations = [
        {
          number: 7,
          cgroups: [cgroup],
          ports: [80],
          ingress: CLOSED,
          strangers: CLOSED,
          egress: workloads[0].rules.egress,
        },
      ];
      const hostNetwork = version === "0.9.8" ? null : { allocations, parent: cgroup };
      for (const [name, table] of [
        [GUARD_TABLE, guardTable({ ...guards, hostNetwork })],
        [WORKLOAD_TABLE, workloadTable({ ...workloads[0].rules, node: [], innerLinks: [9], ownSourcesOnly: true })],
      ]) {
        const kept = new KeptTable(name, namespace);
        expect(await kept.write(table, performance.now())).toBe(true);
        kept.distrust();
        expect(await kept.write(table, performance.now())).toBe(false);
      }
      await transact(HOLD_COMMANDS, namespace);
    },
  );
});
