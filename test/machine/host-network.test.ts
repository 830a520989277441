import { afterAll, beforeAll, expect, test } from "vitest";
import { PACKETS } from "../lab/enforcing.ts";
import { describeWith, dockerTask, lightListener, openLab, task } from "../lab/index.ts";
import { checkEveryPair, POLICIES, soon, startOrdinaryCluster, TIMEOUT_MS } from "./cluster.ts";

const describe = await describeWith("virtual", "nomad", "cni", "containers", "nft", "traefik");
const SLOW = { timeout: TIMEOUT_MS };
/** `npm run test:machine` runs these too. */
const long = test.runIf(process.env.LAB_LONG);

describe("an ordinary cluster, with tasks on the host's network", () => {
  let lab, cluster, on, node1, node2;
  const explain = (from, to, port) =>
    cluster.serve.api.get(`/v1/policies/explain?${new URLSearchParams({ from, to, port })}`);

  beforeAll(async () => {
    lab = await openLab();
    cluster = await startOrdinaryCluster(lab);
    ({ on } = cluster);
    [node1, node2] = cluster.nodes;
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

  test("a task's undeclared port is governed, and a port of the node's own that it declares is not", SLOW, async () => {
    const { command, args } = lightListener(2222);
    await node1.machine.start([command, ...args]);
    await cluster.apply({
      squatter: { select: { job: "squatter" }, ingress: [{ from: [{ job: "web" }], ports: [9100] }] },
    });
    const Networks = [{ ReservedPorts: [{ Label: "ssh", Value: 2222 }] }];
    await cluster.run("squatter", node1, { tasks: [task("raw_exec", lightListener(9100))], group: { Networks } });
    const [undeclared, ssh] = [9100, 2222].map((port) => ({ ip: node1.address, port }));
    await cluster.reaches(on.web, { open: [undeclared, ssh] });
    for (const from of [on["web@other"], on["traefik@other"], { name: "node2", node: node2 }]) {
      await cluster.reaches(from, { open: [ssh], closed: [undeclared] });
    }
  });

  test("a task that starts while the agent is stopped sends nothing until it has been judged", SLOW, async () => {
    const listener = await node2.machine.start([...PACKETS, "listen", "7000"], { ready: ({ stdout }) => stdout });
    const sending = (letter) => {
      const script = `while :; do echo ${letter} | /bin/busybox timeout 2 /bin/busybox nc ${node2.address} 7000; echo >>$NOMAD_ALLOC_DIR/tried; done`;
      return { tasks: [task("raw_exec", { command: "/bin/busybox", args: ["sh", "-c", script] })] };
    };
    await cluster.apply({ quiet: { select: { job: "quiet" }, egress: [] } });
    cluster.agents[0].process.pause();
    const started = await Promise.all([
      cluster.run("quiet", node1, sending("Q")),
      cluster.run("usual", node1, sending("U")),
    ]);
    for (const { id } of started)
      await soon(() => node1.machine.run(["cat", `${node1.dataDir}/alloc/${id}/alloc/tried`]));
    expect(listener.stdout).not.toMatch(/[QU]/);
    cluster.agents[0].process.resume();
    await soon(() => expect(listener.stdout).toMatch(/U\s+U/));
    expect(listener.stdout).not.toContain("Q");
    await Promise.all(started.map(({ spec }) => cluster.nomad.stop(spec)));
  });

  long("one task of a group on the host's network is governed, and is a peer, with the rest of it", SLOW, async () => {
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

  long.each([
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

  long("every verdict is back after a reboot", { timeout: 2 * TIMEOUT_MS }, async () => {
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
