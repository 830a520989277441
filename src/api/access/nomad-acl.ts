import { randomUUID } from "node:crypto";
import { z } from "zod";
import { readJson } from "../../http/json.ts";
import type { Token } from "../../http/token.ts";
import { bodyOf, type Call, statusOf, type Upstream } from "../../http/upstream.ts";
import { type Owned, Rights } from "./rights.ts";

const TIMEOUT_MS = 5_000;
/** A name that no job, namespace or node has. Asking for it tells whether a token may ask, and reads nothing. */
const ABSENT = randomUUID();

const namespacesSchema = z.array(z.object({ Name: z.string() }));
const tokenSchema = z.object({ Type: z.string() });

type Question = Pick<Call, "route" | "params" | "query">;

export class AclsOffError extends Error {
  constructor() {
    super("Nomad's ACLs are off, so it cannot tell one caller from another");
  }
}

export interface NomadAclOptions {
  /** It must send no token by itself. */
  nomad: Upstream;
  /** The Nomad token that the service reads with. */
  ownToken: Token | undefined;
  region: string | undefined;
}

/**
 * Asks Nomad what a token may read, by using the token. We never interpret a policy ourselves, so globs, `deny`, roles
 * and expiry come out as they do in Nomad. Every method throws if Nomad cannot be asked.
 */
export class NomadAcl {
  readonly #options: NomadAclOptions;
  /** Rises when we turn to the next server, so that calls which fail together move us on only once. */
  #moves = 0;

  constructor(options: NomadAclOptions) {
    this.#options = options;
  }

  /** Null if Nomad refuses the token. `own` is the allocation of a workload identity. */
  async rightsOf(token: string, own: Owned | null, signal: AbortSignal): Promise<Rights | null> {
    const listed = await this.#namespaces(token, signal);
    if (listed === null) return null;

    // The namespace `default` always exists, so a token that lacks it has no right to every name.
    const readsAnyName = listed.includes("default") && (await this.#readsJobs(ABSENT, token, signal));
    if (readsAnyName) {
      await this.requireAcls(signal);
      if (own === null && (await this.#isManagement(token, signal))) return Rights.ALL;
    }

    // The list has the namespaces in which the token has any capability at all, so it only narrows the candidates.
    // They are kept by name even under `*`, because a `deny` may be waiting for a namespace that is yet to be made.
    const namespaces: string[] = [];
    for (const name of listed) if (await this.#readsJobs(name, token, signal)) namespaces.push(name);
    const equalsService = readsAnyName && (await this.#equalsService(namespaces, token, signal));
    return new Rights({ namespaces, own, equalsService });
  }

  /** Asks for tokens, and not for policies: up to 1.10.5, Nomad answers 500 when a workload identity asks for those. */
  async requireAcls(signal: AbortSignal): Promise<void> {
    try {
      await this.#get({ route: "/v1/acl/tokens", query: { prefix: ABSENT } }, this.#options.ownToken?.(), signal);
    } catch (error) {
      if (bodyOf(error).includes("ACL support disabled")) throw new AclsOffError();
      if (statusOf(error) !== 403) throw error;
    }
  }

  /** The keys that sign workload identities. */
  signingKeys(signal: AbortSignal): Promise<unknown> {
    return this.#get({ route: "/.well-known/jwks.json" }, this.#options.ownToken?.(), signal);
  }

  async #equalsService(namespaces: string[], token: string, signal: AbortSignal): Promise<boolean> {
    const ours = await this.#namespaces(this.#options.ownToken?.(), signal);
    if (ours === null || !ours.every((name) => namespaces.includes(name))) return false;
    return this.#may({ route: "/v1/node/:id", params: { id: ABSENT } }, token, signal);
  }

  /** Null for a token that is unknown or has expired, and for the identity of an allocation that has ended. */
  async #namespaces(token: string | undefined, signal: AbortSignal): Promise<string[] | null> {
    try {
      return namespacesSchema
        .parse(await this.#get({ route: "/v1/namespaces" }, token, signal))
        .map(({ Name }) => Name);
    } catch (error) {
      if (statusOf(error) === 403) return null;
      throw error;
    }
  }

  async #isManagement(token: string, signal: AbortSignal): Promise<boolean> {
    return tokenSchema.parse(await this.#get({ route: "/v1/acl/token/self" }, token, signal)).Type === "management";
  }

  #readsJobs(namespace: string, token: string, signal: AbortSignal): Promise<boolean> {
    return this.#may({ route: "/v1/job/:id", params: { id: ABSENT }, query: { namespace } }, token, signal);
  }

  /** Nomad checks the right before it looks for the object. A proxy's own 404 or 403 must not pass for its verdict. */
  async #may(question: Question, token: string, signal: AbortSignal): Promise<boolean> {
    try {
      await this.#get(question, token, signal);
    } catch (error) {
      if (statusOf(error) === 404 && /^(job|node) not found/.test(bodyOf(error))) return true;
      if (statusOf(error) === 403 && bodyOf(error).includes("Permission denied")) return false;
      throw error;
    }
    throw new Error(`${question.route}: the answer is not Nomad's`);
  }

  async #get({ query, ...question }: Question, token: string | undefined, signal: AbortSignal): Promise<unknown> {
    const { nomad, region } = this.#options;
    const headers: Call["headers"] = token === undefined ? {} : { "x-nomad-token": token };
    const moves = this.#moves;
    try {
      const call = { ...question, query: { ...query, region }, headers, timeoutMs: TIMEOUT_MS, signal };
      return await nomad.request(call, (body) => readJson(body));
    } catch (error) {
      if ((statusOf(error) ?? 500) >= 500 && moves === this.#moves) {
        this.#moves++;
        await nomad.moveOn();
      }
      throw error;
    }
  }
}
