import { agentSeesChecks, withResults } from "../evidence/checks.ts";
import type { CheckResult, Evidence } from "../evidence/evidence.ts";
import { NONE } from "../model/intern.ts";
import type { SourceContext } from "../sources/contract.ts";
import type { NomadApi } from "../sources/nomad/api.ts";
import { NomadChecks } from "../sources/nomad/checks.ts";
import type { Ledger } from "./ledger.ts";

/** Has Nomad asked about the checks that no agent sees, and files the results in the ledger. */
export class ChecksIntake {
  readonly source: NomadChecks;
  readonly #ledger: Ledger;

  constructor(api: NomadApi, ledger: Ledger, context: SourceContext) {
    this.#ledger = ledger;
    this.source = new NomadChecks(api, { checked: this.#file.bind(this), refused: this.#refused.bind(this) }, context);
    ledger.listen((id, evidence) => {
      if (evidence?.placement.state === "running" && hasChecks(evidence) && !agentSeesChecks(evidence)) {
        this.source.follow(evidence.placement, (evidence.checks ?? evidence.sighting?.checks) === undefined);
      } else this.source.drop(id);
    });
  }

  /**
   * An allocation that has just been placed has no results yet, so it is not ready. That is not said of those that we
   * find at a cold start: it would take a whole cluster out of DNS until each had had its turn.
   */
  justPlaced(evidence: Evidence): Evidence {
    return hasChecks(evidence) ? withResults(evidence, NONE) : evidence;
  }

  #file(id: string, results: readonly CheckResult[] | undefined): void {
    const evidence = this.#ledger.get(id);
    if (evidence !== undefined) this.#ledger.set(withResults(evidence, results));
  }

  /** Its last results stand. If it has none, it is `unobserved`, or it would never be ready. */
  #refused(id: string): void {
    if (this.#ledger.get(id)?.checks?.length === 0) this.#file(id, undefined);
  }
}

function hasChecks({ placement }: Evidence): boolean {
  return placement.spec.services.some(({ provider, checks = 0 }) => provider === "nomad" && checks > 0);
}
