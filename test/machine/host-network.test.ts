import { afterAll, beforeAll, expect, suite, test } from "vitest";
import { describeWith, dockerTask, lightListener, openLab } from "../lab/index.ts";
import { checkEveryPair, POLICIES, soon, startOrdinaryCluster, TIMEOUT_MS } from "./cluster.ts";

// Under emulation this takes many minutes, so only `npm run test:machine` runs it. `npm test` has host-tasks.test.ts.

const describe = process.env.LAB_LONG
  ? await describeWith("virtual", "nomad", "cni", "containers", "nft", "traefik")
  : suite.skip;
const SLOW = { timeout: TIMEOUT_MS };

describe("an ordinary cluster, with tasks on the host's network", () => {
  let lab, cluster, on, node1;
  const explain = (from, to, port) =>
    cluster.serve.api.get(`/v1/policies/explain?${new URLSearchParams({ from, to, port })}`);

  beforeAll(async () => {
    lab = await openLab();
    cluster = await startOrdinaryCluster(lab);
    ({ on } = cluster);
    [node1] = cluster.nodes;
    await cluster.apply(POLICIES);
  }, TIMEOUT_MS);
  afterAll(() => lab?.close());

  test("only Traefik reaches web, only the named callers reach the others, and explain agrees", SLOW, async () => {
    await checkEveryPair(cluster);
    const { ip, port } = on.traefik.at;
    // Only busybox's own server words a missing page so.
    await soon(async () => expect(await (await fetch(`http://${ip}:${port}/absent`)).text()).toContain("<H1>404"));
    for (const [from, to, allowed] of [
      ["traefik", "web", true],
      ["other/traefik", "web", false],
      [node1.address, "web", false],
      ["report", "db", true],
      ["report", "other/web", false],
      ["cache", "report", true],
      ["other/exporter", "report", false],
    ]) {
      expect({ from, to, ...(await explain(from, to, "main")) }).toMatchObject({ from, to, allowed, enforced: true });
    }
  });

  test("Nomad's check of a governed task passes, and a denied task is named", SLOW, () =>
    soon(async () => {
      const checks = await cluster.nomad.api.get(`/v1/allocation/${on.report.id}/checks`);
      expect(Object.values(checks)).toMatchObject([{ Status: "success" }]);
      const { denials } = await cluster.serve.api.get("/v1/policies/denials");
      expect(denials.map(({ from, to }) => `${from.allocation?.id} ${to.allocation?.id}`)).toEqual(
        expect.arrayContaining([`${on["traefik@other"].id} ${on.web.id}`, `${on.report.id} ${on["web@other"].id}`]),
      );
    }),
  );

  test("one task of a group on the host's network is governed, and is a peer, with the rest of it", SLOW, async () => {
    await cluster.apply({
      mixed: { select: { job: "mixed" }, ingress: [{ from: [{ job: "cache" }] }] },
      web: { ...POLICIES.web, ingress: [{ from: [{ job: ["traefik", "mixed"] }], ports: ["main"] }] },
    });
    const tasks = [dockerTask({ ...lightListener(9200), network_mode: "host" }), dockerTask({}, { Name: "beside" })];
    const mixed = await cluster.run("mixed", node1, { tasks });
    const port = { ip: node1.address, port: 9200 };
    await soon(async () => {
      const { policies } = await cluster.serve.api.get("/v1/policies?name=mixed");
      expect(policies).toMatchObject([{ state: "partial", ungoverned: [], ungatedCount: 1 }]);
    });
    await cluster.reaches(mixed, { open: [on.web.at, port], closed: [on.db.at] });
    await cluster.reaches(on.cache, { open: [port] });
    for (const from of [on["cache@other"], on["report@other"]]) await cluster.reaches(from, { closed: [port] });
  });

  test.each([
    [
      "firewalld",
      "systemctl start firewalld; firewall-cmd --set-default-zone=trusted",
      // Under emulation, the reload can outlast the command's patience.
      "said=$(firewall-cmd --complete-reload 2>&1) || { echo $said | grep 'not receive a reply'; until firewall-cmd --state; do :; done; }",
      "systemctl stop firewalld",
    ],
    ["ufw", "ufw default allow incoming; ufw default allow routed; ufw --force enable", "ufw reload", "ufw disable"],
  ])("every verdict stands when %s starts, reloads and stops", SLOW, async (_, ...steps) => {
    for (const step of steps) {
      await node1.machine.run(["sh", "-ec", step]);
      await cluster.reaches(on.traefik, { open: [on.web.at, on.report.at] });
      await cluster.reaches(on["traefik@other"], { closed: [on.web.at, on.db.at, on.report.at] });
    }
  });

  test("every verdict is back after a reboot", { timeout: 2 * TIMEOUT_MS }, async () => {
    await cluster.virtual.reboot();
    const bootedMs = Date.now();
    await node1.containerd.start();
    await node1.dockerd.start();
    await cluster.agents[0].process.start();
    await node1.process.start();
    await cluster.startedAgain(node1, bootedMs);
    await cluster.apply({});
    await checkEveryPair(cluster);
  });
});
