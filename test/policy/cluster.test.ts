import { readFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import { commandLineOn } from "../cli/cli.ts";
import { checksOn } from "../enforce/checks.ts";
import { count } from "../enforce/wire.ts";
import { PACKETS, startEnforcing } from "../lab/enforcing.ts";
import {
  describeWith,
  eventually,
  openLab,
  program,
  REPO,
  service,
  startNode,
  startServe,
  task,
  until,
} from "../lab/index.ts";

// Cluster policies and the examples in deploy/, with packets. The first test leaves default deny in force for the others.

const describe = await describeWith("nomad", "cni", "nft", "busybox");
const example = (name) => join(REPO, `deploy/network-policies/${name}.yaml`);
/** One machine of the lab has all of these addresses. */
const OUTSIDE = {
  resolver: { ip: "10.0.0.53", port: 53 },
  database: { ip: "10.0.5.10", port: 5432 },
  admin: { ip: "10.200.0.5", port: 22 },
  internet: { ip: "203.0.113.9", port: 443 },
};
const udp = (target) => ({ ...target, protocol: "udp" });

describe("cluster policies, on two nodes", () => {
  let lab, cluster, node1, node2, settled, reaches, comesToBeDropped, outside, listener, cli;
  let api, web, db, report, prometheus;

  const policy = (...args) => cli.run(["policy", ...args]);
  /** Applies a file, or a text under a name, and waits until it is in force. */
  async function apply(namespace, name, text?) {
    const path = text === undefined ? example(name) : lab.host.write(`${name}.yaml`, text);
    const result = await policy("apply", path, "--namespace", namespace, "--wait", "--timeout", "60s");
    expect(result.code, result.stderr).toBe(0);
    return result;
  }
  const run = async (name, node, more = {}) => {
    const [namespace, id] = name.split("/");
    const workload = await cluster.run(id, node, "bridge", { namespace, ...more });
    await until(() => cluster.serve.api.text(`/v1/allocation/${workload.id}/ip`), `the address of ${name}`);
    return workload;
  };
  const comesToBeOpen = (from, target) => reaches(from, { open: [target] });
  async function listen(machine, ...ports) {
    const process = await machine.start([...PACKETS, "listen", ...ports.map(String)]);
    await process.until(() => process.stdout.includes("listening"));
    return process;
  }

  beforeAll(async () => {
    lab = await openLab();
    [cluster, outside] = await Promise.all([startEnforcing(lab), lab.machine("outside")]);
    ({ settled, reaches, comesToBeDropped } = checksOn(cluster));
    [node1, node2] = cluster.nodes;
    cli = commandLineOn(lab.host, cluster.argv, { ...cluster.nomad.env, ...cluster.serve.env });
    for (const { ip } of Object.values(OUTSIDE)) {
      await outside.run(["ip", "address", "add", ip, "dev", "lo"]);
      for (const { machine } of cluster.nodes) await machine.run(["ip", "route", "add", ip, "via", outside.address]);
    }
    for (const name of ["shop", "monitoring", "edge"]) await cluster.nomad.createNamespace(name);
    [listener, api, web, db, report, prometheus] = await Promise.all([
      listen(outside, ...Object.values(OUTSIDE).map(({ port }) => port)),
      run("shop/api", node1, { ports: { http: 80 } }),
      run("shop/web", node1, { ports: { http: 80, metrics: 9100 } }),
      run("shop/db", node2, { ports: { sql: 5432, metrics: 9187 } }),
      run("default/report", node1),
      run("monitoring/prometheus", node2),
      listen(node1.machine, 53),
    ]);
  });
  afterAll(() => lab?.close());

  /** Starts requests that never repeat a datagram. */
  async function keepAsking(from, { ip, port }, protocols = ["tcp", "udp"]) {
    const script = join(import.meta.dirname, "requests.js");
    const requests = await from.node.machine.start([
      ...from.enter,
      process.execPath,
      script,
      ip,
      String(port),
      ...protocols,
    ]);
    const [asked, answered] = ["?", "!"].map((sign) => () => count(requests, sign)().length);
    const goOn = (before = answered()) => requests.until(() => answered() > before + 10, "more answers");
    await goOn();
    return async function expectAllAnswered() {
      await goOn();
      requests.signal("SIGUSR2");
      await requests.until(() => requests.stdout.includes("."));
      await eventually(() => expect({ [from.spec.ID]: answered() }).toEqual({ [from.spec.ID]: asked() }));
      await requests.kill();
    };
  }

  test("apply refuses a namespace that does not exist, and says how to make it", async () => {
    expect(await policy("apply", example("denied-range"), "--namespace", "allocwatch")).toMatchObject({
      code: 2,
      stderr: expect.stringContaining("make it with `nomad namespace apply allocwatch`"),
    });
    expect(await policy("apply", example("internet-only"), "--namespace", "shpo", "--dry-run")).toMatchObject({
      code: 2,
      stderr: expect.stringContaining("did you mean shop?"),
    });
    expect(await cluster.nomad.api.get("/v1/vars?namespace=*")).toEqual([]);
  });

  test("default deny loses no request, a new namespace is closed, no team opens a denied range, and an outside firewall follows api", {
    timeout: 300_000,
  }, async () => {
    await cluster.nomad.createNamespace("allocwatch");
    const flows = await Promise.all([
      keepAsking(api, db.mapped("sql")),
      keepAsking(web, api.at(80)),
      keepAsking(report, db.mapped("sql")),
      keepAsking(prometheus, web.mapped("metrics"), ["tcp"]),
    ]);
    await apply("allocwatch", "default-deny");
    // The audit finds the one flow that default deny would cut. Each of its two teams allows it.
    for (const [namespace, job, peer] of [
      ["shop", "db", "report"],
      ["default", "report", "db"],
    ]) {
      const draft = await until(async () => {
        const { text } = await cluster.serve.api.get(`/v1/policies/suggestion?namespace=${namespace}&job=${job}`);
        return new RegExp(`job: ${peer} }.*\\n.*\\[sql, sql/udp\\]`).test(text) && text;
      }, `the draft for ${job}`);
      await apply(namespace, job, draft);
    }
    await apply("allocwatch", "default-deny", readFileSync(example("default-deny"), "utf8").replace("mode: audit", ""));
    await Promise.all([
      reaches(prometheus, { dropped: [web.mapped("http"), db.at(5432)] }),
      reaches(web, { dropped: [OUTSIDE.internet] }),
    ]);
    await Promise.all(flows.map((expectAllAnswered) => expectAllAnswered()));

    // The new job's first act is to send two letters: one where it may not, and then one where it may.
    await cluster.nomad.createNamespace("fresh");
    const busybox = await program("busybox");
    const send = (letter, { ip, port }) => `echo ${letter} | ${busybox} timeout 1 ${busybox} nc ${ip} ${port}`;
    const script = `${send("X", OUTSIDE.internet)}; ${send("Y", OUTSIDE.resolver)}`;
    const tasks = [task("raw_exec", { command: busybox, args: ["sh", "-c", `while :; do ${script}; done`] })];
    const newcomer = await run("fresh/newcomer", node2, { tasks, ports: { http: 80 } });
    await listener.until(() => listener.stdout.includes("Y"), "the new job to reach the resolver");
    expect(listener.stdout).not.toContain("X");
    await reaches(prometheus, { dropped: [newcomer.at(80)], open: [db.at(9187)] });
    await newcomer.stop();

    const outward = "select: {}\negress: [{ to: [{ cidr: 10.0.0.0/8 }, { job: '*' }] }]";
    await apply("shop", "outward", outward);
    await comesToBeOpen(web, OUTSIDE.admin);
    await apply("allocwatch", "denied-range");
    const { stderr } = await apply("shop", "admin", "select: { job: web }\negress: [{ to: [{ cidr: 10.200.0.5 }] }]");
    expect(stderr).toMatch(
      /admin\.yaml:2: the admin rule on line 7 of allocwatch\/denied-range comes first, and denies/,
    );
    await reaches(web, { dropped: [OUTSIDE.admin], open: [OUTSIDE.database] });

    const firewall = commandLineOn(outside, cluster.argv, cluster.serve.env);
    const follow = ["nft", "--set", "api=namespace=shop&job=api", "--shared"];
    expect(await firewall.run([...follow, "--once"])).toMatchObject({ code: 0 });
    await outside.run(["nft", "-f", join(REPO, "deploy/examples/database.nft")]);
    await firewall.start(follow);
    await apply("allocwatch", "outside-database");
    const isRefused = (node) =>
      eventually(async () => expect(await cluster.probe({ node }, [OUTSIDE.database])).toEqual(["ECONNREFUSED"]));
    const admitsOnly = (neighbour, otherNode) =>
      Promise.all([
        comesToBeOpen(api, OUTSIDE.database),
        reaches(neighbour, { dropped: [OUTSIDE.database], open: [OUTSIDE.resolver] }),
        isRefused(otherNode),
      ]);
    await admitsOnly(web, node2);
    await api.listener.kill();
    api = await run("shop/api", node2, { ports: { http: 80 } });
    await admitsOnly(db, node1);
    await reaches(web, { dropped: [OUTSIDE.database] });
  });

  test("the examples: DNS under default deny, the internet alone, a load balancer and a Connect service", async () => {
    const [crawler, traefik, payments] = await Promise.all([
      run("default/crawler", node1),
      run("edge/traefik", node2, { ports: { web: 80, dashboard: 8080 } }),
      // The ports and the service that Nomad gives a Connect service. The lab's Consul is too old to run a proxy.
      run("shop/payments", node2, {
        ports: { app: 8080, "connect-proxy-payments": 21000, debug: 6060 },
        services: [service("payments", "nomad", { PortLabel: "app" })],
      }),
    ]);
    const ownResolver = { ip: "172.26.64.1", port: 53 };
    await reaches(crawler, { open: [udp(ownResolver), OUTSIDE.resolver], dropped: [OUTSIDE.internet] });
    await Promise.all([
      apply("default", "internet-only"),
      apply("edge", "load-balancer"),
      apply("allocwatch", "load-balancer-backends"),
      apply("shop", "connect-service"),
    ]);
    const proxy = payments.mapped("connect-proxy-payments");
    await Promise.all([
      reaches(crawler, {
        open: [OUTSIDE.internet, udp(ownResolver)],
        dropped: [OUTSIDE.resolver, traefik.mapped("web")],
      }),
      reaches(
        { node: { machine: outside } },
        { open: [traefik.mapped("web")], dropped: [traefik.mapped("dashboard"), web.mapped("http")] },
      ),
      reaches(traefik, { open: [web.mapped("http"), api.at(80)], dropped: [web.mapped("metrics"), db.at(5432)] }),
      reaches(web, { open: [proxy], dropped: [payments.mapped("debug")] }),
      reaches(api, { dropped: [proxy, payments.at(21000)] }),
    ]);
  });

  test("a Variable that was never valid closes what it selects, and one with a tier in a team's namespace does nothing", async () => {
    const ingress = [
      { from: [{ job: "api" }], ports: [80] },
      { from: [{ job: "db" }], ports: [80, "eighty one"] },
    ];
    await cluster.putPolicy("never", { select: { job: "web" }, ingress }, "shop");
    await cluster.putPolicy(
      "bold",
      { tier: "admin", select: { namespace: "*" }, ingress: [{ from: ["any"] }] },
      "shop",
    );
    await eventually(async () =>
      expect((await cluster.serve.api.get("/v1/status")).policies.neverValid).toEqual(["shop/bold", "shop/never"]),
    );
    await settled();
    await Promise.all([reaches(db, { dropped: [web.mapped("http")] }), comesToBeOpen(api, web.mapped("http"))]);
  });

  test("a change of a namespace's meta, and a new node, take effect with no step", async () => {
    const text = 'tier: admin\nselect: { namespace.meta.zone: ops }\negress: [{ to: [{ node: "*" }], ports: [9] }]';
    await apply("allocwatch", "zone", text);
    const setMeta = (Meta) => cluster.nomad.api.put("/v1/namespace/default", { Name: "default", Meta });
    await listen(node2.machine, 9);
    const atNode = ({ address }) => ({ ip: address, port: 9 });
    await reaches(report, { dropped: [atNode(node2)] });
    await setMeta({ zone: "ops" });
    await comesToBeOpen(report, atNode(node2));

    const node3 = await startNode(cluster.nomad, { name: "node3" });
    await listen(node3.machine, 9);
    await comesToBeOpen(report, atNode(node3));
    await setMeta({});
    await comesToBeDropped(report, atNode(node3));
  });

  test("apply refuses a cluster policy that would cut off a service that runs as a job", async () => {
    const asJob = await startServe(lab, {
      argv: cluster.argv,
      args: ["--policies"],
      env: { ...cluster.nomad.env, NOMAD_ALLOC_ID: prometheus.id },
    });
    const path = lab.host.write(
      "cut.yaml",
      "tier: admin\nselect: { namespace: monitoring }\negress: [{ action: deny, to: [any] }]",
    );
    await until(() => asJob.api.get("/v1/policies"), "the policies to be known");
    expect(await cli.run(["policy", "apply", path, "--namespace", "allocwatch"], asJob.env)).toMatchObject({
      code: 2,
      stderr: expect.stringContaining("cut.yaml:3: this would cut the service off from Nomad"),
    });
  });
});
