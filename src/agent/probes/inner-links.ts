import { MultiMap } from "../../util/multimap.ts";

// A workload that runs containers or VMs of its own builds a network for them, such as Docker's `docker0` with
// 172.17.0.1. No other machine reaches the workload there, and on other machines that address means something else.

export interface Wiring {
  name: string;
  /** Such as `bridge` or `veth`. Loopback and hardware have none. */
  kind: string | undefined;
  /** The bridge or bond that it is a port of. */
  master: string | undefined;
  /** The link of this namespace that it is stacked on, or its veth peer there. */
  lower: string | undefined;
  /** The namespace of that link or peer, when it is another. */
  peerNamespace: number | undefined;
}

/** What CNI and the container runtimes call the links that they put into a namespace. */
const UPLINK_NAME = /^(eth|net)\d+$/;
/** These carry frames only between the links that they connect. */
const CONNECTORS = new Set(["bridge", "macvlan", "macvtap", "ipvlan", "vlan"]);
/** As a bridge's port, a tap is a VM's and a dummy keeps the bridge up. Alone, they are a tunnel and a floating address. */
const INNER_PORTS = new Set(["tun", "dummy"]);

/** The names of the links from which no bridge or veth pair leads out of the namespace. When in doubt, one does. */
export function innerLinks(links: readonly Wiring[]): Set<string> {
  const outside = new Set(links.flatMap((link) => (UPLINK_NAME.test(link.name) ? (link.peerNamespace ?? []) : [])));
  const leadsOut = ({ name, kind = "", master, lower, peerNamespace }: Wiring): boolean => {
    if (UPLINK_NAME.test(name)) return true;
    // A veth to a namespace that no uplink comes from goes to a container inside.
    if (kind === "veth") return peerNamespace !== undefined && (outside.size === 0 || outside.has(peerNamespace));
    if (CONNECTORS.has(kind)) return kind !== "bridge" && lower === undefined;
    return master === undefined || !INNER_PORTS.has(kind);
  };

  const neighbours = new MultiMap<string>();
  for (const { name, master, lower } of links) {
    for (const other of [master, lower]) {
      if (other === undefined) continue;
      neighbours.add(name, other);
      neighbours.add(other, name);
    }
  }
  // A Set's iterator also visits what is added on the way.
  const connected = new Set(links.filter(leadsOut).map(({ name }) => name));
  for (const name of connected) for (const other of neighbours.get(name)) connected.add(other);
  return new Set(links.map(({ name }) => name).filter((name) => !connected.has(name)));
}
