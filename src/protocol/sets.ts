import { isIP } from "node:net";

// A node's rules are sets of texts, each under a key. Most sets are the same for many nodes, and all travel in the same
// way: see stream.ts. A text may be in a set twice. Addresses and numbers go into a ruleset as they are, so the agent
// checks each text as it arrives.

/** The key of each kind of set, and what its texts are. */
export const SET_KEYS = {
  /** Each allocation that the feed has on this node, as the JSON of a `ListedAllocation`. */
  allocations: "allocations",
  /** The JSON of a `Role`, once for each of those allocations. A policy's write changes these, and not the allocations. */
  roles: "roles",
  /** Who must start closed, as the JSON of a `Governed`. */
  governed: "governed",
  /** Each node, as the JSON of a `KnownNode`. */
  nodes: "nodes",
  /** The releases that some node has not confirmed, each as the JSON of a `ReleaseRow`. */
  releases: "releases",
  /** One text: the JSON of a class's `Chain`. */
  chain: (classId: string) => `chain:${classId}`,
  /** The `Endpoints` of each allocation in a class. It goes to the nodes of the class's peers. */
  members: (classId: string) => `members:${classId}`,
  /** Where peers send from: their cluster-scoped addresses, and the tag of each node that some of them are behind. */
  sources: (peersId: string) => `sources:${peersId}`,
  /** The `Endpoints` of each peer. */
  destinations: (peersId: string) => `destinations:${peersId}`,
  /** One text, which the agent only keeps: a policy of its allocations, for a service that has lost it. */
  policy: (key: string) => `policy:${key}`,
} as const;

export const isAddress = (text: string): boolean => isIP(text) !== 0 && !text.includes("%");

/** A tag is a node's short name in the sets. No address starts like one. */
export const isNodeTag = (text: string): boolean => text.startsWith("@");

export interface DeclaredPort {
  /** Empty if no policy could name it. */
  label: string;
  /** The number on which the allocation listens. */
  port: number;
  /** See `LabelledPort`. */
  fronts?: number | undefined;
  hostPort: number;
  /** The node's addresses at which `hostPort` leads to `port`. The declared one is first. */
  hostIps: string[];
  /** On its own node it also does so at loopback and the bridges' addresses, but for these: there the port is the node's. */
  exceptIps?: string[] | undefined;
}

/** Where other nodes reach one allocation. */
export interface Endpoints {
  /** The tag of its node. */
  node: string;
  /** The cluster-scoped ones. */
  addresses: string[];
  ports: DeclaredPort[];
}

/** A set can have a hundred thousand of these, so they are shorter than JSON: `@tag 10.0.0.1 sql,5432,25432,192.0.2.1`. */
export function writeEndpoints({ node, addresses, ports }: Endpoints): string {
  const declared = ports.map(({ label, port, fronts, hostPort, hostIps }) =>
    [label, fronts === undefined ? port : `${port}>${fronts}`, hostPort, ...hostIps].join(),
  );
  return [node, addresses.join(), ...declared].join(" ");
}

export function readEndpoints(text: string): Endpoints {
  const [node = "", addresses = "", ...declared] = text.split(" ");
  const ports = declared.map((each) => {
    const [label = "", ports = "", hostPort, ...hostIps] = each.split(",");
    const [port = Number.NaN, fronts] = ports.split(">").map(Number);
    return { label, port, fronts, hostPort: Number(hostPort), hostIps };
  });
  return { node, addresses: addresses === "" ? [] : addresses.split(","), ports };
}

/** The tag in the text of some `Endpoints`. */
export function nodeOfEndpoints(text: string): string {
  return text.slice(0, text.indexOf(" "));
}
