import type { IncomingHttpHeaders } from "node:http";
import { z } from "zod";
import { readJson } from "../../http/json.ts";
import { indexIn, type Upstream } from "../../http/upstream.ts";
import { blockOn } from "../../loop/follow.ts";
import type { ConsulNode, Registrations } from "../contract.ts";
import { byAllocation, registrationFields } from "../registration.ts";

/** Short enough to notice a frozen Consul; the answer, a list of names, is small. */
const WAIT_MS = 10_000;
const TIMEOUT_MS = 5_000;

const nodeServicesSchema = z
  .object({
    Node: z.object({ Node: z.string() }).nullable(),
    Services: z.array(z.object({ ...registrationFields, Service: z.string() })).nullish(),
  })
  .nullable();

/** The two reads that we make of Consul's catalog. */
export class Catalog {
  readonly #upstream: Upstream;
  readonly #tenancy: Record<string, string | undefined>;

  /** `tenancy` holds Consul Enterprise's `ns` and `partition`. */
  constructor(upstream: Upstream, tenancy: Record<string, string | undefined>) {
    this.#upstream = upstream;
    this.#tenancy = tenancy;
  }

  /** Blocks until any instance of any service has changed, and returns the new index. */
  async changed(dc: string | undefined, index: number | undefined, signal: AbortSignal): Promise<number> {
    const call = { route: "/v1/catalog/services", query: { ...this.#tenancy, dc }, block: blockOn(index, WAIT_MS) };
    return this.#upstream.get({ ...call, timeoutMs: TIMEOUT_MS, gzip: true, signal }, async (body, headers) => {
      refuseFiltered(headers);
      for await (const _ of body);
      return indexIn(headers, "x-consul-index");
    });
  }

  async registrationsOn({ name, datacenter }: ConsulNode, signal: AbortSignal): Promise<Registrations> {
    const call = {
      route: "/v1/catalog/node-services/:name",
      params: { name },
      query: { ...this.#tenancy, dc: datacenter },
    };
    return this.#upstream.get({ ...call, timeoutMs: TIMEOUT_MS, signal }, async (body, headers) => {
      refuseFiltered(headers);
      const answer = nodeServicesSchema.parse(await readJson(body));
      // This is also how a Consul that has lost its state answers, and one that hides the node from our token.
      if (answer?.Node == null) throw new Error(`Consul does not know the node ${name}, or the token may not read it`);
      return byAllocation("consul", answer.Services?.map((row) => ({ ...row, name: row.Service })) ?? []);
    });
  }
}

function refuseFiltered(headers: IncomingHttpHeaders): void {
  if (headers["x-consul-results-filtered-by-acls"] === "true") {
    throw new Error('ACLs hide part of the answer: the token needs service_prefix "" and node_prefix "" read');
  }
}
