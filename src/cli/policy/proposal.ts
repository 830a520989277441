import type { Service } from "../../client/service.ts";
import { hasMistakes, type Plan, type Step } from "../../policy/plan.ts";
import { type PolicyName, policyKey } from "../../policy/policy.ts";
import { printJson, remarks } from "../consume/output.ts";
import type { PolicyFile } from "./files.ts";
import { type PolicyFlags, SURVEY_TIMEOUT_MS } from "./flags.ts";
import { type Checked, checkFiles, refuse } from "./validate.ts";
import { withPolicyVariables } from "./variables.ts";
import { warnAbout } from "./wording.ts";

/** What `apply`, `delete` or `diff` has been asked about. */
export class Proposal {
  readonly owners: string[];
  /** One file or one name, which is answered in a form of its own. */
  readonly isSingle: boolean;
  readonly #files: Map<string, PolicyFile>;
  readonly #steps: Step[];
  readonly #prune: boolean;

  constructor(given: (PolicyFile | (PolicyName & { text: null }))[], owners: string[], prune: boolean) {
    this.owners = owners;
    this.isSingle = given.length === 1 && owners.length === 0;
    this.#files = new Map(given.flatMap((each) => (each.text === null ? [] : [[policyKey(each), each]])));
    this.#steps = given.map(({ namespace, name, text }) => ({ namespace, name, text }));
    this.#prune = prune;
  }

  fileOf(policy: PolicyName): PolicyFile | undefined {
    return this.#files.get(policyKey(policy));
  }

  /** Most mistakes need no service to be found. Only the service knows which namespace is the operator's. */
  async check(flags: PolicyFlags): Promise<void> {
    await this.#refuseAny(
      checkFiles([...this.#files.values()], ({ namespace }) => namespace),
      flags,
    );
  }

  /** Ends the command if the service or Nomad finds a mistake. */
  async plan(service: Service, flags: PolicyFlags, signal: AbortSignal): Promise<Plan> {
    const body = { policies: this.#steps, owners: this.owners, prune: this.#prune };
    const plan = await service.json<Plan>({
      route: "/v1/policies/plan",
      method: "POST",
      body,
      timeoutMs: SURVEY_TIMEOUT_MS,
      signal,
    });
    const checked = plan.policies.map((each) => {
      const { namespace, name, mistakes } = each;
      return { namespace, name, file: this.#originOf(each), mistakes };
    });
    await this.#refuseAny(checked, flags);
    // The service may not have heard yet of a namespace that has just been made, so Nomad has the last word.
    const unknown = plan.policies.filter(({ namespaceKnown, action }) => !namespaceKnown && action !== "deleted");
    for (const namespace of new Set(unknown.map((each) => each.namespace))) {
      await withPolicyVariables(signal, (variables) => variables.requireNamespace(namespace));
    }
    return plan;
  }

  warnAbout(plan: Plan, { owner: chosenOwner }: { owner?: string }): void {
    for (const planned of plan.policies) {
      warnAbout(planned, this.#originOf(planned));
      const owner = this.fileOf(planned)?.owner;
      if (owner && planned.oldOwner !== null && planned.oldOwner !== owner) {
        remarks.warn(`${policyKey(planned)} passes from the owner ${planned.oldOwner} to ${owner}`);
      }
    }
    for (const warning of plan.warnings) remarks.warn(warning);
    // The same repository has another path on another machine.
    for (const each of chosenOwner === undefined ? plan.notPruned : []) {
      remarks.warn(`${policyKey(each)} is not pruned, since its owner is ${each.owner}: see --owner`);
    }
  }

  #originOf(policy: PolicyName): string {
    return this.fileOf(policy)?.file ?? policyKey(policy);
  }

  async #refuseAny(policies: Checked[], { json }: PolicyFlags): Promise<void> {
    if (!hasMistakes({ policies })) return;
    const entries = policies.map((each) => ({ ...each, action: null }));
    if (json) await printJson(this.isSingle ? entries[0] : { policies: entries });
    refuse(policies, ", so nothing was changed");
  }
}
