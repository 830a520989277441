import { existsSync } from "node:fs";
import { Agent } from "node:http";
import { pause } from "../../loop/pause.ts";
import { Retries } from "../../loop/retries.ts";
import { together } from "../../loop/together.ts";
import { Wakeup } from "../../loop/wakeup.ts";
import { inAnyCidr, parseCidr } from "../../model/ip.ts";
import { describeError } from "../../util/errors.ts";
import { type Container, DockerApi } from "./docker-api.ts";
import { ownerOf } from "./names.ts";
import { isAbsent, type ProbeOptions, ProbeState } from "./probe.ts";

/** So that one slow container does not hold up the others. */
const PARALLEL_INSPECTS = 4;
/** Nomad starts a container as soon as it has made it. One that has not run after this long is a leftover. */
const START_WITHIN_S = 120;

/** Follows the containers that Nomad runs in Docker, or in Podman. */
export class ContainerProbe {
  readonly state: ProbeState;
  readonly containers = new Map<string, Container>();
  /** The ranges of its networks that masquerade. */
  masqueraded: string[] = [];
  readonly #socketPath: string;
  readonly #options: ProbeOptions;
  readonly #retries = new Retries();
  #networksProblem: string | null = null;

  constructor(name: string, socketPath: string, options: ProbeOptions) {
    this.state = new ProbeState(name, options.log);
    this.#socketPath = socketPath;
    this.#options = options;
  }

  async run(signal: AbortSignal): Promise<void> {
    let isMissing = false;
    while (!signal.aborted) {
      try {
        // Most nodes lack one of the engines, and looking for its socket costs far less than calling it.
        if (!isMissing || existsSync(this.#socketPath)) await this.#session(signal);
      } catch (error) {
        if (signal.aborted) return;
        isMissing = (error as NodeJS.ErrnoException).code === "ENOENT";
        const before = this.state.status;
        this.state.fail(`cannot follow ${this.#socketPath}: ${describeError(error)}`, isAbsent(error));
        if (this.state.status !== before) this.#options.changed();
      }
      this.#retries.failed();
      await pause(this.#retries.waitMs, signal);
    }
  }

  /** Whether one of Nomad's containers may have a network of which we do not know yet. */
  async isStarting(): Promise<boolean> {
    if (this.state.status?.state === "off") return false;
    return new DockerApi(this.#socketPath, new Agent()).listLive(START_WITHIN_S).then(
      (live) => live.some(({ id, names }) => names.some(ownerOf) && !this.containers.has(id)),
      // An engine that has stopped starts nothing. One that hangs may.
      (error: unknown) => !isAbsent(error) && (error as NodeJS.ErrnoException).code !== "ECONNREFUSED",
    );
  }

  /** Lists and follows until something fails. */
  #session(signal: AbortSignal): Promise<void> {
    const agent = new Agent({ keepAlive: true });
    const api = new DockerApi(this.#socketPath, agent);
    const due = new Set<string>();
    const wakeup = new Wakeup();
    let networksDue = false;

    const inspect = async (scope: AbortSignal): Promise<void> => {
      let rescanAt = 0;
      /** Why each of these cannot be inspected. Its last answer stands, and the others are still followed. */
      const failed = new Map<string, string>();
      while (!scope.aborted) {
        if (performance.now() >= rescanAt) {
          for (const id of this.containers.keys()) due.add(id);
          for (const { id, names } of await api.list()) if (names.some(ownerOf)) due.add(id);
          rescanAt = performance.now() + this.#options.rescanMs;
          networksDue = true;
        }
        const ids = [...new Set([...due, ...failed.keys()])];
        const left = [...ids];
        due.clear();
        failed.clear();
        await Promise.all(Array.from({ length: PARALLEL_INSPECTS }, () => this.#inspectAll(api, left, failed, scope)));
        // Not every engine has an event for a new network.
        if (networksDue || this.#mayHaveNewNetwork(ids)) {
          networksDue = false;
          await this.#listNetworks(api);
        }
        if (scope.aborted) return;
        const [error] = failed.values();
        if (error === undefined) {
          this.#retries.succeeded();
          this.state.ok(this.#networksProblem);
        } else {
          this.#retries.failed();
          this.state.fail(error, false);
        }
        this.#options.changed();
        await wakeup.wait(scope, error === undefined ? rescanAt - performance.now() : this.#retries.waitMs);
      }
    };
    const follow = (scope: AbortSignal): Promise<void> => {
      scope.addEventListener("abort", () => agent.destroy());
      const changed = (id: string): void => {
        due.add(id);
        wakeup.notify();
      };
      return api.follow(changed, () => {
        networksDue = true;
        wakeup.notify();
      });
    };
    return together(signal, [follow, inspect]);
  }

  /** If that fails, the last ranges stand, and the containers are still followed. */
  async #listNetworks(api: DockerApi): Promise<void> {
    try {
      this.masqueraded = await api.masqueradedRanges();
      this.#networksProblem = null;
    } catch (error) {
      this.#networksProblem = `cannot tell which of its networks masquerade: ${describeError(error)}`;
    }
  }

  #mayHaveNewNetwork(inspected: string[]): boolean {
    const known = this.masqueraded.map(parseCidr).filter((cidr) => cidr !== null);
    return inspected
      .flatMap((id) => this.containers.get(id)?.networks ?? [])
      .some(({ scope, ips }) => scope === "cluster" && !ips.some((ip) => inAnyCidr(ip, known)));
  }

  async #inspectAll(api: DockerApi, ids: string[], failed: Map<string, string>, signal: AbortSignal): Promise<void> {
    for (let id = ids.shift(); id !== undefined && !signal.aborted; id = ids.shift()) {
      try {
        const container = await api.inspect(id);
        if (container !== null && ownerOf(container.name)) this.containers.set(id, container);
        else this.containers.delete(id);
      } catch (error) {
        failed.set(id, `cannot inspect the container ${id.slice(0, 12)}: ${describeError(error)}`);
      }
    }
  }
}
