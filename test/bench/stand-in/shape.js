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

/** Each of `jobs` jobs has one live allocation on each of `nodes` nodes. A tidy cluster may cut them into jobs of `jobSize`. */
export function shapeOf({ nodes, jobs, tidy = false, jobSize = nodes }) {
  const live = nodes * jobs;
  const namespaceOf = (job) => (tidy || job % 2 === 0 ? "default" : TEAMS[(job >> 1) % TEAMS.length]);
  return {
    nodes,
    jobs,
    tidy,
    live,
    total: tidy ? live : live * (1 + DEAD_PER_LIVE),
    namespaceOf,
    allocation(n) {
      const job = Math.floor((n % live) / jobSize);
      return {
        id: uuid(n, 2),
        job: `job-${job}`,
        namespace: namespaceOf(job),
        nodeId: nodeId(n % nodes),
        ip: `10.${(n >> 16) & 255}.${(n >> 8) & 255}.${n & 255}`,
        dead: n >= live,
        large: !tidy && job % LARGE_EVERY === LARGE_EVERY - 1,
      };
    },
  };
}
