import { canonicalIp, familyOf, isLoopback } from "../../../model/ip.ts";
import { type Namespace, runIn } from "../../../nftables/nft.ts";
import { PROTOCOL_NUMBERS } from "../tables/builder.ts";
import { OLDER, OLDER_SERVERS, WORKLOAD_TABLE } from "../tables/workload.ts";

// Conntrack starts in a namespace with its first rule, and cannot know who opened the connections from before. The
// sockets can: a connection is outbound if its local port is an ephemeral one on which nothing listens. Until the answer
// is in the table, such a connection's packets are dropped, and TCP sends them again.

/** A UDP server's socket does not say who its clients are. They are those to whom it sends within this time. */
const ANSWERS_WITHIN = "5s";
const LIST = "cat /proc/sys/net/ipv4/ip_local_port_range && ss --no-header --numeric --all --tcp --udp";

/** The commands that tell a namespace's table the direction of each connection that is open now. */
export async function olderConnections(namespace: Namespace): Promise<string[]> {
  const output = await runIn(namespace, ["sh", "-c", LIST]);
  const [lowest = 0, highest = 0] = output.split(/\s+/, 2).map(Number);
  const sockets = output.split("\n").flatMap((line) => {
    const [protocol, state, , , local = "", remote = ""] = line.trim().split(/\s+/);
    if (protocol !== "tcp" && protocol !== "udp") return [];
    return { protocol: PROTOCOL_NUMBERS[protocol], state, local: endpoint(local), remote: endpoint(remote) };
  });
  const listening = new Set(
    sockets.flatMap(({ protocol, state, local }) =>
      state === "LISTEN" || state === "UNCONN" ? `${protocol} ${local.port}` : [],
    ),
  );
  return sockets.flatMap(({ protocol, state, local, remote }) => {
    if (state === "UNCONN" && protocol === PROTOCOL_NUMBERS.udp && (local.port < lowest || highest < local.port)) {
      return `add element inet ${WORKLOAD_TABLE} ${OLDER_SERVERS} { ${local.port} timeout ${ANSWERS_WITHIN} }`;
    }
    if (state === "TIME-WAIT" || remote.ip === null || isLoopback(remote.ip) || Number.isNaN(remote.port)) return [];
    const outbound = lowest <= local.port && local.port <= highest && !listening.has(`${protocol} ${local.port}`);
    const set = `${OLDER[outbound ? "egress" : "ingress"]}_v${familyOf(remote.ip)}`;
    return `add element inet ${WORKLOAD_TABLE} ${set} { ${remote.ip} . ${protocol} . ${remote.port} . ${local.port} }`;
  });
}

/** Reads `10.0.0.1:80`, `[fe80::1]%eth0:80` and `*:*`. */
function endpoint(text: string): { ip: string | null; port: number } {
  const colon = text.lastIndexOf(":");
  return { ip: canonicalIp(text.slice(0, colon).replace(/%[^\]]*/, "")), port: Number(text.slice(colon + 1)) };
}
