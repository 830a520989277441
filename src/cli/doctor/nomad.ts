import { randomUUID } from "node:crypto";
import { z } from "zod";
import { statusOf, type Upstream } from "../../http/upstream.ts";
import { scoped } from "../../loop/together.ts";
import type { Finding } from "../../model/finding.ts";
import type { Node } from "../../model/record.ts";
import { findRegion, NomadApi } from "../../sources/nomad/api.ts";
import { EventStream } from "../../sources/nomad/stream.ts";
import { variable } from "../flags.ts";
import { attempt, finding } from "./finding.ts";

const POLICY = "set NOMAD_TOKEN to a token with the policy in deploy/policies/nomad.hcl";
const nodeSchema = z.object({ ID: z.string(), Name: z.string(), Address: z.string().nullish(), Status: z.string() });

/** What the later checks need from Nomad. */
export interface ReachedNomad {
  api: NomadApi;
  /** Those that are not down. */
  nodes: Node[];
}

export async function checkNomad(
  upstream: Upstream,
  signal: AbortSignal,
): Promise<{ findings: Finding[]; cluster: ReachedNomad | null }> {
  let cluster = null as ReachedNomad | null;
  const fix = "check NOMAD_ADDR and NOMAD_REGION, and for TLS NOMAD_CACERT, NOMAD_CLIENT_CERT and NOMAD_CLIENT_KEY";
  const reached = await attempt("nomad", fix, async () => {
    const api = new NomadApi(upstream, await findRegion(upstream, variable("NOMAD_REGION"), signal));
    if (!(await api.one({ route: "/v1/status/leader", signal }))) throw new Error("the cluster has no leader");
    cluster = { api, nodes: [] };
    return `${upstream.address}, region ${api.region}`;
  });
  if (cluster === null) {
    return { cluster, findings: [reached, ...["acl", "stream"].map((check) => finding(check, "skip", "needs Nomad"))] };
  }
  return { cluster, findings: [reached, await checkRights(cluster, signal), await checkStream(cluster.api, signal)] };
}

function checkRights(cluster: ReachedNomad, signal: AbortSignal): Promise<Finding> {
  const { api } = cluster;
  return attempt("acl", POLICY, async () => {
    const { rows } = await api.list({ route: "/v1/nodes", signal }, nodeSchema);
    cluster.nodes = rows
      .filter(({ Status }) => Status !== "down")
      .map(({ ID, Name, Address }) => ({ id: ID, name: Name, address: Address || null, datacenter: "" }));
    // A list leaves out what the token may not read, without a word. Only `namespace "*"` covers a name made up now.
    const query = { namespace: `allocwatch-${randomUUID()}`, per_page: 1 };
    try {
      await api.each({ route: "/v1/allocations", query, signal }, () => {});
    } catch (error) {
      if (statusOf(error) !== 403) throw error;
      throw new Error("the token may not read every namespace: allocations in the others would be missing, silently");
    }
    return "may read nodes, and jobs in any namespace";
  });
}

function checkStream(api: NomadApi, signal: AbortSignal): Promise<Finding> {
  return scoped(signal, async (scope) => {
    let outcome = finding("stream", "ok", "Nomad's event stream is open");
    const closed = (reason: string): void => {
      const fix = "set enable_event_broker = true on the servers, and deny the token no namespace";
      outcome = finding("stream", "warn", `${reason}. Without it, changes come later and cost Nomad more`, fix);
      scope.abort();
    };
    await new EventStream(api, { opened: () => scope.abort(), closed, event: () => {} }).run(scope.signal);
    return outcome;
  });
}
