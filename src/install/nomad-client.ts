import { resolve } from "node:path";
import { DEFAULT_CNI_PATH } from "../agent/enforce/gate/install.ts";
import { type Attribute, attributesIn } from "./hcl.ts";
import type { Machine } from "./machine.ts";
import { type Running, valuesOf } from "./processes.ts";

/** Where Nomad's own packages keep its settings. */
const USUAL_CONFIG = "/etc/nomad.d";

export interface ConfigFile {
  path: string;
  text: string;
  attributes: Attribute[];
}

/** The Nomad client on a machine, as its command line and its files describe it. Its API would need a token. */
export class NomadClient {
  readonly running: Running | null;
  /** The files and directories given with `-config`. */
  readonly sources: string[];
  /** In the order in which Nomad reads them. A later one overrides an earlier one. */
  readonly files: ConfigFile[];

  constructor(machine: Machine) {
    const read = (running: Running | null): [string[], ConfigFile[]] => {
      const sources = running
        ? valuesOf(running.argv, "config").map((path) => resolve(running.directory, path))
        : [USUAL_CONFIG];
      return [sources, sources.flatMap((source) => filesOf(machine, source))];
    };
    // A server may run on the same machine.
    const isClient = (running: Running): boolean =>
      running.argv[1] === "agent" &&
      (running.argv.includes("-client") || lastIn(read(running)[1], "client.enabled")?.value === "true");
    this.running = machine.process("nomad", isClient);
    [this.sources, this.files] = read(this.running);
  }

  get dataDir(): string | undefined {
    return this.#path("data-dir", "data_dir");
  }

  get stateDir(): string | undefined {
    return this.#path("state-dir", "client.state_dir");
  }

  get cniPath(): string[] {
    return (this.find("client.cni_path")?.value || DEFAULT_CNI_PATH).split(":");
  }

  get cniConfigDir(): string {
    return this.#path("", "client.cni_config_dir") ?? "/opt/cni/config";
  }

  /** The socket that its driver of this name is given. */
  socketOf(driver: "docker" | "podman"): string | undefined {
    const name = driver === "docker" ? "docker.config.endpoint" : "nomad-driver-podman.config.socket_path";
    return /^unix:\/\/(.+)/.exec(this.find(`plugin.${name}`)?.value ?? "")?.[1];
  }

  /** The attribute or block of this name that counts. */
  find(name: string): (Attribute & { file: ConfigFile }) | undefined {
    return lastIn(this.files, name);
  }

  #path(flag: string, name: string): string | undefined {
    const path = valuesOf(this.running?.argv ?? [], flag).at(-1) ?? this.find(name)?.value;
    return path ? resolve(this.running?.directory ?? "/", path) : undefined;
  }
}

function filesOf({ files }: Machine, source: string): ConfigFile[] {
  const paths = files.isDirectory(source) ? files.list(source).filter((path) => /\.(hcl|json)$/.test(path)) : [source];
  return paths.flatMap((path) => {
    const text = files.read(path);
    return text === null ? [] : { path, text, attributes: attributesIn(text) };
  });
}

function lastIn(files: ConfigFile[], name: string): (Attribute & { file: ConfigFile }) | undefined {
  return files
    .flatMap((file) => file.attributes.flatMap((each) => (each.name === name ? { ...each, file } : [])))
    .at(-1);
}
