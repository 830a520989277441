import { mkdir, readdir, readFile, rename, rm, stat, writeFile } from "node:fs/promises";
import { join } from "node:path";
import type { Logger } from "pino";
import { parseJson } from "../model/stored.ts";
import { describeError } from "../util/errors.ts";

/** A week and a day, so that an audit has seen every weekly job. */
export const DENIALS_KEPT_MS = 8 * 86_400_000;

/** What each node has denied. Unlike a report it outlasts the service, the agent and the node. */
export interface DenialStore {
  put(nodeId: string, value: unknown): Promise<void>;
  /** Undefined if there is nothing. */
  get(nodeId: string): Promise<unknown>;
  /** When each node's was last put. */
  changes(): Promise<Map<string, number>>;
}

const SUFFIX = ".json";

/** The store of a service without Redis: in memory, with a file for each node that the next process reads. */
export class DiskDenials implements DenialStore {
  readonly #directory: string;
  readonly #log: Logger;
  readonly #nodes = new Map<string, { json: string; atMs: number }>();
  #loaded: Promise<void> | undefined;
  #writing = Promise.resolve();
  #failing = false;

  constructor(dataDir: string, log: Logger) {
    this.#directory = join(dataDir, "denials");
    this.#log = log;
  }

  /** Resolves once it is on disk, since the agent then forgets it. A disk that fails stops nothing. */
  async put(nodeId: string, value: unknown): Promise<void> {
    await this.changes();
    const json = JSON.stringify(value);
    this.#nodes.set(nodeId, { json, atMs: Date.now() });
    this.#writing = this.#writing.then(() => this.#save(nodeId, json)).catch((error: unknown) => this.#failed(error));
    await this.#writing;
  }

  async get(nodeId: string): Promise<unknown> {
    await this.#load();
    const json = this.#nodes.get(nodeId)?.json;
    return json === undefined ? undefined : parseJson(json);
  }

  async changes(): Promise<Map<string, number>> {
    await this.#load();
    for (const [nodeId, { atMs }] of this.#nodes) {
      if (Date.now() - atMs <= DENIALS_KEPT_MS) continue;
      this.#nodes.delete(nodeId);
      await rm(this.#pathOf(nodeId), { force: true }).catch((error: unknown) => this.#failed(error));
    }
    return new Map(Array.from(this.#nodes, ([nodeId, { atMs }]) => [nodeId, atMs]));
  }

  #load(): Promise<void> {
    const failed = (error: NodeJS.ErrnoException): void => void (error.code === "ENOENT" || this.#failed(error));
    this.#loaded ??= readdir(this.#directory).then(async (names) => {
      for (const name of names.filter((each) => each.endsWith(SUFFIX))) await this.#loadFile(name).catch(failed);
    }, failed);
    return this.#loaded;
  }

  async #loadFile(name: string): Promise<void> {
    const path = join(this.#directory, name);
    const [json, { mtimeMs }] = await Promise.all([readFile(path, "utf8"), stat(path)]);
    this.#nodes.set(decodeURIComponent(name.slice(0, -SUFFIX.length)), { json, atMs: mtimeMs });
  }

  async #save(nodeId: string, json: string): Promise<void> {
    const path = this.#pathOf(nodeId);
    await mkdir(this.#directory, { recursive: true, mode: 0o700 });
    await writeFile(`${path}.new`, json, { mode: 0o600, flush: true });
    await rename(`${path}.new`, path);
    this.#failing = false;
  }

  #pathOf(nodeId: string): string {
    return join(this.#directory, encodeURIComponent(nodeId) + SUFFIX);
  }

  #failed(error: unknown): void {
    const problem = `denials cannot be kept in ${this.#directory}, so a restart will lose them`;
    if (!this.#failing) this.#log.warn({ reason: describeError(error) }, problem);
    this.#failing = true;
  }
}
