import type { Cut, NamedDenial, Party } from "./answers.ts";

// How a denial reads, in the commands, the log and the page. The page bundles this file, so it imports only types.

type Ends = Pick<NamedDenial, "direction" | "from" | "to">;

/** The end whose policies denied it. */
export function subjectOf({ direction, from, to }: Ends): Party {
  return direction === "ingress" ? to : from;
}

export function peerOf({ direction, from, to }: Ends): Party {
  return direction === "ingress" ? from : to;
}

export function describeDeniedPort({ protocol, port, ports }: NamedDenial): string {
  if (ports === 0) return `unrecorded ${protocol} ports`;
  if (ports !== undefined) return `${ports}+ ${protocol} ports`;
  return port === null ? protocol : `${port}/${protocol}`;
}

/** Why it was denied, at that time. */
export function describeCause({ cause, rule, policies }: NamedDenial): string {
  const names = policies.join(", ");
  if (rule !== undefined) return `the ${rule.tier} rule on line ${rule.line} of ${rule.policy} denied it`;
  if (cause === "no-rule") return `no rule of ${names} allowed it`;
  if (cause === "allowed")
    return "the policies allowed it, but the node did not: an end was new or ungoverned, or maxStale had passed";
  return names === "" ? "the policies of that time are not known" : `one of ${names} denied it`;
}

export function describeCut(cut: Cut[]): string {
  const jobs = cut.slice(0, 5).map(({ namespace, job }) => `${namespace}/${job}`);
  if (cut.length > jobs.length) jobs.push(`${cut.length - jobs.length} more jobs`);
  return `some denials of ${jobs.join(", ")} are missing: a node had more than it can keep`;
}
