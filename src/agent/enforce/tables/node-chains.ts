import type { Family, Filter, TableBuilder } from "./builder.ts";

// In the node's table a filter reads conntrack, whose view is the same for a request and its reply.

/** Before SNAT. */
export const SENDER_ADDRESS = ({ ip }: Family): string => `ct original ${ip} saddr`;
/** After DNAT. */
export const RECEIVER = { address: ({ ip }: Family): string => `ct reply ${ip} saddr`, port: "ct reply proto-src" };
/** Before DNAT. */
const DIALLED = { address: ({ ip }: Family): string => `ct original ${ip} daddr`, port: "ct original proto-dst" };
/** All of 127.0.0.0/8 leads to the node, so the sets have one address for it. systemd's resolver is at 127.0.0.53. */
const AS_LOCALHOST = (family: Family): string =>
  `${DIALLED.address(family)}${family.version === 4 ? " & 255.0.0.0 | 0.0.0.1" : ""}`;

/**
 * Declares the chain that applies a filter: a local receiver's, a `remote` receiver's, or a local sender's `egress`, also
 * to `loopback`.
 */
export function judgeConnection(
  table: TableBuilder,
  name: string,
  filter: Filter,
  role: "ingress" | "remote" | "egress" | "loopback",
): void {
  const direction = role === "egress" || role === "loopback" ? "egress" : "ingress";
  const { address, port } = direction === "egress" ? DIALLED : RECEIVER;
  const recording = { when: "ct direction original", source: SENDER_ADDRESS, destination: address, port, sender: true };
  table.judge(name, filter, {
    peer: direction === "egress" ? address : SENDER_ADDRESS,
    ...(role === "remote" && { rangePeer: ({ ip }: Family) => `ct reply ${ip} daddr` }),
    ...(role === "loopback" && { peer: AS_LOCALHOST, rangePeer: address }),
    port,
    record: (mode) => table.record(direction, mode, recording),
    allowed: "accept",
  });
}
