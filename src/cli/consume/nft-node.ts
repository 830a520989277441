import { type Service, ServiceError } from "../../client/service.ts";
import type { NodeName } from "../../feed/node-names.ts";
import { nearestName } from "../../input/spelling.ts";
import type { SinkLog } from "../../sinks/keep.ts";
import { ConfigError } from "../../util/errors.ts";

/** Refuses a `--node` that names no node, since the sets would silently lack this node's own allocations. */
export async function requireNode(
  service: Service,
  node: string | undefined,
  log: SinkLog,
  signal: AbortSignal,
): Promise<void> {
  if (node === undefined) return;
  const answer = await service.json<{ nodes: NodeName[] }>({ route: "/v1/nodes", signal }).catch((error: unknown) => {
    if (error instanceof ServiceError && error.status === 403) return null;
    throw error;
  });
  if (answer === null) return log.warn(`--node ${node} is not checked, since this token may not list the nodes`);
  const { nodes } = answer;
  if (nodes.some(({ id, name }) => id === node || name === node)) return;

  const names = nodes.map(({ name }) => name);
  // `hostname` may give the name with its domain or without, and Nomad's commands show the start of an ID.
  const meant =
    names.find((name) => name.split(".")[0] === node.split(".")[0]) ??
    nodes.find(({ id }) => node.length >= 8 && id.startsWith(node))?.id ??
    nearestName(node, names);
  const fix =
    meant === null ? "On a machine outside Nomad, leave it out and give --shared" : `Did you mean --node ${meant}?`;
  throw new ConfigError(`--node ${node} is neither the name nor the ID of a Nomad node. ${fix}`);
}
