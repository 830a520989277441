import type { Family, Filter, TableBuilder } from "./builder.ts";

// In the node's table a filter reads conntrack, whose view is the same for a request and its reply.

/** Before SNAT. */
export const SENDER_ADDRESS = ({ ip }: Family): string => `ct original ${ip} saddr`;
/** After DNAT. */
export const RECEIVER = { address: ({ ip }: Family): string => `ct reply ${ip} saddr`, port: "ct reply proto-src" };
/** Before DNAT. */
const DIALLED = { address: ({ ip }: Family): string => `ct original ${ip} daddr`, port: "ct original proto-dst" };

/** Declares the chain that applies a filter: a local receiver's, a `remote` receiver's, or a local sender's `egress`. */
export function judgeConnection(
  table: TableBuilder,
  name: string,
  filter: Filter,
  role: "ingress" | "remote" | "egress",
): void {
  const direction = role === "egress" ? "egress" : "ingress";
  const { address, port } = role === "egress" ? DIALLED : RECEIVER;
  const recording = { when: "ct direction original", source: SENDER_ADDRESS, destination: address, port, sender: true };
  table.judge(name, filter, {
    peer: role === "egress" ? address : SENDER_ADDRESS,
    ...(role === "remote" && { rangePeer: ({ ip }: Family) => `ct reply ${ip} daddr` }),
    port,
    record: (mode) => table.record(direction, mode, recording),
    allowed: "accept",
  });
}
