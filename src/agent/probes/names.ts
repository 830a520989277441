// How Nomad names what it makes on a node.

/** Where Nomad mounts a group's namespace, under the allocation's id. */
export const NETNS_DIR = "/var/run/netns";

const UUID = "[\\da-f]{8}(?:-[\\da-f]{4}){3}-[\\da-f]{12}";
export const ALLOCATION_ID = new RegExp(`^${UUID}$`);
const CONTAINER_NAME = new RegExp(`^(?:nomad_init_|(.+)-)(${UUID})$`);

const SCOPE_NAME = new RegExp(`^(${UUID})\\.(.+)\\.scope$`, "s");

/** Whose cgroup this is, under `nomad.slice`. */
export function scopeOwner(name: string): { allocationId: string; task: string } | null {
  const [, allocationId, task] = SCOPE_NAME.exec(name) ?? [];
  return allocationId === undefined || task === undefined ? null : { allocationId, task };
}

/** Whose container this is. The task is null for the pause container, which holds the group's namespace. */
export function ownerOf(containerName: string): { allocationId: string; task: string | null } | null {
  const [, task = null, allocationId] = CONTAINER_NAME.exec(containerName) ?? [];
  return allocationId === undefined ? null : { allocationId, task };
}
