import { z } from "zod";
import { readJson } from "../../http/json.ts";
import { readJsonArray } from "../../http/json-array.ts";
import { bodyOf, type Call, indexIn, statusOf, type Upstream } from "../../http/upstream.ts";
import { type PolicyName, VARIABLE_PREFIX } from "../../policy/policy.ts";

const stubSchema = z.object({
  Namespace: z.string(),
  Path: z.string(),
  ModifyIndex: z.number(),
  ModifyTime: z.number().default(0),
});
const namespaceSchema = z.object({ Name: z.string(), Meta: z.record(z.string(), z.string()).nullish() });
const variableSchema = z.object({
  CreateIndex: z.number(),
  ModifyIndex: z.number(),
  ModifyTime: z.number().default(0),
  Items: z.record(z.string(), z.string()).nullish(),
});

export interface Variable extends PolicyName {
  createIndex: number;
  modifyIndex: number;
  modifiedMs: number;
  items: Record<string, string>;
}

/** Each policy's `stampOf`, by namespace and name. */
export type Stamps = Map<string, Map<string, string>>;

/** Tells one version of a Variable from all others. The index alone repeats in a cluster that was restored or set up anew. */
export function stampOf(modifyIndex: number, modifiedMs: number): string {
  return `${modifyIndex} ${modifiedMs}`;
}

/** No policy has this name. Nomad answers 404 for it to a token that may read policies, and 403 to any other. */
const ABSENT = "~absent~";

/** The Nomad Variables that hold policies. */
export class Variables {
  readonly #nomad: Upstream;
  readonly #region: string | undefined;

  constructor(nomad: Upstream, region: string | undefined) {
    this.#nomad = nomad;
    this.#region = region;
  }

  /** Nomad leaves out what the token may not list, and does not say so. */
  async list(call: Omit<Call, "route">): Promise<{ nomadIndex: number; listing: Stamps }> {
    const listing: Stamps = new Map();
    const query = { prefix: VARIABLE_PREFIX, namespace: "*", region: this.#region };
    return this.#nomad.request({ ...call, route: "/v1/vars", query }, async (body, headers) => {
      const nomadIndex = indexIn(headers, "x-nomad-index");
      await readJsonArray(body, (element) => {
        const { Namespace, Path, ModifyIndex, ModifyTime } = stubSchema.parse(element);
        if (!Path.startsWith(VARIABLE_PREFIX)) return;
        const stamps = listing.get(Namespace) ?? new Map<string, string>();
        stamps.set(Path.slice(VARIABLE_PREFIX.length), stampOf(ModifyIndex, toMs(ModifyTime)));
        listing.set(Namespace, stamps);
      });
      return { nomadIndex, listing };
    });
  }

  /** The meta of each namespace in which the token has any right. */
  namespaces(call: Omit<Call, "route">): Promise<{ nomadIndex: number; meta: Map<string, Record<string, string>> }> {
    const query = { region: this.#region };
    return this.#nomad.request({ ...call, route: "/v1/namespaces", query }, async (body, headers) => {
      const rows = z.array(namespaceSchema).parse(await readJson(body));
      const meta = new Map(rows.map(({ Name, Meta }) => [Name, Meta ?? {}]));
      return { nomadIndex: indexIn(headers, "x-nomad-index"), meta };
    });
  }

  /** Whether Nomad itself says that there is no such namespace. */
  lacksNamespace(name: string, signal: AbortSignal): Promise<boolean> {
    const call = { route: "/v1/namespace/:name", params: { name }, query: { region: this.#region }, signal };
    return this.#nomad
      .request({ ...call, usualStatus: 404 }, (body) => readJson(body))
      .then(
        () => false,
        (error: unknown) => statusOf(error) === 404 && /namespace not found/i.test(bodyOf(error)),
      );
  }

  /** Null only if Nomad itself says that there is none: a proxy's 404 is an error. */
  async read(policy: PolicyName, signal: AbortSignal): Promise<Variable | null> {
    try {
      return await this.#variable(policy, { usualStatus: 404, signal });
    } catch (error) {
      if (statusOf(error) === 404 && bodyOf(error).includes("variable not found")) return null;
      throw error;
    }
  }

  /** Throws unless the token may read this namespace's policies. */
  async requireRight(namespace: string, signal: AbortSignal): Promise<void> {
    await this.read({ namespace, name: ABSENT }, signal);
  }

  /** Nomad answers 409 unless the Variable is still at `modifyIndex`, which is 0 for one that does not exist. */
  write(variable: Omit<Variable, "createIndex" | "modifiedMs">, signal: AbortSignal): Promise<Variable> {
    const { modifyIndex: cas, items: Items } = variable;
    return this.#variable(variable, { method: "PUT", query: { cas }, body: { Items }, signal });
  }

  /** Nomad answers 409 if the Variable has changed since it was read. */
  async delete(variable: Variable, signal: AbortSignal): Promise<void> {
    const call = this.#call(variable, { method: "DELETE", query: { cas: variable.modifyIndex }, signal });
    await this.#nomad.request(call, async () => {});
  }

  #variable({ namespace, name }: PolicyName, call: Omit<Call, "route">): Promise<Variable> {
    return this.#nomad.request(this.#call({ namespace, name }, call), async (body) => {
      const { CreateIndex, ModifyIndex, ModifyTime, Items } = variableSchema.parse(await readJson(body));
      const indexes = { createIndex: CreateIndex, modifyIndex: ModifyIndex };
      return { namespace, name, ...indexes, modifiedMs: toMs(ModifyTime), items: Items ?? {} };
    });
  }

  #call({ namespace, name }: PolicyName, call: Omit<Call, "route">): Call {
    const query = { ...call.query, namespace, region: this.#region };
    return { ...call, route: `/v1/var/${VARIABLE_PREFIX}:name`, params: { name }, query };
  }
}

function toMs(nanoseconds: number): number {
  return Math.floor(nanoseconds / 1e6);
}

/** The rule that a token needs, in a `namespace` block of its ACL policy. */
export function aclRule(...capabilities: string[]): string {
  return `variables { path "${VARIABLE_PREFIX}*" { capabilities = ${JSON.stringify(capabilities)} } }`;
}
