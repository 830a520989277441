import { afterAll, beforeAll, expect, test } from "vitest";
import { PACKETS } from "../lab/enforcing.ts";
import { describeWith, lightListener, openLab, task } from "../lab/index.ts";
import { onBridge, onHost, soon, startVirtualCluster, TIMEOUT_MS } from "./cluster.ts";

const describe = await describeWith("virtual", "nomad", "cni", "nft");
const SLOW = { timeout: TIMEOUT_MS };

describe("tasks on the host's network, under cgroup v2", () => {
  let lab, cluster, on, node1, node2;

  beforeAll(async () => {
    lab = await openLab();
    cluster = await startVirtualCluster(lab, {});
    [node1, node2] = cluster.nodes;
    await cluster.nomad.createNamespace("other");
    const all = await Promise.all([
      cluster.run("report", node1, onHost("exec")),
      cluster.run("report@other", node1, onHost("raw_exec")),
      cluster.run("web", node2, onBridge()),
      cluster.run("web@other", node2, onBridge()),
    ]);
    on = Object.fromEntries(all.map((each) => [each.name, each]));
    await cluster.apply({
      web: { select: { job: "web" }, ingress: [{ from: [{ job: "report" }], ports: ["main"] }] },
      report: { select: { job: "report" }, ingress: [{ from: [{ job: "web" }] }], egress: [{ to: [{ job: "web" }] }] },
    });
  }, TIMEOUT_MS);
  afterAll(() => lab?.close());

  test(
    "one is governed both ways, its neighbour and its node do not pass for it, and explain agrees",
    SLOW,
    async () => {
      await cluster.reaches(on.report, { open: [on.web.at], closed: [on["web@other"].at] });
      await cluster.reaches(on["report@other"], { open: [on["web@other"].at], closed: [on.web.at, on.report.at] });
      await cluster.reaches({ name: "node1", node: node1 }, { open: [on.report.at], closed: [on.web.at] });
      await cluster.reaches(on.web, { open: [on.report.at] });
      await cluster.reaches(on["web@other"], { open: [on["report@other"].at], closed: [on.report.at] });
      for (const [from, to, allowed] of [
        ["report", "web", true],
        ["other/report", "web", false],
        [node1.address, "web", false],
        ["report", "other/web", false],
      ]) {
        const answer = await cluster.serve.api.get(
          `/v1/policies/explain?${new URLSearchParams({ from, to, port: "main" })}`,
        );
        expect({ from, to, allowed: answer.allowed, enforced: answer.enforced }).toEqual({
          from,
          to,
          allowed,
          enforced: true,
        });
      }
    },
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
    for (const from of [on["web@other"], on["report@other"], { name: "node2", node: node2 }]) {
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
});
