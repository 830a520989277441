import type { Service } from "../../client/service.ts";
import { ConfigError } from "../../util/errors.ts";

/** Refuses a `--node` that names no node, since the sets would silently lack this node's own allocations. */
export async function requireNode(service: Service, node: string | undefined, signal: AbortSignal): Promise<void> {
  if (node === undefined) return;
  const call = { route: "/v1/nodes/lookup", query: { node }, signal };
  const { exists, meant } = await service.json<{ exists: boolean; meant: string | null }>(call);
  if (exists) return;
  const fix =
    meant === null ? "On a machine outside Nomad, leave it out and give --shared" : `Did you mean --node ${meant}?`;
  throw new ConfigError(`--node ${node} is neither the name nor the ID of a Nomad node. ${fix}`);
}
