import fc from "fast-check";
import { resolved } from "../../src/policy/resolve.ts";
import { Rulebook } from "../../src/policy/rulebook.ts";
import { selects } from "../../src/protocol/policy-selector.ts";
import { policy, workload } from "./samples.ts";

// Random policies for a few jobs, and what they allow, found by trying each pair on each port.

const JOBS = ["api", "db", "web"];
export const PORTS = [80, 81, 5432, 9000];
export const RECORDS = ["default", "shop"].flatMap((namespace, n) =>
  JOBS.map((job, i) =>
    workload(`${job}-${n}`, 1 + i, [`10.0.${n}.${1 + i}`], {
      namespace,
      ports: { main: [PORTS[i], 20_000 + 3 * n + i] },
    }),
  ),
);

const optional = (arbitrary) => fc.option(arbitrary, { nil: undefined, freq: 2 });
const some = (...values) => fc.subarray(values, { minLength: 1 });
const jobs = optional(some(...JOBS));
const peer = fc.oneof(
  { weight: 4, arbitrary: fc.record({ namespace: optional(fc.constantFrom("*", "default", "shop")), job: jobs }) },
  fc.constantFrom("any", { cidr: "10.0.0.0/24" }, { cidr: "10.0.0.0/16", except: ["10.0.1.2"] }),
);
const ports = optional(some(80, "80-81", 5432, "main"));

function rules(key, action, minLength) {
  const rule = fc.record({ [key]: fc.array(peer, { minLength: 1, maxLength: 2 }), ports, action });
  // A range has no labels to send to.
  const valid = rule.filter((each) => !(each.ports?.includes("main") && each.to?.some(({ cidr }) => cidr)));
  return optional(fc.array(valid, { minLength, maxLength: 3 }));
}

function texts(fields, action, minLength) {
  const mode = fc.constantFrom("enforce", "enforce", "enforce", "audit");
  return fc
    .record({ ...fields, mode, ingress: rules("from", action, minLength), egress: rules("to", action, minLength) })
    .filter(({ ingress, egress }) => !!(ingress ?? egress))
    .map((body) => JSON.stringify(body));
}

export const teamText = texts({ select: fc.record({ job: jobs }) }, fc.constant(undefined), 0);
export const clusterText = texts(
  {
    tier: fc.constantFrom("admin", "baseline"),
    select: fc.record({ namespace: fc.constantFrom("*", "shop"), job: jobs }),
  },
  fc.constantFrom("allow", "deny", "pass"),
  1,
);

/** Texts by `namespace/name`. */
export const filesOf = (texts) => fc.record(texts, { requiredKeys: [] });
export const TEAMS = { "default/a": teamText, "default/b": teamText, "default/c": teamText, "shop/a": teamText };
export const CLUSTER = { "allocwatch/a": clusterText, "allocwatch/b": clusterText };

export function policiesIn(files) {
  return Object.entries(files).map(([key, text]) => policy(key.split("/")[1], text, key.split("/")[0]));
}

export const nameOf = ({ namespace, job }) => `${namespace}/${job}`;

/** Each connection that one side allows, as `from to port`. */
export function allowedBy(policies, direction) {
  return RECORDS.flatMap((subject) => {
    const parts = policies.map((each) => resolved(each, new Map(), subject.namespace));
    const governing = parts.filter(({ select }) => selects(select, subject));
    const book = new Rulebook(governing, direction);
    return RECORDS.flatMap((other) => {
      const [from, to] = direction === "ingress" ? [other, subject] : [subject, other];
      const remote = { workload: other, node: null, ips: other.addresses.map(({ ip }) => ip) };
      return PORTS.flatMap((port) => {
        const destination = { protocol: "tcp", port };
        const { allowed } = book.decide(remote, { destination, dialled: destination, declared: to.ports }, "enforce");
        return allowed ? `${nameOf(from)} ${nameOf(to)} ${port}` : [];
      });
    });
  });
}
