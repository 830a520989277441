import fc from "fast-check";
import { OPERATOR_NAMESPACE, type Policy } from "./evaluator.ts";

/** What policies may speak of. Some of the names should match nothing. */
export interface Vocabulary {
  namespaces: string[];
  /** The values of `namespace.meta.env`. */
  envs: string[];
  nodes: string[];
  jobs: string[];
  groups: string[];
  roles: string[];
  labels: string[];
  ports: number[];
  ranges: { cidr: string; except?: string[] }[];
}

const some = (of, maxLength, minLength = 1) => fc.uniqueArray(of, { minLength, maxLength });
const weighted = (...choices) => fc.oneof(...choices.map(([weight, arbitrary]) => ({ weight, arbitrary })));
/** An object that has each of these keys this many times in ten. */
const withKeys = (keys) =>
  fc
    .tuple(
      ...Object.entries(keys).map(([key, [inTen, value]]) =>
        weighted([inTen, value.map((each) => ({ [key]: each }))], [10 - inTen, fc.constant({})]),
      ),
    )
    .map((parts) => Object.assign({}, ...parts));

/** The same seed and vocabulary give the same set. */
export function policySet(seed: number, words: Vocabulary): Policy[] {
  const one = (values) => fc.constantFrom(...values);
  const pattern = (values) => one(values.flatMap((name) => ["*", `${name[0]}*`, `*${name.at(-1)}`]));
  const names = (values) => weighted([6, one(values)], [3, some(one(values), 3, 2)], [2, pattern(values)]);
  const ofWorkload = {
    job: [4, names(words.jobs)],
    group: [2, names(words.groups)],
    "meta.role": [2, names(words.roles)],
  };
  const env = { "namespace.meta.env": [2, names(words.envs)] };
  const ofNamespace = { namespace: [4, names(words.namespaces)], ...env };
  const exception = withKeys({ ...ofNamespace, ...ofWorkload }).filter((each) => Object.keys(each).length > 0);
  const keys = { ...ofWorkload, except: [2, some(exception, 2)] };
  const withLabels = weighted([6, withKeys({ ...ofNamespace, ...keys })], [1, fc.constant("any")]);
  const peer = weighted(
    [7, withLabels],
    [2, one(words.ranges)],
    [2, fc.record({ node: names(words.nodes) }, { noNullPrototype: true })],
    [1, fc.constant("own-node")],
  );

  // Ranges end on a port that is probed, or just beside it.
  const near = fc.tuple(one(words.ports), one([-1, 0, 0, 1])).map(([port, step]) => port + step);
  const range = some(near, 2, 2).map((ends) => ends.sort((a, b) => a - b).join("-"));
  // No probe is of SCTP, so such a port must open nothing and close nothing.
  const suffix = weighted([5, fc.constant("")], [4, fc.constant("/udp")], [2, one(["/tcp", "/sctp"])]);
  const withProtocol = (ports) => fc.tuple(ports, suffix).map(([port, end]) => (end ? `${port}${end}` : port));
  const numbered = weighted([4, withProtocol(one(words.ports))], [2, withProtocol(range)], [1, fc.constant("icmp")]);
  const anyPort = weighted([2, numbered], [1, withProtocol(one(words.labels))]);

  const directions = (rules, more = {}) => {
    const rule = (side, peers, port) => withKeys({ ...more, [side]: [10, some(peers, 3)], ports: [6, some(port, 3)] });
    return {
      ingress: [8, rules(rule("from", peer, anyPort))],
      // A range of addresses has no port labels, and nor has a node.
      egress: [5, rules(fc.oneof(rule("to", withLabels, anyPort), rule("to", peer, numbered)))],
      mode: [3, one(["enforce", "audit"])],
    };
  };
  const ofTeam = withKeys({
    select: [10, withKeys(keys)],
    ...directions((each) => weighted([1, fc.constant([])], [9, some(each, 3)])),
  });
  const ofCluster = withKeys({
    tier: [10, one(["admin", "baseline"])],
    priority: [6, one([0, 20, 100, 1_000])],
    select: [10, withKeys({ namespace: [10, fc.oneof(fc.constant("*"), names(words.namespaces))], ...env, ...keys })],
    ...directions((each) => some(each, 4), { action: [9, one(["allow", "deny", "deny", "pass"])] }),
  });
  const policy = fc
    .oneof(fc.tuple(one(words.namespaces), ofTeam), fc.tuple(fc.constant(OPERATOR_NAMESPACE), ofCluster))
    .filter(([, { ingress, egress }]) => ingress || egress);

  const [policies] = fc.sample(fc.array(policy, { minLength: 3, maxLength: 9 }), { seed, numRuns: 1, unbiased: true });
  return policies.map(([namespace, body], n) => ({ namespace, name: `random-${n}`, body }));
}

/** Every copy of a set with one list in it shorter by one: the policies, their rules, their peers or their ports. */
export function* smaller(value, mayBeEmpty = true) {
  if (typeof value !== "object") return;
  if (Array.isArray(value) && (value.length > 1 || mayBeEmpty)) {
    for (const n of value.keys()) yield value.toSpliced(n, 1);
  }
  for (const [name, inner] of Object.entries(value)) {
    for (const each of smaller(inner, ["ingress", "egress"].includes(name) && !value.tier)) {
      yield Array.isArray(value) ? value.with(Number(name), each) : { ...value, [name]: each };
    }
  }
}
