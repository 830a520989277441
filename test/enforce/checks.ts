import { expect } from "vitest";
import { eventually, until } from "../lab/index.ts";
import { Hopeless } from "../lab/until.ts";

/** Waits and assertions on the cluster of `startEnforcing`. */
export function checksOn(cluster) {
  /** Resolves once every enforcing node has all that the policies ask of it. */
  const settled = () =>
    eventually(async () => {
      const { stale, nodes } = await cluster.serve.api.get("/v1/policies");
      expect({ stale, behind: nodes.filter(({ state, current }) => state === "enforcing" && !current) }).toEqual({
        stale: false,
        behind: [],
      });
    });

  async function apply(name, policy) {
    const { ModifyIndex } = await cluster.putPolicy(name, policy);
    const read = async () => (await cluster.serve.api.get(`/v1/policies?name=${name}`)).policies[0];
    await until(async () => (await read())?.modifyIndex === ModifyIndex, `the policy ${name} to be read`);
    expect((await read()).mistakes).toEqual([]);
    await settled();
  }

  /** What is to be open gets more tries, as a starved machine needs. What is to be dropped must be so at every try. */
  const reaches = (from, { open = [], dropped = [] }) =>
    eventually(async () => {
      const outcomes = await cluster.probe(from, [...dropped, ...open]);
      const through = dropped.filter((_, i) => outcomes[i] === "open");
      if (through.length > 0) throw new Hopeless(`${from.spec?.ID} got through to ${JSON.stringify(through)}`);
      expect({ [from.spec?.ID]: outcomes }).toEqual({
        [from.spec?.ID]: [...dropped.map(() => "dropped"), ...open.map(() => "open")],
      });
    });

  const comesToBeDropped = (from, target) =>
    eventually(async () => expect(await cluster.probe(from, [target])).toEqual(["dropped"]));

  return { settled, apply, reaches, comesToBeDropped };
}

/** A policy that lets these jobs reach those on these ports. */
export function allowing(from, to, ports?, more = {}) {
  return { select: { job: to }, ingress: [{ from: [{ job: from }], ports }], ...more };
}
