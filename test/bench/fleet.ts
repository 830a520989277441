import { randomBytes, randomInt } from "node:crypto";
import PQueue from "p-queue";
import type { Api } from "../lab/http.ts";
import { job, service, task } from "../lab/jobs.ts";
import { until } from "../lab/until.ts";
import { goTime, type Rpc } from "./rpc.ts";

export interface Placed {
  id: string;
  job: string;
  nodeId: string;
  ip: string;
}

const NETWORK = "cni/frontend";
const STARTED = Date.now();
/** What a node reports of an allocation that has ended. */
const ENDED = { ClientStatus: "complete", TaskStates: { main: { State: "dead" } } };

export const nodeName = (id: string) => `node-${Number.parseInt(id.slice(0, 8), 16)}`;
const uuid = (n: number) => `${n.toString(16).padStart(8, "0")}-0000-4000-8000-000000000000`;
const secretOf = (nodeId: string) => `${nodeId.slice(0, -1)}1`;

/** A job of ordinary size: one group with a CNI network and a port, and one task with some environment. */
export function benchJob(id: string, { consul = false, count = 1, group = {}, extra = {}, version = 0 } = {}) {
  const Env = Object.fromEntries(Array.from({ length: 10 }, (_, n) => [`SETTING_${n}`, `value ${n} of ${version}`]));
  const tasks = [task("raw_exec", { command: "/bin/server" }, { Env })];
  const services = consul ? [service("svc-${meta.shard}", "consul", { PortLabel: "http", AddressMode: "alloc" })] : [];
  return job(id, { count, network: NETWORK, ports: { http: 80 }, tasks, services, group, extra });
}

/** Fields that make a job 200 KB large, as a few templates do. It compresses to about half, as their text does. */
export const LARGE_JOB = { Meta: { text: randomBytes(100_000).toString("hex") } };

/** Simulated nodes of a real Nomad server. They run nothing, and report what a real client would. */
export class Fleet {
  readonly placed: Placed[] = [];
  #addresses = randomInt(2 ** 22);

  constructor(
    readonly api: Api,
    readonly rpc: Rpc,
  ) {}

  /** Registers the nodes, and runs `jobs` system jobs, each with one allocation on every node. */
  async populate(nodes: number, jobs: number, consul: boolean) {
    await this.register(nodes);
    for (let n = 0; n < jobs; n++) {
      await this.api.put("/v1/jobs", { Job: benchJob(`job-${n}`, { consul, extra: { Type: "system" } }) });
      const summary = async () => (await this.api.get(`/v1/job/job-${n}/summary`)).Summary.web.Starting === nodes;
      await until(summary, `job-${n} to be placed`, 600_000);
    }
    await this.load(jobs);
    await this.#reportByNode(this.placed);
  }

  async register(nodes: number) {
    await new PQueue({ concurrency: 50 }).addAll(Array.from({ length: nodes }, (_, n) => () => this.#register(n + 1)));
  }

  /** Runs a job as a batch job, so that Nomad replaces nothing, and ends all but `live` of its allocations. */
  async runMostlyDead(spec: ReturnType<typeof benchJob>, live: number) {
    await this.api.put("/v1/jobs", {
      Job: { ...spec, Type: "batch", TaskGroups: [{ ...spec.TaskGroups[0], Update: null }] },
    });
    const placed = await until(async () => {
      const stubs = await this.stubs(spec.ID);
      return stubs.length === spec.TaskGroups[0].Count && stubs;
    }, `${spec.ID} to be placed`);
    await this.#reportByNode(placed.slice(live), ENDED);
    await this.#reportByNode(placed.slice(0, live));
    this.placed.push(...placed.slice(0, live));
  }

  async #reportByNode(allocations: Placed[], extra?: object) {
    const byNode = new Map<string, Placed[]>();
    for (const placed of allocations) byNode.set(placed.nodeId, [...(byNode.get(placed.nodeId) ?? []), placed]);
    await new PQueue({ concurrency: 50 }).addAll([...byNode.values()].map((own) => () => this.report(own, extra)));
  }

  async load(jobs: number) {
    for (let n = 0; n < jobs; n++) this.placed.push(...(await this.stubs(`job-${n}`)));
  }

  async stubs(job: string): Promise<(Placed & { ClientStatus: string; DesiredStatus: string })[]> {
    const stubs = await this.api.get(`/v1/job/${job}/allocations`);
    return stubs.map(({ ID, NodeID, ClientStatus, DesiredStatus }) => {
      return { id: ID, job, nodeId: NodeID, ip: this.nextIp(), ClientStatus, DesiredStatus };
    });
  }

  /** An address that nothing has had before. Nothing is ever sent to it. */
  nextIp() {
    const n = ++this.#addresses;
    return `10.${n >> 16}.${(n >> 8) & 255}.${n & 255}`;
  }

  /** One node's report of these allocations. */
  report(allocations: Placed[], extra: object = {}) {
    const Events = ["Received", "Task Setup", "Started"].map((Type) => ({ Type, DisplayMessage: `${Type} by client` }));
    const Alloc = allocations.map(({ id, nodeId, ip }) => ({
      ID: id,
      NodeID: nodeId,
      ClientStatus: "running",
      NetworkStatus: { InterfaceName: "eth0", Address: ip },
      TaskStates: { main: { State: "running", StartedAt: goTime(STARTED), Events } },
      ...extra,
    }));
    return this.rpc.call("Node.UpdateAlloc", { AuthToken: secretOf(allocations[0].nodeId), Alloc });
  }

  /** Registers an allocation's group services with Nomad, as its node would. */
  async registerServices({ id, job, nodeId, ip }: Placed, services: { name: string; tags?: string[] }[]) {
    if (services.length === 0) return;
    const Services = services.map(({ name, tags = [] }) => ({
      ...{ ID: `_nomad-task-${id}-group-web-${name}-`, ServiceName: name, Tags: tags, Address: ip },
      ...{ Namespace: "default", Datacenter: "dc1", NodeID: nodeId, JobID: job, AllocID: id },
    }));
    await this.rpc.call("ServiceRegistration.Upsert", { AuthToken: secretOf(nodeId), Services });
  }

  #register(n: number) {
    const ID = uuid(n);
    const address = `198.19.${n >> 8}.${n & 255}`;
    const Cores = Array.from({ length: 16 }, (_, ID) => ({ ID, NodeID: 0, SocketID: 0, Grade: true, BaseSpeed: 3000 }));
    const Node = {
      ID,
      SecretID: secretOf(ID),
      Name: nodeName(ID),
      Datacenter: "dc1",
      HTTPAddr: `${address}:4646`,
      Status: "ready",
      Attributes: {
        "kernel.name": "linux",
        "nomad.version": "1.11.3",
        "nomad.service_discovery": "true",
        "consul.version": "1.16.0",
        "unique.consul.name": nodeName(ID),
      },
      Drivers: { raw_exec: { Detected: true, Healthy: true } },
      ReservedResources: {},
      NodeResources: {
        Memory: { MemoryMB: 262_144 },
        Disk: { DiskMB: 1_000_000 },
        Networks: [
          { Mode: "host", Device: "eth0", IP: address, CIDR: `${address}/32`, MBits: 10_000 },
          { Mode: NETWORK },
        ],
        NodeNetworks: [
          { Mode: "host", Device: "eth0", Addresses: [{ Family: "ipv4", Alias: "default", Address: address }] },
          { Mode: NETWORK },
        ],
        Processors: { Topology: { Nodes: Buffer.of(0), Distances: [Buffer.of(10)], Cores } },
      },
    };
    return this.rpc.call("Node.Register", { Node });
  }
}
