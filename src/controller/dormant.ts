import { groupName } from "../policy/answers.ts";
import type { Policy } from "../policy/policy.ts";
import { resolved } from "../policy/resolve.ts";
import { selects } from "../protocol/policy-selector.ts";
import { Filed, selectorKeys, workloadKeys } from "./filing.ts";
import { newIdentity } from "./identity.ts";
import type { Identity } from "./member.ts";
import type { PolicyIndex } from "./policy-index.ts";
import type { RegisteredGroup } from "./registered-jobs.ts";
import type { Steps } from "./shared-set.ts";

/** A registered group with no live allocation. It has policies, but no members, classes or lists. */
export type Dormant = Identity & RegisteredGroup;

/** The groups that do not run, filed as the classifier files those that do. */
export function* dormantAmong(groups: RegisteredGroup[], index: PolicyIndex): Steps<Filed<Dormant>> {
  const dormant = new Filed<Dormant>();
  if (groups.length === 0) return dormant;
  const policies = new Filed<Policy>();
  for (const policy of index.policies.all) yield policies.add(selectorKeys(policy.select), policy);
  const running = new Set<string>();
  for (const identity of index.classifier.identities) {
    // A child's run may end at any moment, so its parent is kept beside it.
    if (identity.parentJob === null) running.add(groupName(identity));
    yield;
  }
  for (const group of groups) {
    if (running.has(groupName(group))) continue;
    const keys = workloadKeys(group);
    const parts = [...policies.under(keys)].map((each) => resolved(each, index.policies.namespaces, group.namespace));
    yield dormant.add(keys, {
      ...group,
      ...newIdentity(groupName(group), group, []),
      policies: parts.filter(({ select }) => selects(select, group)),
    });
  }
  return dormant;
}
