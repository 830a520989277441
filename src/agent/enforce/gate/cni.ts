import { workloadIp } from "../../../model/ip.ts";
import { ALLOCATION_ID } from "../../probes/names.ts";
import type { Directories } from "../rules/saved-rules.ts";
import { gate, letStrangerPass } from "./gate.ts";

/** The part that we read of what a CNI plugin is given. The first plugin of a list has no `prevResult`. */
interface PluginConfig {
  cniVersion?: string;
  prevResult?: { ips?: { address: string }[] };
}

/** The gate as a CNI plugin's ADD. Gives the plugin's result, which is that of the plugins before it. */
export async function gateNetwork(
  directories: Directories,
  { id, path, config }: { id: string; path: string; config: string },
): Promise<object> {
  const { cniVersion, prevResult } = JSON.parse(config) as PluginConfig;
  const addresses = (prevResult?.ips ?? []).flatMap(({ address }) => workloadIp(address.replace(/\/.*/, "")) ?? []);
  // Something other than Nomad may use the same plugins.
  if (ALLOCATION_ID.test(id)) await gate(directories, { allocationId: id, path, addresses, container: null });
  else await letStrangerPass(directories, path, addresses);
  return prevResult ?? { cniVersion };
}
