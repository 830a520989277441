import { Command } from "commander";
import { type Service, ServiceError } from "../../client/service.ts";
import { bracketed } from "../../model/ip.ts";
import { hostTarget } from "../../model/reach.ts";
import { CONFLICT_FIX, whyCut, whyFailing, whyMissing } from "../../model/reasons.ts";
import { type Allocation, identity } from "../../model/record.ts";
import { type AllocationPolicies, describeTier } from "../../policy/answers.ts";
import { addConnectionFlags, type ConnectionFlags, withService } from "./connection.ts";
import { columns, jsonFlag, noteIfStale, print, printJson, shortId } from "./output.ts";

const HELP = `
Example:
  allocwatch status 3898027f`;

export function statusCommand(): Command {
  const command = new Command("status")
    .description("show one allocation's addresses, health and policies, and why any address is missing")
    .argument("<alloc>", "the allocation's ID, or the start of it")
    .addOption(jsonFlag());
  return addConnectionFlags(command).addHelpText("after", HELP).action(status);
}

async function status(id: string, flags: ConnectionFlags & { json?: true }): Promise<void> {
  await withService(flags, async (service, signal) => {
    const call = { route: "/v1/allocation/:id", params: { id }, signal };
    const answer = await service.json<{ stale: boolean; allocation: Allocation }>(call);
    const { allocation, stale } = answer;
    if (flags.json) await printJson(answer);
    else {
      const ip = allocation.addresses.filter(({ conflict }) => conflict).map(({ ip }) => ip);
      const claimants = ip.length > 0 ? (await service.snapshot({ ip }, signal)).allocations : [];
      await print([...describe(allocation, claimants), ...(await policyLines(service, allocation.id, signal))]);
    }
    noteIfStale(stale);
  });
}

function section(head: string[], rows: string[][]): string[] {
  return rows.length === 0 ? [] : ["", ...columns([head, ...rows])];
}

/** Nothing if the service follows no policies, or if the caller may not see them. */
async function policyLines(service: Service, id: string, signal: AbortSignal): Promise<string[]> {
  try {
    const call = { route: "/v1/allocation/:id/policies", params: { id }, signal };
    const { policies, reason } = await service.json<AllocationPolicies>(call);
    if (policies.length === 0) return ["", "No policy selects it."];
    const rows = policies.map((policy) => [
      policy.tier === "team" ? policy.name : `${policy.namespace}/${policy.name}(${describeTier(policy)})`,
      policy.mode ?? "invalid",
      policy.directions.join(",") || "-",
    ]);
    return [
      ...section(["POLICY", "MODE", "GOVERNS"], rows),
      ...(reason === null ? [] : ["", `not enforced: ${reason}.`]),
    ];
  } catch (error) {
    if (!(error instanceof ServiceError)) throw error;
    return error.refused ? [] : ["", `Its policies cannot be shown: ${error.message}.`];
  }
}

function describe(record: Allocation, claimants: Allocation[]): string[] {
  const { addresses, ports, services, node } = record;
  const at = (host: string | null, port: number | null): string =>
    host === null ? "-" : port === null ? host : `${bracketed(host)}:${port}`;
  const missing = whyMissing(record);
  const failing = whyFailing(record);
  const notes = [
    ...(failing === null ? [] : [`failing: ${failing}.`]),
    ...(missing === null ? [] : [`${record.addressStatus}: ${missing}.`]),
    ...(record.unobservedReason === undefined ? [] : [`unobserved: ${record.unobservedReason}.`]),
    ...(record.overLimit === undefined ? [] : [`too large: ${whyCut(record)}.`]),
    ...disputes(record, claimants),
  ];
  return [
    ...columns([
      ["ID", record.id],
      ["Name", record.name],
      ["Namespace", record.namespace],
      ["Node", `${node.name} (${node.address ?? shortId(node)})`],
      ["Version", `${record.jobVersion ?? "-"}${record.canary ? " (canary)" : ""}`],
      ["State", record.state],
      ["Health", `${record.health} (${record.ready ? "ready" : "not ready"})`],
      ["Network", record.network ?? "-"],
      ...Object.entries(record.meta).map(([key, value]) => [`meta.${key}`, value]),
    ]),
    ...section(
      ["ADDRESS", "OF", "INTERFACE", "SCOPE", "SOURCES"],
      addresses.map(({ ip, conflict, task, interface: link, scope, sources }) => [
        conflict ? `${ip}(conflict)` : ip,
        task === null ? "group" : `task ${task}`,
        link ?? "-",
        scope,
        sources.join(","),
      ]),
    ),
    ...section(
      ["PORT", "REAL", "ON THE HOST"],
      ports.map((port) => [
        port.label,
        addresses.map(({ ip }) => at(ip, port.port)).join(",") || "-",
        at(hostTarget(record, port)?.ip ?? null, port.hostPort),
      ]),
    ),
    ...section(
      ["SERVICE", "PROVIDER", "ADVERTISES", "HEALTH", "TAGS"],
      services.map(({ name, provider, address, port, health, tags }) => [
        name,
        provider,
        at(address, port),
        health,
        tags.join(","),
      ]),
    ),
    ...notes.flatMap((note) => ["", note]),
  ];
}

function disputes(record: Allocation, claimants: Allocation[]): string[] {
  return record.addresses
    .filter(({ conflict }) => conflict)
    .map((address) => {
      const key = identity(address, record);
      const rivals = claimants
        .filter((other) => other.id !== record.id && other.addresses.some((its) => identity(its, other) === key))
        .map((other) => `${other.name} (${shortId(other)}, ${other.state} on ${other.node.name})`);
      return (
        `conflict: ${address.ip} is also claimed by ${rivals.join(", ") || "another allocation"}, so it grants ` +
        `nothing. ${CONFLICT_FIX}`
      );
    });
}
