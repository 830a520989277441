import PQueue from "p-queue";
import { expect } from "vitest";
import { startEnforcing } from "../lab/enforcing.ts";
import {
  cgroupOfTask,
  dockerTask,
  eventually,
  inCgroup,
  job,
  lightListener,
  lightProbe,
  program,
  service,
  task,
  VIRTUAL_TIMEOUT_MS,
} from "../lab/index.ts";
import { Hopeless } from "../lab/until.ts";

export const TIMEOUT_MS = 3 * VIRTUAL_TIMEOUT_MS;
/** Under emulation a reboot takes minutes, after which Nomad would have given up the node's allocations. */
export const PATIENT_SERVER = 'server { heartbeat_grace = "30m" }';
export const soon = (assertions) => eventually(assertions, VIRTUAL_TIMEOUT_MS);

/** Probes run in their task's cgroup. With the lab's usual share, a container's would starve beside the VM's services. */
const TASK_MHZ = 5_000;
/** An `exec` task starts as a copy of Nomad. With the lab's usual memory, the kernel now and then kills that for good. */
const TASK_MB = 512;
const CHECK = { Name: "up", Type: "tcp", Interval: 2e9, Timeout: 5e9 };
const HTTP = { command: "/bin/busybox", args: ["httpd", "-f", "-p", "80", "-h", "/"] };

export const onHost = (driver) => ({ ports: { main: 0 }, tasks: [task(driver, lightListener("${NOMAD_PORT_main}"))] });
export const onBridge = (config = lightListener(80)) => ({
  network: "bridge",
  ports: { main: 80 },
  tasks: [task("raw_exec", config)],
});
const inDocker = (config = {}) => ({
  ports: { main: 80 },
  tasks: [dockerTask({ ...lightListener(80), ports: ["main"], ...config })],
});

/** `node1` is the virtual machine, so all that is on a host's network runs there. */
export async function startVirtualCluster(lab, options) {
  const settings = { virtual: true, usualRecheck: true, nomad: { config: PATIENT_SERVER }, ...options };
  const cluster = await startEnforcing(lab, settings);
  const { nomad, nodes, serve } = cluster;
  const [node1] = nodes;

  // Nomad gives a task's executor only so long to start, and several at once take longer under emulation.
  const oneByOne = new PQueue({ concurrency: 1 });
  async function run(name, node, options) {
    const [id, namespace = "default"] = name.split("@");
    const spec = job(id, { node: node.name, namespace, ...options });
    for (const each of spec.TaskGroups[0].Tasks) each.Resources = { CPU: TASK_MHZ, MemoryMB: TASK_MB };
    const start = () => nomad.run(spec, VIRTUAL_TIMEOUT_MS);
    const [allocation] = await (node === node1 ? oneByOne.add(start) : start());
    return placed({ name, spec, node }, allocation);
  }

  function placed({ name, spec, node }, { ID, AllocatedResources }) {
    const [{ Driver, Config }] = spec.TaskGroups[0].Tasks;
    const network = spec.TaskGroups[0].Networks[0]?.Mode;
    const isOnHost = !network && (Driver !== "docker" || Config.network_mode === "host");
    return {
      id: ID,
      name,
      spec,
      node,
      /** Where it is reached from anywhere. */
      at: { ip: node.address, port: AllocatedResources.Shared.Ports?.[0]?.Value },
      enter: () =>
        isOnHost
          ? soon(async () => inCgroup(await cgroupOfTask(node.machine, ID)))
          : node.enter(ID, network ? undefined : "main"),
    };
  }

  /** Whether a connection is made. Unlike `lightProbe`, it needs no listener that speaks first. */
  const attempt = ({ ip, port }) => lightProbe(ip, port, 3).replace("</dev/null", "<$0");
  const request = node1.machine.write("request", "GET / HTTP/1.0\r\n\r\n");

  /** What is to be open gets more tries. What is to be closed must be so at every try. */
  async function reaches(from, { open = [], closed = [] }) {
    const enter = (await from.enter?.()) ?? [];
    const script = [...closed, ...open].map((target, n) => `(echo ${n} $(${attempt(target)})) &`).join("\n");
    await soon(async () => {
      const output = await from.node.machine.run([...enter, "/bin/busybox", "sh", "-c", `${script}\nwait`, request]);
      const isOpen = (n) => new RegExp(`^${n} open$`, "m").test(output);
      const through = closed.filter((_, n) => isOpen(n));
      if (through.length > 0) throw new Hopeless(`${from.name} got through to ${JSON.stringify(through)}`);
      expect({ [from.name]: open.filter((_, n) => !isOpen(closed.length + n)) }).toEqual({ [from.name]: [] });
    });
  }

  async function apply(policies) {
    const written = await Promise.all(Object.entries(policies).map(([name, body]) => cluster.putPolicy(name, body)));
    await soon(async () => {
      const list = await serve.api.get("/v1/policies");
      expect(list.policies.map(({ modifyIndex }) => modifyIndex)).toEqual(
        expect.arrayContaining(written.map(({ ModifyIndex }) => ModifyIndex)),
      );
      // With no gate, a Docker container on the host's network is governed only once it has been seen.
      const states = list.policies.filter(({ name }) => name !== "mixed").map(({ state }) => state);
      expect(states.filter((state) => state !== "enforced" && state !== "idle")).toEqual([]);
      expect(list.nodes.filter(({ current }) => !current)).toEqual([]);
    });
  }

  return { ...cluster, run, placed, reaches, apply };
}

export async function startOrdinaryCluster(lab) {
  const cluster = await startVirtualCluster(lab, { docker: true });
  const { nomad, run, placed } = cluster;
  const [node1, node2] = cluster.nodes;
  await nomad.createNamespace("other");

  const web = await run("web", node2, onBridge(HTTP));
  const routes = {
    http: {
      routers: { web: { rule: "PathPrefix(`/`)", service: "web" } },
      services: { web: { loadBalancer: { servers: [{ url: `http://${web.at.ip}:${web.at.port}` }] } } },
    },
  };
  const args = [
    "--global.checkNewVersion=false",
    "--global.sendAnonymousUsage=false",
    "--entryPoints.web.address=:${NOMAD_PORT_main}",
    `--providers.file.filename=${node1.machine.write("routes.yml", JSON.stringify(routes))}`,
  ];
  const traefik = task("raw_exec", { command: await program("traefik"), args });
  const checked = { services: [service("report", "nomad", { PortLabel: "main", Checks: [CHECK] })] };
  const others = await Promise.all([
    run("db", node1, onBridge()),
    run("cache", node2, inDocker()),
    run("report", node1, { ...onHost("exec"), ...checked }),
    run("traefik@other", node1, onHost("raw_exec")),
    run("report@other", node1, onHost("exec")),
    run("exporter@other", node1, {
      ...inDocker({ ...lightListener("${NOMAD_PORT_main}"), network_mode: "host" }),
      ports: { main: 0 },
    }),
    run("web@other", node2, onBridge()),
    run("cache@other", node2, inDocker()),
    run("traefik", node1, { ports: { main: 0 }, tasks: [traefik], extra: { Type: "system" } }),
  ]);
  const on = Object.fromEntries([web, ...others].map((each) => [each.name, each]));

  /** Waits until a node's jobs have started anew. Nomad replaces an allocation that fails to, with other ports. */
  async function startedAgain(node, sinceMs) {
    const isNewStart = ({ Type, Time }) => Type === "Started" && Time / 1e6 > sinceMs;
    for (const each of Object.values(on).filter((each) => each.node === node)) {
      const { ID } = await soon(async () => {
        const all = await nomad.allocations(each.spec);
        const running = all.find(
          ({ ClientStatus, TaskStates }) => ClientStatus === "running" && TaskStates.main.Events.some(isNewStart),
        );
        if (running) return running;
        throw new Error(`${each.name} has not started: ${JSON.stringify(all.map(({ TaskStates }) => TaskStates))}`);
      });
      on[each.name] = placed(each, await nomad.allocation(ID));
    }
  }
  return { ...cluster, on, startedAgain };
}

export const POLICIES = {
  web: { select: { job: "web" }, ingress: [{ from: [{ job: "traefik" }], ports: ["main"] }] },
  db: { select: { job: "db" }, ingress: [{ from: [{ job: ["web", "report"] }], ports: [80] }] },
  cache: { select: { job: "cache" }, ingress: [{ from: [{ job: "web" }] }] },
  report: {
    select: { job: "report" },
    ingress: [{ from: [{ job: ["cache", "traefik"] }] }],
    egress: [{ to: [{ job: "db" }], ports: ["main"] }],
  },
};

/** Checks every pair by packets, the two nodes included. */
export async function checkEveryPair({ on, nodes, reaches }) {
  const callers = { web: ["traefik"], db: ["web", "report"], cache: ["web"], report: ["cache", "traefik"] };
  const senders = [...Object.values(on), ...nodes.map((node) => ({ name: node.name, node }))];
  const isAllowed = (from, to) =>
    from === to ||
    from.name === to.node.name ||
    ((from.name !== "report" || to.name === "db") && (callers[to.name]?.includes(from.name) ?? true));
  for (const from of senders) {
    // Nomad's bridge does not lead an allocation back to itself, with or without a policy.
    const receivers = Object.values(on).filter((to) => to !== from || !to.spec.TaskGroups[0].Networks[0].Mode);
    await reaches(from, {
      open: receivers.flatMap((to) => (isAllowed(from, to) ? to.at : [])),
      closed: receivers.flatMap((to) => (isAllowed(from, to) ? [] : to.at)),
    });
  }
}
