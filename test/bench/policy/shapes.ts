import { ALLOCATIONS_PER_NODE, JOB_SIZE, type PolicyText } from "./cluster.ts";

export interface Shape {
  namespaces: number;
  /** The first is the one whose write is timed. */
  policies(nodes: number): PolicyText[];
}

const inDefault = (name: string, body: object) => ({ namespace: "default", name, body });

/** The ways in which people write policy for a whole cluster. */
export const SHAPES: Record<string, Shape> = {
  /** The namespace, which is the whole cluster, may talk to itself. */
  namespace: { namespaces: 1, policies: () => [inDefault("own", { select: {}, ingress: [{ from: [{}] }] })] },
  /** A job on every node may scrape everyone. */
  monitoring: {
    namespaces: 1,
    policies: () => [inDefault("scrape", { select: {}, ingress: [{ from: [{ job: "monitor" }], ports: ["http"] }] })],
  },
  /** Each job admits the one before it. */
  "each-job": {
    namespaces: 1,
    policies(nodes) {
      const jobs = (nodes * (ALLOCATIONS_PER_NODE - 1)) / JOB_SIZE;
      return Array.from({ length: jobs }, (_, n) => {
        const ingress = [{ from: [{ job: `job-${(n + jobs - 1) % jobs}` }], ports: ["http"] }];
        return inDefault(`job-${n}`, { select: { job: `job-${n}` }, ingress });
      });
    },
  },
  /** One cluster policy closes 100 namespaces, and lets each talk to itself. */
  "default-deny": {
    namespaces: 100,
    policies() {
      const ingress = [{ from: [{ job: "*" }] }, { action: "deny", from: ["any"] }];
      return [
        { namespace: "allocwatch", name: "deny", body: { tier: "baseline", select: { namespace: "*" }, ingress } },
      ];
    },
  },
};
