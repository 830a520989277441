import { compactVerify, createRemoteJWKSet, customFetch, decodeJwt, errors } from "jose";
import { z } from "zod";
import type { NomadAcl } from "./nomad-acl.ts";
import type { Owned } from "./rights.ts";

/** A signature by a key that we do not know makes us fetch Nomad's keys again, but no more often than this. */
const REFETCH_MS = 1_000;

const claimsSchema = z.object({ nomad_allocation_id: z.string(), nomad_namespace: z.string() });

/** Reads workload identities. A forged one is refused here, so it costs Nomad nothing. Whether one is live, Nomad says. */
export class WorkloadIdentities {
  readonly #keys: ReturnType<typeof createRemoteJWKSet>;
  #failure: { error: unknown; at: number } | null = null;

  constructor(acl: NomadAcl, signal: AbortSignal) {
    const fetchKeys = async (): Promise<Response> => {
      if (this.#failure !== null && performance.now() - this.#failure.at < REFETCH_MS) throw this.#failure.error;
      try {
        return Response.json(await acl.signingKeys(signal));
      } catch (error) {
        this.#failure = { error, at: performance.now() };
        throw error;
      }
    };
    // The URL is never used: the keys come through our own client, which knows Nomad's address and certificates.
    this.#keys = createRemoteJWKSet(new URL("nomad:keys"), { cooldownDuration: REFETCH_MS, [customFetch]: fetchKeys });
  }

  /** The allocation that an identity belongs to; null unless Nomad signed it. Throws if its keys cannot be had. */
  async allocationOf(token: string): Promise<Owned | null> {
    try {
      await compactVerify(token, this.#keys);
      const { data } = claimsSchema.safeParse(decodeJwt(token));
      return data === undefined ? null : { id: data.nomad_allocation_id, namespace: data.nomad_namespace };
    } catch (error) {
      if (error instanceof errors.JOSEError && !(error instanceof errors.JWKSInvalid)) return null;
      throw error;
    }
  }
}
