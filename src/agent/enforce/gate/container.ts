import { once } from "node:events";
import { readdirSync, readFileSync, readlinkSync } from "node:fs";
import { get, type IncomingMessage } from "node:http";
import { join } from "node:path";
import { json } from "node:stream/consumers";
import { workloadIp } from "../../../model/ip.ts";
import { runIn } from "../../../nftables/nft.ts";
import { describeError } from "../../../util/errors.ts";
import { ownerOf } from "../../probes/names.ts";
import type { Directories } from "../rules/saved-rules.ts";
import { gate, letStrangerPass } from "./gate.ts";

// The gate for a container that has been created and has its network, but has not run an instruction.

/** What an OCI runtime says of a container. */
export interface ContainerState {
  id: string;
  pid: number;
  bundle: string;
}

/** The part that we read of a bundle's `config.json`. */
interface Bundle {
  process: { env?: string[] };
  linux: { namespaces: { type: string; path?: string }[] };
}

const DOCKER_TIMEOUT_MS = 30_000;

/** `nameOf` asks the container's engine. Only the name says whose it is: a job can write its own environment. */
export async function gateContainer(
  directories: Directories,
  state: ContainerState,
  nameOf: (state: ContainerState) => Promise<string> | string,
): Promise<void> {
  const { id, pid } = state;
  const bundle = JSON.parse(readFileSync(join(state.bundle, "config.json"), "utf8")) as Bundle;
  const path = `/proc/${pid}/ns/net`;
  const onHost = readlinkSync(path) === readlinkSync("/proc/self/ns/net");
  if (!onHost && sharesNamespace(pid)) return;
  // Docker starts containers with a restart policy before it answers anyone, so it must not be asked about those.
  const mayBeNomads = bundle.process.env?.some((variable) => variable.startsWith("NOMAD_ALLOC_ID="));
  const [name, addresses] = await Promise.all([mayBeNomads ? nameOf(state) : "", onHost ? [] : addressesIn(path)]);
  const allocationId = ownerOf(name)?.allocationId;
  if (allocationId === undefined)
    return addresses.length > 0 ? letStrangerPass(directories, path, addresses) : undefined;
  // A group's namespace has passed the CNI plugin.
  if (bundle.linux.namespaces.some(({ type, path }) => type === "network" && path?.endsWith(`/${allocationId}`)))
    return;
  await gate(directories, { allocationId, path, addresses, container: { id, name, pid, onHost } });
}

/** The list is the one answer that Docker gives about a container while it is starting it. */
export async function dockerName(socketPath: string, { id }: ContainerState): Promise<string> {
  const query = new URLSearchParams({ all: "true", filters: JSON.stringify({ id: [id] }) });
  try {
    const call = get({ socketPath, path: `/containers/json?${query}`, signal: AbortSignal.timeout(DOCKER_TIMEOUT_MS) });
    const [response] = (await once(call, "response")) as [IncomingMessage];
    if (response.statusCode !== 200) throw new Error(`it answered ${response.resume().statusCode}`);
    const [container] = (await json(response)) as { Names: string[] }[];
    if (container === undefined) throw new Error("it does not know the container");
    // The names with a second slash are other containers' links to it.
    return container.Names.map((name) => name.slice(1)).find((name) => !name.includes("/")) ?? "";
  } catch (error) {
    const fix = "install the gate again with the right --docker-socket";
    throw new Error(`cannot ask ${socketPath} whose container this is: ${describeError(error)}; ${fix}`);
  }
}

/** Podman answers nothing about a container until its hooks have run. Its store has a list beside the bundles. */
export function podmanName({ id, bundle }: ContainerState): string {
  const store = join(bundle, "../..");
  const containers = readdirSync(store)
    .filter((file) => /^(volatile-)?containers\.json$/.test(file))
    .flatMap((file) => JSON.parse(readFileSync(join(store, file), "utf8")) as { id: string; names?: string[] }[]);
  const name = containers.find((each) => each.id === id)?.names?.[0];
  if (name === undefined) throw new Error(`cannot tell whose container this is: Podman does not list it in ${store}`);
  return name;
}

/** Whether it has joined another container's network, which is not this container's to close. */
function sharesNamespace(pid: number): boolean {
  const namespaceOf = (process: string): string | null => {
    try {
      return readlinkSync(`/proc/${process}/ns/net`);
    } catch {
      return null;
    }
  };
  const own = readlinkSync(`/proc/${pid}/ns/net`);
  return readdirSync("/proc").some((entry) => /^\d+$/.test(entry) && entry !== `${pid}` && namespaceOf(entry) === own);
}

async function addressesIn(path: string): Promise<string[]> {
  const output = await runIn(undefined, ["nsenter", `--net=${path}`, "ip", "-json", "address"]);
  const links = JSON.parse(output) as { addr_info: { local?: string }[] }[];
  return links.flatMap(({ addr_info }) => addr_info.flatMap(({ local }) => workloadIp(local ?? "") ?? []));
}
