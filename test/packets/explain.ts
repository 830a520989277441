import { isIPv6 } from "node:net";
import PQueue from "p-queue";
import type { Api } from "../lab/http.ts";
import { until } from "../lab/until.ts";
import { type Policy, verdict } from "./evaluator.ts";
import type { Path } from "./paths.ts";

/** Within one caller's share of the service. */
const AT_ONCE = 2;

export interface Explained {
  /** Null for "cannot tell". Undefined if it is not one verdict, or is said not to be enforced. */
  allowed: boolean | null | undefined;
  /** The ID of the allocation that it takes for the receiver. */
  receiver: string | undefined;
  text: string;
}

/** What `explain` says of each path, asked as a user would: by the sender's name, and what it dials. */
export function explained(service: Api, paths: Path[]): Promise<Explained[]> {
  const ask = async ({ from, protocol, dialed, source }: Path) => {
    const port = protocol === "icmp" ? "icmp" : `${dialed.port}/${protocol}`;
    const sender = from.id ?? (from.ips.includes(source.own) ? source.own : from.ips[0]);
    const query = new URLSearchParams({ from: sender, to: dialed.ip, port });
    const answer = await service.get(`/v1/policies/explain?${query}`);
    const isOfSideTask = ({ notes }) => notes.some((note) => note.includes("node's own network"));
    const verdicts = answer.verdicts.filter((each) => isOfSideTask(each) === (from.isSideTask ?? false));
    const { allowed, enforced, to } = verdicts[0] ?? {};
    return {
      allowed: verdicts.length === 1 && (enforced || allowed === null) ? allowed : undefined,
      receiver: to?.allocation?.id,
      text: verdicts.map((each) => `${each.allowed} (${each.egress.reason} / ${each.ingress.reason})`).join(", "),
    };
  };
  return new PQueue({ concurrency: AT_ONCE }).addAll(paths.map((path) => () => ask(path)));
}

/**
 * Whether `explain` has said what the packet got. The service does not know a node's routes, so it may say that it
 * cannot tell, but only if the verdict does depend on which of its addresses the sender's node uses.
 */
export function agrees({ allowed }: Explained, result: string, policies: Policy[], path: Path) {
  if (allowed !== null) return allowed === (result === "pass");
  const candidates = path.from.nodeIps.filter((ip) => isIPv6(ip) === isIPv6(path.dialed.ip));
  const isAsNode = candidates.some((ip) => ip === path.source.own || ip === path.source.seen);
  const verdicts = candidates.map((ip) => verdict(policies, { ...path, source: { own: ip, seen: ip } }));
  return path.from.id !== undefined && isAsNode && new Set(verdicts).size > 1;
}

export function untilReceiversAreKnown(service: Api, paths: Path[]) {
  const toHost = paths.filter(({ from, to }) => from.node === null && to.reach === "machine");
  return until(
    async () => (await explained(service, toHost)).every(({ receiver }, n) => receiver === toHost[n].to.id),
    "the service to know who listens on the nodes",
  );
}
