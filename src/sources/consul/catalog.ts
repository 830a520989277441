import { z } from "zod";
import type { Tenancy } from "../../evidence/evidence.ts";
import { readJson } from "../../http/json.ts";
import { type Call, indexIn, type Upstream } from "../../http/upstream.ts";
import { blockOn } from "../../loop/follow.ts";
import type { ConsulNode, Registrations } from "../contract.ts";
import { byAllocation, parseServiceId, registrationFields } from "../registration.ts";
import { CriticalChecks, checksOf, parseChecks } from "./checks.ts";

/** Short enough to notice a frozen Consul; the answers, a list of names and the critical checks, are small. */
const WAIT_MS = 10_000;
const TIMEOUT_MS = 5_000;

const nodeServicesSchema = z
  .object({
    Node: z.object({ Node: z.string() }).nullable(),
    Services: z.array(z.unknown()).nullish(),
  })
  .nullable();
const serviceSchema = z.object({ ...registrationFields, Service: z.string() });
const serviceIdSchema = serviceSchema.pick({ ID: true });

/** What Consul has on one node. */
export interface NodeReport {
  registrations: Registrations;
  /** The allocations that have a row which we cannot read, each with the error. `registrations` lacks those rows. */
  malformed: Map<string, unknown>;
  /** See `CriticalChecks`. */
  critical: string;
}

/** The reads that we make of Consul's catalog and of its health checks. */
export class Catalog {
  /** The namespace and the admin partition that we read, in Consul Enterprise. */
  readonly tenancy: Tenancy;
  readonly #upstream: Upstream;

  constructor(upstream: Upstream, tenancy: Tenancy) {
    this.#upstream = upstream;
    this.tenancy = tenancy;
  }

  /** Blocks until any instance of any service has changed, and returns the new index. */
  async changed(dc: string | undefined, index: number | undefined, signal: AbortSignal): Promise<number> {
    const call = { route: "/v1/catalog/services", block: blockOn(index, WAIT_MS), gzip: true, signal };
    const answer = await this.#get(dc, call, async (body) => {
      for await (const _ of body);
    });
    return answer.index;
  }

  /** Blocks until a check has become critical or has ceased to be. Passing checks, however many, cost nothing here. */
  async criticalChecks(
    dc: string | undefined,
    index: number | undefined,
    signal: AbortSignal,
  ): Promise<{ index: number; value: CriticalChecks }> {
    const call = { route: "/v1/health/state/critical", block: blockOn(index, WAIT_MS), gzip: true, signal };
    return this.#get(dc, call, async (body) => new CriticalChecks(parseChecks(await readJson(body))));
  }

  async registrationsOn({ name, datacenter }: ConsulNode, signal: AbortSignal): Promise<NodeReport> {
    const read = async <T>(route: string, parse: (json: unknown) => T): Promise<T> =>
      (await this.#get(datacenter, { route, params: { name }, signal }, (body) => readJson(body).then(parse))).value;
    // The checks come first. The other way round, a failing service that is removed in between would seem to have none.
    const checks = await read("/v1/health/node/:name", parseChecks);
    const rows = await read("/v1/catalog/node-services/:name", (json) => {
      const answer = nodeServicesSchema.parse(json);
      // This is also how a Consul that has lost its state answers, and one that hides the node from our token.
      if (answer?.Node == null) throw new Error(`Consul does not know the node ${name}, or the token may not read it`);
      return answer.Services ?? [];
    });

    const malformed = new Map<string, unknown>();
    const services = rows.flatMap((row) => {
      const { data, error } = serviceSchema.safeParse(row);
      if (data !== undefined) return { name: data.Service, checks: checksOf(data.ID, checks), ...data };
      const owner = parseServiceId(serviceIdSchema.safeParse(row).data?.ID ?? "");
      if (owner !== null) malformed.set(owner.id, error);
      return [];
    });
    return {
      registrations: byAllocation("consul", services),
      malformed,
      critical: new CriticalChecks(checks).on(name),
    };
  }

  async #get<T>(
    dc: string | undefined,
    call: Call,
    read: (body: AsyncIterable<Buffer>) => Promise<T>,
  ): Promise<{ index: number; value: T }> {
    // Without `leader`, an agent that has `discovery_max_stale` lets a lagging follower bring an old address back.
    const query = { ...this.tenancy, dc, leader: "" };
    return this.#upstream.request({ ...call, query, timeoutMs: TIMEOUT_MS }, async (body, headers) => {
      if (headers["x-consul-results-filtered-by-acls"] === "true") {
        throw new Error('ACLs hide part of the answer: the token needs service_prefix "" and node_prefix "" read');
      }
      return { value: await read(body), index: indexIn(headers, "x-consul-index") };
    });
  }
}
