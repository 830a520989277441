import { readFileSync, statSync } from "node:fs";
import { type Agent, get, type IncomingMessage } from "node:http";
import { text } from "node:stream/consumers";
import { z } from "zod";
import { readJsonLines } from "../../http/json.ts";
import { canonicalIp, canonicalRange } from "../../model/ip.ts";
import type { Scope } from "../../model/record.ts";

/** A running container. The rest of what the runtime tells, its environment included, is dropped at once. */
export interface Container {
  id: string;
  name: string;
  startedAt: string;
  networkMode: string;
  /** The path of its network namespace, if the runtime made it one. */
  sandbox: string | null;
  /** The path of the network namespace that its process is in, if it has joined another container's and we may look. */
  processNamespace: string | null;
  /** Such as `runc`, or gVisor's `runsc`. */
  runtime: string | null;
  networks: { scope: Scope; mac: string | null; ips: string[] }[];
}

/** A runtime that is starting a container can take seconds to answer about it. */
const TIMEOUT_MS = 10_000;
const MAX_EVENT_BYTES = 1 << 20;
/** The others, such as a health check's `exec_start`, come all the time and change no address. */
const ACTIONS = new Set(["start", "restart", "die", "died", "destroy", "remove", "rename", "connect", "disconnect"]);

const UNSTARTED = new Set(["created", "configured", "initialized"]);

const MASQUERADE = "com.docker.network.bridge.enable_ip_masquerade";
/** As Go reads a boolean. */
const OFF = /^(0|f|false)$/i;

const optional = z.string().nullish();
const listSchema = z.array(z.object({ Id: z.string(), Names: z.array(z.string()).nullish() }));
const allSchema = z.array(listSchema.element.extend({ State: z.string(), Created: z.number() }));
const eventSchema = z.object({
  Type: optional,
  Action: z.string(),
  Actor: z.object({ ID: z.string(), Attributes: z.object({ container: optional }).nullish() }),
});
const networksSchema = z.array(
  z.object({
    Driver: optional,
    Internal: z.boolean().nullish(),
    Options: z.record(z.string(), z.string()).nullish(),
    IPAM: z.object({ Config: z.array(z.object({ Subnet: optional })).nullish() }).nullish(),
  }),
);
const containerSchema = z.object({
  Id: z.string(),
  Name: z.string(),
  State: z.object({
    Running: z.boolean(),
    Paused: z.boolean(),
    Restarting: z.boolean(),
    StartedAt: z.string(),
    Pid: z.number().nullish(),
  }),
  HostConfig: z.object({ NetworkMode: z.string(), Runtime: optional }),
  NetworkSettings: z.object({
    SandboxKey: optional,
    Networks: z
      .record(z.string(), z.object({ MacAddress: optional, IPAddress: optional, GlobalIPv6Address: optional }))
      .nullish(),
  }),
});

/** The reads that we make of Docker's API, which Podman serves too. It uses node:http to keep the agent small. */
export class DockerApi {
  readonly #socketPath: string;
  readonly #agent: Agent;

  constructor(socketPath: string, agent: Agent) {
    this.#socketPath = socketPath;
    this.#agent = agent;
  }

  /** The ids and names of the running containers. */
  async list(): Promise<{ id: string; names: string[] }[]> {
    const containers = listSchema.parse(await json(await this.#get("/containers/json")));
    return containers.map(({ Id, Names }) => ({ id: Id, names: (Names ?? []).map(withoutSlash) }));
  }

  /** The containers that run, and those that were made within this time and have not run yet. */
  async listLive(withinS: number): Promise<{ id: string; names: string[] }[]> {
    const all = allSchema.parse(await json(await this.#get("/containers/json?all=1")));
    return all
      .filter(
        ({ State, Created }) => State === "running" || (UNSTARTED.has(State) && Date.now() / 1000 - Created < withinS),
      )
      .map(({ Id, Names }) => ({ id: Id, names: (Names ?? []).map(withoutSlash) }));
  }

  /** The ranges of the bridge networks that masquerade, as all do by default. */
  async masqueradedRanges(): Promise<string[]> {
    return networksSchema
      .parse(await json(await this.#get("/networks")))
      .filter(
        ({ Driver, Internal, Options }) => Driver === "bridge" && !Internal && !OFF.test(Options?.[MASQUERADE] ?? ""),
      )
      .flatMap(({ IPAM }) => IPAM?.Config ?? [])
      .flatMap(({ Subnet }) => canonicalRange(Subnet ?? "") ?? []);
  }

  /** Null unless it is running. */
  async inspect(id: string): Promise<Container | null> {
    const answer = await this.#inspect(id);
    if (answer === null) return null;
    const { Id, Name, State, HostConfig, NetworkSettings } = answer.container;
    if (!(State.Running || State.Paused) || State.Restarting) return null;
    const defaults = answer.isPodman ? ["bridge", "podman"] : ["bridge"];
    return {
      id: Id,
      name: withoutSlash(Name),
      startedAt: State.StartedAt,
      networkMode: await this.#byName(HostConfig.NetworkMode),
      sandbox: NetworkSettings.SandboxKey || null,
      processNamespace: HostConfig.NetworkMode.startsWith("container:") ? processNamespace(State.Pid ?? 0, Id) : null,
      runtime: HostConfig.Runtime || null,
      networks: Object.entries(NetworkSettings.Networks ?? {}).map(([name, network]) => ({
        scope: defaults.includes(name) ? "node" : "cluster",
        mac: network.MacAddress || null,
        ips: [network.IPAddress, network.GlobalIPv6Address].flatMap((ip) => canonicalIp(ip ?? "") ?? []),
      })),
    };
  }

  /** Tells of each container that may have changed from this call on, and of networks. It ends only by throwing. */
  async follow(changed: (id: string) => void, networksChanged: () => void): Promise<never> {
    // Docker answers before it subscribes, and `since` covers that gap.
    const query = new URLSearchParams({
      since: String(Math.floor(Date.now() / 1000) - 1),
      filters: JSON.stringify({ type: ["container", "network"] }),
    });
    const response = requireOk(await this.#get(`/events?${query}`));
    response.setTimeout(0);
    // Docker connects a container as it starts it, and then answers nothing about it while the gate holds it back.
    const unstarted = new Set<string>();
    const onEvent = (json: unknown): void => {
      const { Type, Action, Actor } = eventSchema.parse(json);
      if (Type === "network" && !Action.endsWith("connect")) return void networksChanged();
      // On a container's own events the attributes are its labels, which a job can set.
      const id = (Action.endsWith("connect") && Actor.Attributes?.container) || Actor.ID;
      if (Action === "create") unstarted.add(id);
      if (!ACTIONS.has(Action) || (Action === "connect" && unstarted.has(id))) return;
      unstarted.delete(id);
      changed(id);
    };
    await readJsonLines(response, onEvent, MAX_EVENT_BYTES);
    throw new Error("the event stream ended");
  }

  /** Nomad gives the container to join by its ID, which would tell nothing once that container has stopped. */
  async #byName(networkMode: string): Promise<string> {
    const [, id] = /^container:([\da-f]{12,64})$/.exec(networkMode) ?? [];
    const answer = id === undefined ? null : await this.#inspect(id);
    return answer === null ? networkMode : `container:${withoutSlash(answer.container.Name)}`;
  }

  async #inspect(id: string): Promise<{ container: z.infer<typeof containerSchema>; isPodman: boolean } | null> {
    const response = await this.#get(`/containers/${encodeURIComponent(id)}/json`);
    if (response.statusCode === 404) {
      response.resume();
      return null;
    }
    // Told by the answer, not by our flag: Podman is often linked in the place of Docker's socket.
    const isPodman = response.headers["libpod-api-version"] !== undefined;
    return { container: containerSchema.parse(await json(response)), isPodman };
  }

  #get(path: string): Promise<IncomingMessage> {
    return new Promise((resolve, reject) => {
      const request = get({ socketPath: this.#socketPath, agent: this.#agent, path, timeout: TIMEOUT_MS }, resolve);
      request.on("timeout", () => request.destroy(new Error(`no answer in ${TIMEOUT_MS / 1000} s`)));
      request.on("error", reject);
    });
  }
}

/** In a PID namespace of our own, the runtime's PID would be some other process. Its cgroup tells whose it is. */
function processNamespace(pid: number, containerId: string): string | null {
  const path = `/proc/${pid}/ns/net`;
  try {
    statSync(path);
    return readFileSync(`/proc/${pid}/cgroup`, "utf8").includes(containerId) ? path : null;
  } catch {
    return null;
  }
}

function requireOk(response: IncomingMessage): IncomingMessage {
  if (response.statusCode === 200) return response;
  response.resume();
  throw new Error(`it answered ${response.statusCode}`);
}

async function json(response: IncomingMessage): Promise<unknown> {
  return JSON.parse(await text(requireOk(response)));
}

function withoutSlash(name: string): string {
  return name.replace(/^\//, "");
}
