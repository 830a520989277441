import type { Controller } from "../../controller/controller.ts";
import { kindOf } from "../../controller/denials/stored.ts";
import { loggedAddress } from "../../input/logged-address.ts";
import type { NamedDenial, Party, Side, Verdict } from "../../policy/answers.ts";
import { describeCause, describeDeniedPort } from "../../policy/denials.ts";
import type { View } from "../request/view.ts";
import type { Work } from "../request/work.ts";
import { findDenials, MAX_LIMIT } from "./denial-search.ts";
import type { Question } from "./ends.ts";

/** For a question about an end that has gone: the latest denial of each kind between the two. */
export async function pastVerdicts(
  controller: Controller,
  request: { view: View; work: Work },
  { from, to, port, namespace }: Question,
): Promise<Verdict[]> {
  const wanted = (denial: NamedDenial): boolean =>
    isCalled(denial.from, from.trim(), namespace) &&
    isCalled(denial.to, to.trim(), namespace) &&
    [denial.port, denial.label].some((each) => {
      const name = denial.protocol === "icmp" ? "icmp" : `${each}/${denial.protocol}`;
      return [port.trim(), `${port.trim()}/tcp`].includes(name);
    });
  const { denials } = await findDenials(controller, request, { wanted, limit: MAX_LIMIT });
  const verdicts = new Map<string, Verdict>();
  for (const denial of denials) {
    const key = kindOf(denial) + describeCause(denial);
    const first = verdicts.get(key);
    if (first === undefined) verdicts.set(key, verdictOf(denial));
    else first.pairs++;
  }
  return [...verdicts.values()];
}

function isCalled({ allocation, ip }: Party, text: string, home: string): boolean {
  if (ip !== null && ip === loggedAddress(text)) return true;
  if (allocation === null) return false;
  const { id, name, namespace, job, parentJob, group } = allocation;
  if (text.length >= 4 && id.startsWith(text.toLowerCase())) return true;
  const names = [job, parentJob ?? job, `${parentJob ?? job}.${group}`, name];
  return names.some((each) => text === `${namespace}/${each}` || (text === each && namespace === home));
}

function verdictOf(denial: NamedDenial): Verdict {
  const { from, to, direction, mode, policies, tier = null, rule = null, lastSeen } = denial;
  const enforced = mode === "enforce";
  const denied: Side = { verdict: "denied", mode, policies, tier, rule, enforced, reason: describeCause(denial) };
  const reason = "only the side that denies is recorded";
  const other: Side = { verdict: "unknown", mode: null, policies: [], tier: null, rule: null, enforced, reason };
  const [egress, ingress] = direction === "egress" ? [denied, other] : [other, denied];
  const notes = [`one end has gone, so this is what was recorded at ${lastSeen}`];
  return {
    from,
    to,
    pairs: 1,
    port: describeDeniedPort(denial),
    at: [],
    allowed: false,
    enforced,
    egress,
    ingress,
    notes,
  };
}
