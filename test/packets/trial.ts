import { startEnforcing } from "../lab/enforcing.ts";
import type { Lab } from "../lab/lab.ts";
import { until } from "../lab/until.ts";
import { type Policy, type Verdict, verdict } from "./evaluator.ts";
import { agrees, explained, untilReceiversAreKnown } from "./explain.ts";
import { policySet, smaller } from "./generate.ts";
import { startParties, vocabularyOf } from "./parties.ts";
import { masqueradeForwarded, PATIENCE_MS, type Path, send, survey } from "./paths.ts";
import { replacePolicies, saidToBeEnforced } from "./policies.ts";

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

/** Starts a cluster that enforces, on which sets of policies can be tried against the evaluator. */
export async function startTrials(lab: Lab) {
  const { nomad, nodes, serve } = await startEnforcing(lab, {
    usualRecheck: true,
    docker: true,
    gate: ["node1", "node2"],
    serve: { args: ["--meta", "role"] },
  });
  const members = await startParties(nomad, nodes);
  await until(async () => {
    const { allocations } = await serve.api.get("/v1/allocations");
    const listed = allocations.flatMap(({ addresses }) => addresses);
    return listed.length === members.flatMap(({ id, reach, ips }) => (id && reach !== "machine" ? ips : [])).length;
  }, "the feed to have every address");
  const paths = await survey(members);
  await masqueradeForwarded(nodes[1], paths);
  // An agent takes a moment to find a port that a task has not declared.
  await untilReceiversAreKnown(serve.api, paths);
  const vocabulary = vocabularyOf(members);
  const verdictsOf = (policies: Policy[], on: Path[]) => on.map((path) => verdict(policies, path));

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
      if (agrees(said[n], result, policies, on[n])) return [];
      return [{ path: on[n], expected, result: `${result}, but explain says ${said[n].text}` }];
    });
    return { verdicts, wrong, untold: said.filter(({ allowed }) => allowed === null).length };
  }

  return {
    attempt,
    /** The seed's set: the first of its series that drops anything, since the others would prove little. */
    setOf(seed: number) {
      for (let n = 0; ; n++) {
        const policies = policySet(seed * 1_000 + n, vocabulary);
        if (paths.some((path) => verdict(policies, path) === "drop")) return policies;
      }
    },
    /** The least part of a set that still gives this wrong verdict. */
    async shrink(policies: Policy[], { path, expected }: WrongVerdict): Promise<Policy[]> {
      for (const candidate of smaller(policies)) {
        if (verdict(candidate, path) !== expected) continue;
        const [still] = (await attempt(candidate, [path], SHRINKING_PATIENCE_MS)).wrong;
        if (still) return this.shrink(candidate, still);
      }
      return policies;
    },
  };
}
