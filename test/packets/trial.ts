import { isIPv6 } from "node:net";
import { startEnforcing } from "../lab/enforcing.ts";
import type { Lab } from "../lab/lab.ts";
import { until } from "../lab/until.ts";
import { type Policy, type Verdict, verdict } from "./evaluator.ts";
import { explained } from "./explain.ts";
import { policySet, smaller } from "./generate.ts";
import { connectionsAmong, type Path, startParties, vocabularyOf } from "./parties.ts";
import { replacePolicies, saidToBeEnforced } from "./policies.ts";
import { probeAll } from "./probers.ts";

/** How long a probe that should pass may take. Only a wrong verdict uses it up. */
const PATIENCE_MS = 15_000;
/** While a set is made smaller there is only one probe, and the machine is calm. */
const SHRINKING_PATIENCE_MS = 500;

export interface WrongVerdict {
  path: Path;
  expected: Verdict;
  result: string;
}

export function describeWrong({ path: { from, to, protocol, port, dialed, source }, expected, result }: WrongVerdict) {
  const what = `${protocol} ${port ?? ""} at ${dialed.ip} ${dialed.port ?? ""}, seen as ${source.seen}`;
  return `${from.name} -> ${to.name}, ${what}: should ${expected}, got ${result}`;
}

const send = (paths: Path[], verdicts: Verdict[], patienceMs: number) =>
  probeAll(
    paths.map(({ from, to, protocol, dialed }, n) => {
      return { from: from.prober, to: to.prober, protocol, ...dialed, awaited: verdicts[n] === "pass" };
    }),
    patienceMs,
  );

/** Starts a cluster that enforces, on which sets of policies can be tried against the evaluator. */
export async function startTrials(lab: Lab) {
  const { nomad, nodes, serve } = await startEnforcing(lab, {
    docker: true,
    serve: { args: ["--meta", "role"] },
  });
  const members = await startParties(nomad, nodes);
  await until(async () => {
    const { allocations } = await serve.api.get("/v1/allocations");
    const listed = allocations.flatMap(({ addresses }) => addresses);
    return listed.length === members.flatMap(({ workload, ips }) => (workload ? ips : [])).length;
  }, "the feed to have every address");
  const paths = await survey(connectionsAmong(members));
  const vocabulary = vocabularyOf(members);
  const verdictsOf = (policies: Policy[], on: Path[]) => on.map((path) => verdict(policies, path, members));

  async function attempt(policies: Policy[], on = paths, patienceMs = PATIENCE_MS) {
    await replacePolicies(nomad.api, policies);
    const verdicts = verdictsOf(policies, on);
    await saidToBeEnforced(nomad.api, serve.api);
    const outcomes = await send(on, verdicts, patienceMs);
    const said = await explained(serve.api, on);
    const wrong = outcomes.flatMap(({ result }, n): WrongVerdict[] => {
      const expected = verdicts[n];
      const right = expected === "either" ? result === "pass" || result === "drop" : result === expected;
      if (!right) return [{ path: on[n], expected, result }];
      return said[n] === result ? [] : [{ path: on[n], expected, result: `${result}, but explain says ${said[n]}` }];
    });
    return { verdicts, wrong };
  }

  return {
    attempt,
    /** The seed's set: the first of its series that drops anything, since the others would prove little. */
    setOf(seed: number) {
      for (let n = 0; ; n++) {
        const policies = policySet(seed * 1_000 + n, vocabulary);
        if (paths.some((path) => verdict(policies, path, members) === "drop")) return policies;
      }
    },
    /** The least part of a set that still gives this wrong verdict. */
    async shrink(policies: Policy[], { path, expected }: WrongVerdict): Promise<Policy[]> {
      for (const candidate of smaller(policies)) {
        if (verdict(candidate, path, members) !== expected) continue;
        const [still] = (await attempt(candidate, [path], SHRINKING_PATIENCE_MS)).wrong;
        if (still) return this.shrink(candidate, still);
      }
      return policies;
    },
  };
}

/** With no policy yet, shows that every path carries packets, and learns which address each receiver sees. */
async function survey(paths: Omit<Path, "source">[]): Promise<Path[]> {
  const outcomes = await until(async () => {
    const all = await send(paths, Array(paths.length).fill("pass"), PATIENCE_MS);
    const closed = paths.find((_, n) => all[n].result !== "pass");
    if (closed) throw new Error(`${closed.from.name} cannot reach ${closed.to.name} at ${closed.dialed.ip}`);
    return all;
  }, "every path to be open");
  return paths.map((path, n) => {
    // A ping's answer does not say. It is seen as the next probe is, which goes to the same address.
    const seen = outcomes[n].seen || outcomes[n + 1].seen;
    const own = path.from.ips.find((ip) => isIPv6(ip) === isIPv6(path.dialed.ip));
    return { ...path, source: { own, seen } };
  });
}
