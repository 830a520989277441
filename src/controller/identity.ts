import { digest } from "../policy/compile.ts";
import type { Workload } from "../protocol/policy-selector.ts";
import type { Identity, PeerList } from "./member.ts";
import { roleTextsOf } from "./set-texts.ts";

/** One that has no members, policies or classes yet. */
export function newIdentity(key: string, workload: Workload, peerOf: PeerList[]): Identity {
  const { namespace, job, parentJob, group, meta } = workload;
  const role = { id: digest(key), classes: { ingress: null, egress: null }, peerOf: new Set(peerOf) };
  return {
    key,
    namespace,
    job,
    parentJob,
    group,
    meta,
    ...role,
    roleTexts: roleTextsOf(role),
    members: new Set(),
    ungoverned: 0,
    policies: [],
    earlier: [],
    changedAt: 0,
  };
}
