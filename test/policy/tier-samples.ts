import { cluster, DB_POLICY, policy, workload } from "./samples.ts";

// Three namespaces, and a policy in each tier.

export const RECORDS = [
  workload("db-1", 1, ["10.0.0.1"], { ports: { sql: [5432, 25432] } }),
  workload("api-1", 2, ["172.26.64.2"]),
  workload("batch-1", 2, ["10.0.0.3"]),
  workload("prom-1", 3, ["10.0.0.6"], { namespace: "ops" }),
  workload("vault-1", 3, ["10.200.0.7"], { namespace: "secure" }),
];
export const TEAM = { "x-team": "default" };

export const GUARD_TEXT = `tier: admin
priority: 10
select: { namespace: "*" }
ingress:
  - { action: allow, from: [{ namespace: ops }], ports: [9187] }
  - { action: pass, from: [{ job: batch }], ports: [5432] }
  - { action: deny, from: [{ job: batch }] }
egress:
  - { action: deny, to: [{ cidr: 10.200.0.0/16 }] }`;
export const CLOSED_TEXT = `tier: baseline
select: { namespace: "*" }
ingress:
  - from: [{ job: "*" }]
  - { action: deny, from: [any] }
egress:
  - { to: [own-node], ports: [53/udp] }
  - { action: deny, to: [any] }`;
export const [GUARD, CLOSED] = [cluster("guard", GUARD_TEXT), cluster("closed", CLOSED_TEXT)];
export const DB = policy("db", DB_POLICY);
