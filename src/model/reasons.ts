import type { Allocation } from "./record.ts";

export const CONFLICT_FIX =
  "Stop one of them, or give each node its own range. If the range repeats on every node by design, give it to " +
  "`serve` as --node-scoped.";

/** Why an allocation lacks an address, and what to do about it; null if it lacks none. */
export function whyMissing({ addressStatus, addresses, node }: Allocation): string | null {
  switch (addressStatus) {
    case "pending":
      return "an address is expected but has not been reported yet. If this lasts, see `nomad alloc status`";
    case "unobserved":
      return (
        `no source sees the address that its driver may have given it. Run \`allocwatch agent\` on ${node.name} and ` +
        'give `serve` --agent-url, or give the task a service with address_mode = "driver"'
      );
    case "host":
      return `it shares the network of its node, ${node.address ?? node.name}, and has no address of its own`;
    default:
      return addresses.length > 0 ? null : "its network has no address";
  }
}
