import { deepStrictEqual } from "node:assert";
import type { Api } from "../lab/http.ts";
import { eventually } from "../lab/until.ts";
import type { Policy } from "./evaluator.ts";

const PREFIX = "allocwatch/policies/";

const variablesIn = (nomad: Api) => nomad.get(`/v1/vars?prefix=${PREFIX}&namespace=*`);

export function putPolicy(nomad: Api, { namespace, name, body }: Policy) {
  return nomad.put(`/v1/var/${PREFIX}${name}?namespace=${namespace}`, { Items: { policy: JSON.stringify(body) } });
}

/** Makes these the only policies in Nomad. */
export async function replacePolicies(nomad: Api, policies: Policy[]) {
  const gone = (await variablesIn(nomad)).filter(
    ({ Namespace, Path }) => !policies.some(({ namespace, name }) => namespace === Namespace && PREFIX + name === Path),
  );
  await Promise.all([
    ...policies.map((policy) => putPolicy(nomad, policy)),
    ...gone.map(({ Namespace, Path }) => nomad.delete(`/v1/var/${Path}?namespace=${Namespace}`)),
  ]);
}

/**
 * Resolves once the service says that every node enforces the policies as they are in Nomad. Packets judge that word.
 * With `ungated`, allocations on macvlan have passed no gate, which alone may make a policy partial.
 */
export function saidToBeEnforced(nomad: Api, service: Api, { ungated = false } = {}) {
  const isInForce = ({ state, ungovernedCount }) =>
    ["enforced", "idle"].includes(state) || (ungated && state === "partial" && ungovernedCount === 0);
  return eventually(async () => {
    const variables = await variablesIn(nomad);
    const { stale, policies, nodes } = await service.get("/v1/policies");
    deepStrictEqual(
      {
        stale,
        versions: policies
          .map(({ namespace, name, modifyIndex }) => `${namespace} ${PREFIX}${name} ${modifyIndex}`)
          .sort(),
        late: [
          ...policies.filter((policy) => !isInForce(policy) || policy.mistakes.length > 0),
          ...nodes.filter(({ state, current }) => state !== "enforcing" || !current),
        ],
      },
      {
        stale: false,
        versions: variables.map(({ Namespace, Path, ModifyIndex }) => `${Namespace} ${Path} ${ModifyIndex}`).sort(),
        late: [],
      },
    );
  });
}
