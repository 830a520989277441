import { networkInterfaces } from "node:os";
import { type Cidr, canonicalIp, parseCidr, workloadIp } from "../../../model/ip.ts";

/** The bridges that Nomad, Docker, Podman and libvirt make, whose addresses are the same on every node. */
const NODE_SCOPED = /^(nomad|docker\d+|docker_gwbridge|br-[\da-f]{12}|(cni-)?podman\d+|virbr\d+)$/;

export interface NodeAddresses {
  /** Those from which the node can reach its own allocations. */
  all: string[];
  /** Those by which other nodes can know it. */
  outward: string[];
  /** Those that it has on its containers' bridges. */
  onBridges: string[];
  /** The ranges of those bridges. */
  bridgeRanges: Cidr[];
}

export function nodeAddresses(): NodeAddresses {
  const interfaces = Object.entries(networkInterfaces());
  const addresses = interfaces.flatMap(([name, list = []]) =>
    list.flatMap(({ address }) => canonicalIp(address) ?? []).map((ip) => ({ name, ip })),
  );
  const distinct = (list: { ip: string }[]): string[] => [...new Set(list.map(({ ip }) => ip))].sort();
  return {
    // Each veth has a link-local address, so listing those would rewrite every table at each start of an allocation.
    all: distinct(addresses.filter(({ ip }) => !ip.startsWith("fe80:"))),
    outward: distinct(addresses.filter(({ name, ip }) => workloadIp(ip) !== null && !NODE_SCOPED.test(name))),
    onBridges: distinct(addresses.filter(({ name, ip }) => workloadIp(ip) !== null && NODE_SCOPED.test(name))),
    bridgeRanges: interfaces.flatMap(([name, list = []]) =>
      NODE_SCOPED.test(name) ? list.map(({ cidr }) => parseCidr(cidr ?? "")).filter((each) => each !== null) : [],
    ),
  };
}
