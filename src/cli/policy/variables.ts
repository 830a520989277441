import { itemsFor, writtenIn } from "../../controller/variables/items.ts";
import { aclRule, type Variable, Variables } from "../../controller/variables/variables.ts";
import { statusOf, Upstream, UpstreamError } from "../../http/upstream.ts";
import { nearestName } from "../../input/spelling.ts";
import type { Planned, Step } from "../../policy/plan.ts";
import { type PolicyName, policyKey } from "../../policy/policy.ts";
import { withPlainLines } from "../../policy/yaml.ts";
import { ConfigError } from "../../util/errors.ts";
import { EXIT, Exit } from "../exit.ts";
import { variable } from "../flags.ts";
import { nomadOptions } from "../upstreams.ts";

export interface Stored extends PolicyName {
  action: Planned["action"];
  /** Null once it is deleted. */
  modifyIndex: number | null;
}

export async function withPolicyVariables<T>(
  signal: AbortSignal,
  work: (variables: PolicyVariables) => Promise<T>,
): Promise<T> {
  const nomad = new Upstream("nomad", nomadOptions(undefined));
  try {
    return await work(new PolicyVariables(new Variables(nomad, variable("NOMAD_REGION")), signal));
  } finally {
    await nomad.close();
  }
}

/** The policies in Nomad, reached with the user's own token. A write fails if someone else has written since the read. */
export class PolicyVariables {
  readonly #variables: Variables;
  readonly #signal: AbortSignal;
  readonly #read = new Map<string, Variable | null>();

  constructor(variables: Variables, signal: AbortSignal) {
    this.#variables = variables;
    this.#signal = signal;
  }

  /** Nomad would store a Variable under any namespace's name, where it would govern nothing. */
  async requireNamespace(name: string): Promise<void> {
    if (!(await this.#variables.lacksNamespace(name, this.#signal))) return;
    const meant = nearestName(name, (await this.#variables.namespaces({ signal: this.#signal })).meta.keys());
    const make = `make it with \`nomad namespace apply ${name}\``;
    const fix = meant === null ? make : `did you mean ${meant}? If not, ${make}`;
    throw new ConfigError(`Nomad has no namespace ${name}: ${fix}`);
  }

  async read(policy: PolicyName, right: "write" | "destroy"): Promise<Variable | null> {
    const found = await explained(this.#variables.read(policy, this.#signal), policy, right);
    this.#read.set(policyKey(policy), found);
    return found;
  }

  async store(step: Step, by: { author: string; owner: string | null }): Promise<Stored> {
    const { namespace, name, text } = step;
    const right = text === null ? "destroy" : "write";
    const known = this.#read.get(policyKey(step));
    const old = known === undefined ? await this.read(step, right) : known;
    this.#read.delete(policyKey(step));
    if (text === null) {
      if (old === null) throw new Exit(EXIT.none, `the namespace ${namespace} has no policy ${name}`);
      await explained(this.#variables.delete(old, this.#signal), step, right);
      return { namespace, name, action: "deleted", modifyIndex: null };
    }
    const written = old && writtenIn(old);
    const isSame = typeof written?.text === "string" && withPlainLines(written.text) === text;
    const action = old === null ? "created" : isSame ? "unchanged" : "changed";
    if (old !== null && isSame && (by.owner ?? written.owner) === written.owner) {
      return { namespace, name, action, modifyIndex: old.modifyIndex };
    }
    const next = { namespace, name, items: itemsFor(old, { text, ...by }), modifyIndex: old?.modifyIndex ?? 0 };
    const { modifyIndex } = await explained(this.#variables.write(next, this.#signal), step, right);
    return { namespace, name, action, modifyIndex };
  }
}

function explained<T>(call: Promise<T>, policy: PolicyName, right: string): Promise<T> {
  return call.catch((error: unknown) => {
    if (!(error instanceof UpstreamError)) throw error;
    const status = statusOf(error);
    if (status === 409) throw new Exit(EXIT.failure, `someone else has just changed ${policyKey(policy)}: try again`);
    if (status !== 403) throw new Exit(EXIT.failure, `Nomad (NOMAD_ADDR): ${error.message}`);
    const rule = aclRule("read", right);
    throw new ConfigError(`Nomad refused NOMAD_TOKEN. In the namespace ${policy.namespace} it needs ${rule}`);
  });
}
