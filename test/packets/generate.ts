import fc from "fast-check";
import type { Policy } from "./evaluator.ts";

/** What policies may speak of. Some of the names should match nothing. */
export interface Vocabulary {
  namespaces: string[];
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
  const names = (values) => weighted([6, one(values)], [3, some(one(values), 3, 2)], [1, fc.constant("*")]);
  const keys = {
    job: [5, names(words.jobs)],
    group: [2, names(words.groups)],
    "meta.role": [2, names(words.roles)],
  };
  const selector = withKeys({ namespace: [4, names(words.namespaces)], ...keys });
  const peer = weighted([3, selector], [1, one(words.ranges)]);

  // Ranges end on a port that is probed, or just beside it.
  const near = fc.tuple(one(words.ports), one([-1, 0, 0, 1])).map(([port, step]) => port + step);
  const range = some(near, 2, 2).map((ends) => ends.sort((a, b) => a - b).join("-"));
  const withProtocol = (ports) =>
    weighted([5, ports], [4, ports.map((port) => `${port}/udp`)], [1, ports.map((port) => `${port}/tcp`)]);
  const numbered = weighted([4, withProtocol(one(words.ports))], [2, withProtocol(range)], [1, fc.constant("icmp")]);
  const anyPort = weighted([2, numbered], [1, withProtocol(one(words.labels))]);

  const rule = (side, peers, port) => withKeys({ [side]: [10, some(peers, 3)], ports: [7, some(port, 3)] });
  const rules = (each) => weighted([1, fc.constant([])], [9, some(each, 3)]);
  const body = withKeys({
    select: [10, withKeys(keys)],
    ingress: [8, rules(rule("from", peer, anyPort))],
    // A range of addresses has no port labels.
    egress: [4, rules(fc.oneof(rule("to", selector, anyPort), rule("to", peer, numbered)))],
    mode: [3, one(["enforce", "audit"])],
  }).filter(({ ingress, egress }) => ingress || egress);

  const set = some(fc.tuple(one(words.namespaces), body), 6, 2);
  const [policies] = fc.sample(set, { seed, numRuns: 1, unbiased: true });
  return policies.map(([namespace, body], n) => ({ namespace, name: `random-${n}`, body }));
}

/** Every copy of a set with one list in it shorter by one: the policies, their rules, their peers or their ports. */
export function* smaller(value, key = "") {
  if (typeof value !== "object") return;
  if (Array.isArray(value) && (value.length > 1 || ["", "ingress", "egress"].includes(key))) {
    for (const n of value.keys()) yield value.toSpliced(n, 1);
  }
  for (const [name, inner] of Object.entries(value)) {
    for (const each of smaller(inner, name)) {
      yield Array.isArray(value) ? value.with(Number(name), each) : { ...value, [name]: each };
    }
  }
}
