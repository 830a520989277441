import { delimiter } from "node:path";
import { afterAll, beforeAll, expect, test, vi } from "vitest";
import { describeWith, eventually, openLab } from "../lab/index.ts";
import { NFT_VERSIONS, nftDirectory } from "../lab/nft-versions.ts";

const describe = await describeWith("root");
const tcp = (port) => ({ protocol: "tcp", from: port, to: port });

describe("the table in an allocation's namespace, under other versions of nft", () => {
  let lab;
  beforeAll(async () => {
    [lab] = await Promise.all([openLab(), ...Object.keys(NFT_VERSIONS).map(nftDirectory)]);
  });
  afterAll(() => lab?.close());

  /** The agent reads PATH once, when its modules load. */
  async function loadWith(version) {
    vi.stubEnv("PATH", [await nftDirectory(version), process.env.PATH].join(delimiter));
    vi.resetModules();
    const modules = { ...(await import("./wire.ts")), ...(await import("../../src/nftables/nft.ts")) };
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
    expect(db.table.denials).toContainEqual(
      expect.objectContaining({ direction: "ingress", source: api.v4, protocol: "tcp", port: 81 }),
    );
    await db.write({});
    expect(await runIn(db.namespace, ["nft", "list", "ruleset"])).toBe("");
  });
});
