import { isWholeForPolicy } from "./over-limit.ts";
import type { Allocation, Service } from "./record.ts";

// What is wrong with an allocation, and what to do about it, for the page, `status` and `doctor`. Tests type what stands
// in backquotes as it is written, and fill in only DATA_DIR.

export const CONFLICT_FIX =
  "Stop one of them, or give each node its own range. If the range repeats on every node by design, give it to " +
  "`serve` as --node-scoped.";

export const INSTALL_ENFORCER = "allocwatch install agent --enforce --restart";

const DATA_DIR = "DATA_DIR is the Nomad client's data_dir";

/** `where` is a node's name after "on", or another word for the place. */
export function agentFix(where: string): string {
  return (
    `as root, run \`allocwatch agent --listen 0.0.0.0:4657 --nomad-data-dir DATA_DIR\` ${where} (${DATA_DIR}), ` +
    "add `--agent-url 'http://{address}:4657'` to serve, and give both the same `ALLOCWATCH_AGENT_TOKEN`"
  );
}

export function enforcerFix(where: string): string {
  return (
    `as root, run \`${INSTALL_ENFORCER}\` ${where}, or without systemd ` +
    `\`allocwatch agent --enforce --nomad-data-dir DATA_DIR\` (${DATA_DIR}), with the ` +
    "service's URL in `ALLOCWATCH_ADDR` and its `ALLOCWATCH_AGENT_TOKEN`"
  );
}

export function gateFix(where: string): string {
  return (
    `as root, run \`${INSTALL_ENFORCER}\` ${where}. Without systemd, run ` +
    `\`allocwatch gate --install /opt/cni/allocwatch --nomad-data-dir DATA_DIR\` (${DATA_DIR}), ` +
    "add the settings that it prints, and restart the programs that they belong to"
  );
}

/** What makes one of the agent's probes work. */
export function probeFix(probe: string): string {
  if (probe === "client-state") return `run the agent as root, with \`--nomad-data-dir DATA_DIR\` (${DATA_DIR})`;
  if (probe === "kernel")
    return "run the agent as root, with `ip`, `unshare`, `nsenter`, `mount`, `sh`, `mkdir` and `ln` on its PATH";
  return `start ${probe} again, or give the agent the path of its socket in \`--${probe}-socket\``;
}

/** Why an allocation lacks an address, and what to do about it; null if it lacks none. */
export function whyMissing(record: Allocation): string | null {
  const { addressStatus, addresses, node } = record;
  switch (addressStatus) {
    case "pending":
      return `an address is expected but has not been reported yet. If this lasts, see \`${nomadCommand("status", record)}\``;
    case "unobserved":
      return `no source sees the address that its driver may have given it. ${unobservedFix(record)}`;
    case "host":
      return `it shares the network of its node, ${node.address ?? node.name}, and has no address of its own`;
    default:
      return addresses.length > 0 ? null : "its network has no address";
  }
}

function unobservedFix({ node, network, addresses, services, unobservedReason }: Allocation): string {
  // A service can tell only a driver's address, and here it is the group's that is missing.
  if (network !== null && network !== "host" && addresses.length === 0)
    return `To see it, ${agentFix(`on ${node.name}`)}`;
  // Nomad refuses a group whose services have different providers, and an unread one is always in Consul.
  const provider = unobservedReason === undefined ? (services[0]?.provider ?? "nomad") : "consul";
  const once = unobservedReason === undefined ? "" : "have the service read that Consul, and ";
  return (
    `Either ${once}give the task a \`service\` block with \`provider = "${provider}"\` and \`address_mode = "driver"\`. ` +
    `Or, ${agentFix(`on ${node.name}`)}`
  );
}

/** Which checks fail, and where to read their output; null if none does. */
export function whyFailing(record: Allocation): string | null {
  if (record.health !== "failing") return null;
  const failing = record.services.filter(({ health }) => health === "failing");
  const which = [...new Set(failing.map(failingChecksOf))].join("; ") || "a check";
  const inConsul = failing.find(({ provider }) => provider === "consul");
  const output =
    inConsul === undefined
      ? `run \`${nomadCommand("checks", record)}\``
      : `ask Consul for \`/v1/health/service/${encodeURIComponent(inConsul.name)}\``;
  return `${which}. It is not ready until that passes. For the check's output, ${output}`;
}

/** Which limits the allocation's job is past, and what follows from that; null if none. */
export function whyCut(record: Allocation): string | null {
  if (record.overLimit === undefined) return null;
  const closed = isWholeForPolicy(record) ? "" : ". Where a network policy concerns it, it is kept closed";
  return `its job is past the limit on ${record.overLimit.join(" and ")}, so only part of that is published${closed}`;
}

function failingChecksOf({ name, failingChecks = [] }: Service): string {
  // A job names its checks, and in backquotes its words would pass for a command of ours.
  const names = failingChecks.map((check) => `"${check.replaceAll("`", "'")}"`).join(", ");
  return `${names === "" ? "a check" : `the check${failingChecks.length > 1 ? "s" : ""} ${names}`} of the service ${name}`;
}

function nomadCommand(name: string, { namespace, id }: Allocation): string {
  return `nomad alloc ${name} -namespace ${namespace} ${id.slice(0, 8)}`;
}
