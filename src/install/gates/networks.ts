import type { FileEdit, Machine } from "../machine.ts";
import type { NomadClient } from "../nomad-client.ts";
import { jsonEdit, type NetworkMaker, parseSettings } from "./network-maker.ts";

interface Network {
  cniVersion?: string;
  name?: string;
  plugins?: { type?: string }[];
}

/** Podman and Kubernetes read this one, and their containers are no allocations. */
const SHARED_DIRECTORY = "/etc/cni/net.d";
const GATE = { type: "allocwatch" };

/** A CNI network of the node's own runs the gate as its last plugin. Nomad reads the list for each allocation. */
export function ownNetworks(machine: Machine, nomad: NomadClient): NetworkMaker {
  const directory = nomad.cniConfigDir;
  const networks = machine.files.list(directory).flatMap((path) => {
    const text = /\.(conflist|conf|json)$/.test(path) ? machine.files.read(path) : null;
    try {
      return text === null ? [] : { path, network: parseSettings<Network>(path, text) };
    } catch {
      machine.notes.push(`${path} is not valid JSON, so it was left as it is.`);
      return [];
    }
  });

  function add(path: string, network: Network): FileEdit[] {
    const { cniVersion = "0.1.0", name, plugins, ...single } = network;
    if (plugins?.at(-1)?.type === GATE.type) return [];
    const listPath = path.replace(/\.\w+$/, ".conflist");
    const obstacle =
      (directory === SHARED_DIRECTORY && "other programs use that directory. Give Nomad a cni_config_dir of its own") ||
      (/^0\.[12]\./.test(cniVersion) && "its cniVersion has no lists of plugins. Raise it to 0.4.0") ||
      (path !== listPath && machine.files.exists(listPath) && `it must become a list, and ${listPath} is taken`);
    if (obstacle) {
      machine.notes.push(`${path} has no gate: ${obstacle}, and run this again.`);
      return [];
    }
    if (path === listPath) return [jsonEdit(path, { ...network, plugins: [...withoutGate(network), GATE] })];
    // Nomad takes a file with any other ending for a single plugin.
    return [jsonEdit(listPath, { cniVersion, name, plugins: [single, GATE] }), { path, content: null }];
  }

  const gated = networks.filter(({ network }) => network.plugins?.some(({ type }) => type === GATE.type));
  return {
    name: "CNI networks",
    running: null,
    verb: null,
    paths: gated.map(({ path }) => path),
    add: () => networks.flatMap(({ path, network }) => add(path, network)),
    remove: () => gated.map(({ path, network }) => jsonEdit(path, { ...network, plugins: withoutGate(network) })),
  };
}

function withoutGate({ plugins = [] }: Network): NonNullable<Network["plugins"]> {
  return plugins.filter(({ type }) => type !== GATE.type);
}
