import { afterAll, beforeAll, expect, test } from "vitest";
import {
  AGENT_URL,
  ALLOCWATCH,
  describeWith,
  dockerTask,
  eventually,
  Hopeless,
  job,
  openLab,
  SECOND_NS,
  service,
  startAgent,
  startNode,
  startNomad,
  startRedis,
  startServe,
  task,
  until,
} from "../lab/index.ts";
import { authority } from "../security/pki.ts";
import { digAt } from "./dig.ts";
import { startDnsmasq, startHaproxy, startTraefik, startUnbound } from "./examples.ts";
import { steadyLoad } from "./load.ts";
import { breakPage, shopJob } from "./shop.ts";

const needs = [
  "nomad",
  "cni",
  "containers",
  "redis-server",
  "dig",
  "dnsmasq",
  "unbound",
  "haproxy",
  "traefik",
] as const;
const describe = await describeWith(...needs);
const TOKEN = "a-token-for-the-balancers";
const COUNT = 3;

describe("DNS and load balancers on a real cluster", () => {
  let lab, nomad, nodes, edge, redis, serve, dns, dig, balancers;
  beforeAll(async () => {
    lab = await openLab();
    [nomad, redis] = await Promise.all([
      startNomad(lab),
      lab.machine("redis").then((machine) => startRedis(lab, { machine })),
    ]);
    nodes = await Promise.all([
      startNode(nomad, { docker: true }),
      startNode(nomad, { config: 'client { host_network "local" { cidr = "127.0.0.0/8" } }' }),
    ]);
    edge = nodes[0].machine;
    const env = { ALLOCWATCH_TOKEN: TOKEN };
    await Promise.all(nodes.map((node) => startAgent(node, { env })));
    [serve, dns] = await Promise.all([
      startServe(lab, { machine: edge, env: { ...nomad.env, ...redis.env, ...env }, args: ["--agent-url", AGENT_URL] }),
      edge.start([...ALLOCWATCH, "dns", "--listen", ":8653", "--ttl", "1"], {
        env: redis.env,
        ready: ({ log }) => log.includes('"over":"Redis"'),
      }),
      nomad.run(await shop(0)),
    ]);
    dig = await digAt(edge, "127.0.0.1:8653");
    balancers = [await startHaproxy(edge), await startTraefik(edge, serve.url, TOKEN)];
  });
  afterAll(() => lab?.close());

  /** The waits are shorter than Nomad's own, and long enough while at least one other instance stays. */
  function shop(version: number, update = {}) {
    const group = {
      Update: { MaxParallel: 1, HealthCheck: "checks", MinHealthyTime: SECOND_NS / 10, ...update },
      Migrate: {
        MaxParallel: 1,
        HealthCheck: "checks",
        MinHealthyTime: SECOND_NS / 10,
        HealthyDeadline: 300 * SECOND_NS,
      },
    };
    return shopJob(nomad, { version, group });
  }
  const running = async () =>
    (await nomad.allocations({ ID: "shop" })).filter(
      ({ ClientStatus, DesiredStatus }) => ClientStatus === "running" && DesiredStatus === "run",
    );
  const deployment = () => nomad.api.get("/v1/job/shop/deployment");
  const deployed = (version) =>
    until(async () => {
      const { JobVersion, Status } = await deployment();
      return JobVersion === version && Status === "successful";
    });

  /** Resolves once Nomad has only these instances left, and each balancer uses all of them and no other. */
  async function balancedOver(load, instances) {
    await until(async () => (await nomad.allocations({ ID: "shop" })).filter(isLive).length === instances.length);
    await load.reaches(instances.map(({ ID }) => ID));
  }
  const isLive = ({ ClientStatus }) => ["pending", "running"].includes(ClientStatus);

  test("a job with no service is found at its real addresses: directly, through resolvers, and from a task", async () => {
    const [node] = nodes;
    const [dnsmasq, unbound] = await Promise.all([startDnsmasq(edge), startUnbound(edge)]);
    const DNS = { Servers: [node.address] };
    const [peers, [client]] = await Promise.all([
      nomad.run(job("db", { count: 2, node: nodes[1].name, network: "cni/frontend", ports: { sql: 5432 } })),
      nomad.run(
        job("client", { node: node.name, tasks: [dockerTask()], group: { Networks: [{ Mode: "bridge", DNS }] } }),
      ),
    ]);
    const ips = await Promise.all(peers.map(async ({ ID }) => (await nodes[1].addresses(ID))[0].ip));
    const targets = peers.map(({ ID }) => `${ID}.alloc.nomad.`);
    await eventually(async () => expect(await dig.short("db.default.job.nomad")).toEqual(ips.toSorted()));

    for (const resolver of [dig, await digAt(edge, dnsmasq), await digAt(edge, unbound)]) {
      expect(await resolver.short("DB.default.job.nomad")).toEqual(ips.toSorted());
      expect(await resolver.short("_sql._tcp.db.default.job.nomad", "SRV")).toEqual(
        targets.map((target) => `1 1 5432 ${target}`).sort(),
      );
      expect(await resolver.short("-x", ips[0])).toEqual([targets[0]]);
      expect(await resolver.status("db.default.job.nomad", "AAAA")).toBe("NOERROR");
      expect(await resolver.status("none.default.job.nomad")).toBe("NXDOMAIN");
    }

    const inTask = (...args) =>
      node.docker("exec", `main-${client.ID}`, "/bin/busybox", "nslookup", "-type=a", ...args);
    expect(await inTask("1.web.db.default.job.nomad")).toContain(`Address: ${ips[1]}`);
    // The kernel would send this reply from the bridge's address, and the task would ignore it.
    expect(await inTask("0.web.db.default.job.nomad", `${node.address}:8653`)).toContain(`Address: ${ips[0]}`);
  });

  test("a port on a loopback host_network is in no answer", async () => {
    const DynamicPorts = [{ Label: "admin", HostNetwork: "local" }, { Label: "http" }];
    const split = job("split", { node: nodes[1].name, group: { Networks: [{ DynamicPorts }] } });
    const [{ ID }] = await nomad.run(split);
    expect((await nomad.allocation(ID)).AllocatedResources.Shared.Ports).toMatchObject([{ HostIP: "127.0.0.1" }, {}]);
    await eventually(async () => expect(await dig.short("split.default.job.nomad")).toEqual([nodes[1].address]));
    expect(await dig.short("_admin._tcp.split.default.job.nomad", "SRV")).toEqual([]);
    expect(await serve.api.get("/v1/sd/prometheus?job=split")).toMatchObject([
      { labels: { __meta_allocwatch_port: "http" } },
    ]);
    await nomad.purge(split);
  });

  test("Traefik follows the tags for scheme and port as its own provider does, beside a name that it cannot read", async () => {
    const { cert, key } = await (await authority(lab)).issue("DNS:tagged");
    const script = `require("https").createServer({ cert: fs.readFileSync("${cert}"), key: fs.readFileSync("${key}") },
      (_, response) => response.end("over TLS")).listen(8123)`;
    const Tags = [
      "public",
      ...["scheme=https", "port=8123"].map((each) => `traefik.http.services.ui.loadbalancer.server.${each}`),
    ];
    const tagged = job("tagged", {
      node: nodes[1].name,
      ports: { http: 0 },
      services: [
        service("tagged", "nomad", { PortLabel: "http", Tags }),
        service("${NOMAD_META_x}", "nomad", { PortLabel: "http", Tags: ["public"] }),
      ],
      tasks: [task("raw_exec", { command: process.execPath, args: ["-e", script] }, { Resources: { MemoryMB: 128 } })],
      extra: { Meta: { x: "x".repeat(1_100) } },
    });
    await nomad.run(tagged);
    await until(() => nomad.api.get(`/v1/service/${"x".repeat(1_100)}`).then(({ length }) => length));
    const { process: traefik, url } = await startTraefik(nodes[1].machine, serve.url, TOKEN, {
      service: "tagged.default@http",
      more: `serversTransport: { insecureSkipVerify: true }`,
    });
    await traefik.until(async () => (await (await fetch(url)).text()) === "over TLS");
    await Promise.all([traefik.stop(), nomad.purge(tagged)]);
  });

  test("an instance leaves DNS and both balancers while its check fails", async () => {
    await deployed(0);
    const [sick, ...well] = await running();
    const listed = (instances) =>
      eventually(async () => {
        for (const name of ["www.default.service.nomad", "_http._tcp.shop.default.job.nomad"]) {
          const ids = (await dig.short(name, "SRV")).map((line) => /(\S+)\.alloc/.exec(line)[1]);
          expect(ids.sort()).toEqual(instances.map(({ ID }) => ID).sort());
        }
      });
    await listed([sick, ...well]);
    const load = await steadyLoad(balancers);

    const mend = breakPage(
      nodes.find(({ id }) => id === sick.NodeID),
      sick.ID,
    );
    await listed(well);
    await load.reaches(well.map(({ ID }) => ID));
    mend();
    await listed([sick, ...well]);
    await load.reaches([sick, ...well].map(({ ID }) => ID));
  });

  test("no request is lost through a rolling deploy", async () => {
    const load = await steadyLoad(balancers);
    await nomad.submit(await shop(1));
    await deployed(1);
    await balancedOver(load, await running());
    expect(load.lost).toEqual([]);
  });

  test("canaries get no request until they are promoted, and none is lost when they are", async () => {
    const load = await steadyLoad(balancers);
    const old = await running();
    await nomad.submit(await shop(2, { Canary: COUNT }));
    const { ID } = await until(async () => {
      const latest = await deployment();
      return latest.JobVersion === 2 && latest.TaskGroups.web.HealthyAllocs === COUNT && latest;
    });
    await until(
      async () => (await serve.api.get("/v1/allocations?canary=true&ready=true")).allocations.length === COUNT,
    );
    // Long enough for each balancer to have asked again, twice.
    await load.reaches(
      old.map(({ ID }) => ID),
      100,
    );
    expect(load.everyone()).toEqual(new Set(old.map(({ ID }) => ID)));

    await nomad.api.put(`/v1/deployment/promote/${ID}`, { DeploymentID: ID, All: true });
    await deployed(2);
    await balancedOver(
      load,
      (await running()).filter(({ JobVersion }) => JobVersion === 2),
    );
    expect(load.lost).toEqual([]);
  });

  test("no request is lost through a node's drain", async () => {
    const load = await steadyLoad(balancers);
    await Promise.all([nomad.purge({ ID: "db" }), nomad.purge({ ID: "client" })]);
    const homes = (await running()).map(({ NodeID }) => NodeID).sort();
    // The node that has fewer, since each instance takes some seconds to move.
    const NodeID = homes[0] === homes[1] ? homes[2] : homes[0];
    await nomad.api.put(`/v1/node/${NodeID}/drain`, { DrainSpec: { Deadline: 300 * SECOND_NS } });
    const moved = await until(async () => {
      const elsewhere = (await running()).filter((each) => each.NodeID !== NodeID);
      return elsewhere.length === COUNT && elsewhere;
    });
    await balancedOver(load, moved);
    expect(load.lost).toEqual([]);
  });

  test("answers stand while Redis is away, and while it comes back empty", async () => {
    await until(async () => (await dig.short("www.default.service.nomad", "SRV")).length === COUNT);
    const before = await dig.short("www.default.service.nomad", "SRV");
    const logged = dns.log.length;
    const standUntil = (message) =>
      until(async () => {
        const said = dns.log.includes(message, logged);
        const now = await dig.short("www.default.service.nomad", "SRV");
        if (String(now) !== String(before)) throw new Hopeless(`The answer became [${now}]`);
        return said;
      });
    await redis.process.kill();
    await standUntil("the feed is stale");
    await redis.process.start();
    await standUntil("the feed is current");
  });

  test("both balancers stop sending to a job that has stopped", async () => {
    const [haproxy, traefik] = balancers;
    const logged = haproxy.process.log.length;
    await nomad.api.delete("/v1/job/shop?no_shutdown_delay=true");
    await haproxy.process.until(() =>
      haproxy.process.log.slice(logged).includes("backend 'shop' has no server available"),
    );
    // With no registration left, the route has no service. A stale instance would give 200 or 502.
    await until(async () => (await fetch(traefik.url)).status === 404);
    expect((await fetch(haproxy.url)).status).toBe(503);
  });
});
