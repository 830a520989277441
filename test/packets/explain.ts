import PQueue from "p-queue";
import type { Api } from "../lab/http.ts";
import type { Path } from "./parties.ts";

/** Within one caller's share of the service. */
const AT_ONCE = 2;

/** What `explain` says of each path: `pass`, `drop`, or else its whole answer. */
export function explained(service: Api, paths: Path[]): Promise<string[]> {
  const ask = async ({ from, protocol, dialed, source }: Path) => {
    const port = protocol === "icmp" ? "icmp" : `${dialed.port}/${protocol}`;
    const query = new URLSearchParams({ from: from.id ?? source.own ?? from.ips[0], to: dialed.ip, port });
    const { allowed, enforced, verdicts } = await service.get(`/v1/policies/explain?${query}`);
    return enforced && verdicts.length === 1 ? (allowed ? "pass" : "drop") : JSON.stringify(verdicts);
  };
  return new PQueue({ concurrency: AT_ONCE }).addAll(paths.map((path) => () => ask(path)));
}
