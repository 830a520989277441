import { disagreements, EVERY_JOB, type Peer, sharedPeersOf } from "../policy/overlap.ts";
import { type Mistake, type Policy, policyKey, type StoredPolicy } from "../policy/policy.ts";
import { Rulebook } from "../policy/rulebook.ts";
import { describeRule } from "../policy/write.ts";
import { type ChainRule, DIRECTIONS, type Direction } from "../protocol/chain.ts";
import type { LabelledPort } from "../protocol/ports.ts";
import { LivePeers } from "./live-peers.ts";
import type { Identity } from "./member.ts";
import type { Steps } from "./shared-set.ts";
import { portsOf, type Survey } from "./survey.ts";

type Rows = ReadonlyMap<string, Pick<StoredPolicy, "policy">>;

/** Finds where the admin tier decides against a team's policy. */
export class Overrides {
  readonly #survey: Survey;
  readonly #rows: Rows;
  readonly #policiesOf: (subject: Identity) => Policy[];
  readonly #live = new LivePeers();

  /** A preview gives the policies as they would be. */
  constructor(survey: Survey, rows: Rows, policiesOf = ({ policies }: Identity): Policy[] => policies) {
    this.#policiesOf = policiesOf;
    this.#survey = survey;
    this.#rows = rows;
  }

  /** A warning for each of its rules that an admin rule denies in part. With `opened`, also for what one lets past it. */
  *of(policy: Policy | null, { opened }: { opened: boolean }): Steps<Mistake[]> {
    if (policy === null || policy.tier !== undefined) return [];
    const warnings = new Map<string, Mistake>();
    const tried = new Set<string>();
    for (const subject of this.#survey.find(policy.select)) {
      for (const direction of DIRECTIONS.filter((each) => policy[each] !== null)) {
        const admin = this.#policiesOf(subject).filter((each) => each.tier === "admin" && each[direction] !== null);
        if (admin.length === 0) continue;
        const own = direction === "ingress" ? portsOf(subject).flat() : null;
        const labels = own?.map(({ label, port }) => [label, port]);
        const alike = JSON.stringify([direction, admin.map(policyKey), labels]);
        if (tried.has(alike)) continue;
        tried.add(alike);
        for (const [winner, loser] of yield* this.#lost(new Rulebook([...admin, policy], direction), own)) {
          if (winner.action === "allow" && !opened) continue;
          const warning = { line: loser.line, message: this.#describe(winner, direction) };
          warnings.set(JSON.stringify(warning), warning);
        }
      }
      yield;
    }
    return [...warnings.values()];
  }

  *#lost(book: Rulebook, own: LabelledPort[] | null): Steps<[winner: ChainRule, loser: ChainRule][]> {
    const { rules } = book.chain;
    const team = rules.filter(({ tier }) => tier === "team");
    const admin = rules.filter(({ tier }) => tier === "admin");
    const enforced = admin.filter(({ mode }) => mode === "enforce");
    const lost = new Map<string, [ChainRule, ChainRule]>();
    for (const peer of this.#peersOf(book, admin, team)) {
      yield;
      if (peer === null) continue;
      for (const earlier of enforced.length < admin.length ? [enforced, admin] : [admin]) {
        for (const pair of disagreements(peer, earlier, team, own ?? peer.declared)) {
          lost.set([pair[0].policy, pair[0].line, pair[1].line].join(), pair);
        }
      }
    }
    return [...lost.values()];
  }

  *#peersOf(book: Rulebook, admin: ChainRule[], team: ChainRule[]): Generator<Peer | null> {
    const rules = [...admin, ...team];
    yield* this.#survey.outsiders.of(rules);
    yield* sharedPeersOf(book, admin, team);
    // Only a live allocation has an address that a range may hold, or a port with a label.
    const { direction } = book.chain;
    const hasLabels = direction === "egress" && rules.some(({ ports }) => ports?.some((port) => "label" in port));
    const selectors = team.flatMap((rule) => (hasLabels && rule.any ? EVERY_JOB : book.selectorsOf(rule)));
    for (const selector of hasLabels || admin.some(({ ranges }) => ranges.length > 0) ? selectors : []) {
      for (const identity of this.#survey.find(selector)) {
        const matters = hasLabels || admin.some((rule) => this.#live.isInRangeOf(rule, identity, direction));
        yield matters ? this.#live.of(identity, [book]) : null;
      }
    }
  }

  #describe({ policy, line, action, mode }: ChainRule, direction: Direction): string {
    const written = this.#rows.get(policy)?.policy?.[direction]?.find((rule) => rule.line === line);
    const verb = mode === "audit" ? `would ${action}, once it is enforced,` : action === "deny" ? "denies" : "allows";
    const what = action === "deny" ? "some of what this rule allows" : `${direction} that this policy does not`;
    const text = written === undefined ? "" : `: ${describeRule(written, direction)}`;
    return `the admin rule on line ${line} of ${policy} comes first, and ${verb} ${what}${text}`;
  }
}
