// What the stand-in's cluster holds. Allocations are numbered: the live ones first, job by job, and then the dead.

const DEAD_PER_LIVE = 9;
/** On an untidy cluster, one job in this many has 200 KB of text. */
const LARGE_EVERY = 50;
/** An untidy cluster has half of its jobs in `default`, and the others in these. */
export const TEAMS = Array.from({ length: 10 }, (_, n) => `team-${n}`);

const uuid = (n, kind) => `${n.toString(16).padStart(8, "0")}-0000-4000-8000-00000000000${kind}`;
export const nodeId = (node) => uuid(node, 0);
/** The number of the allocation or node with this ID. */
export const numberOf = (id) => Number.parseInt(id.slice(0, 8), 16);
export const nodeAddress = (node) => `100.64.${node >> 8}.${node & 255}`;

/**
 * Each of `jobs` jobs has one live allocation on each of `nodes` nodes. A tidy cluster may cut them into jobs of
 * `jobSize`, deal those out to `namespaces`, and keep one job on every node as `monitor`. Its `network` is `bridge` or
 * `cluster`. It has `spare` more allocations of `job-0`, which start when they are first given an address.
 */
export function shapeOf(size) {
  const { nodes, jobs, tidy = false, jobSize = nodes, namespaces = 1, monitor = false, network, spare = 0 } = size;
  const live = nodes * jobs;
  const total = tidy ? live : live * (1 + DEAD_PER_LIVE);
  const namespaceOf = (job) => {
    if (tidy) return job % namespaces === 0 ? "default" : `team-${job % namespaces}`;
    return job % 2 === 0 ? "default" : TEAMS[(job >> 1) % TEAMS.length];
  };
  return {
    nodes,
    jobs,
    jobSize,
    tidy,
    live,
    total,
    network,
    spare,
    namespaceOf,
    allocation(n) {
      const [node, round] = [n % nodes, Math.floor(n / nodes)];
      const isMonitor = monitor && round === jobs - 1;
      const job = n >= total || isMonitor ? 0 : Math.floor((n % live) / jobSize);
      return {
        id: uuid(n, 2),
        job: isMonitor ? "monitor" : `job-${job}`,
        namespace: namespaceOf(job),
        nodeId: nodeId(node),
        ip: network === "bridge" ? `172.26.64.${round + 2}` : `10.${(n >> 16) & 255}.${(n >> 8) & 255}.${n & 255}`,
        // Scattered over Nomad's range of dynamic ports, and different for each allocation of a node.
        hostPort: 20_000 + ((round * 113 + node * 37) % 12_000),
        dead: n >= live && n < total,
        large: !tidy && job % LARGE_EVERY === LARGE_EVERY - 1,
      };
    },
  };
}
