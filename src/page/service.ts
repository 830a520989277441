// Requests to the service. The token is kept for this tab only, and travels only in a header.

import { type Parameters, queryString } from "./navigation.ts";

/** Longer than any wait that the page asks for. */
const TIMEOUT_MS = 20_000;

export class ServiceError extends Error {
  constructor(
    /** Null when there was no answer. */
    readonly status: number | null,
    message: string,
    readonly acceptsNomadTokens = false,
  ) {
    super(message);
  }
}

export function failedWith(error: unknown, status: number | null): boolean {
  return error instanceof ServiceError && error.status === status;
}

export function hasToken(): boolean {
  return sessionStorage.getItem("token") !== null;
}

/** The reload drops everything that the earlier token was shown. */
export function changeToken(token: string | null): void {
  if (token === null) sessionStorage.removeItem("token");
  else sessionStorage.setItem("token", token);
  location.reload();
}

/** `path` is relative, so that the page also works under a proxy's prefix. */
export async function get<T>(path: string, parameters: Parameters = {}, signal?: AbortSignal): Promise<T> {
  const timeout = AbortSignal.timeout(TIMEOUT_MS);
  const unreachable = (): never => {
    throw new ServiceError(null, "The service cannot be reached.");
  };
  const response = await fetch(path + queryString(parameters), {
    headers: hasToken() ? { authorization: `Bearer ${sessionStorage.getItem("token")}` } : {},
    cache: "no-store",
    signal: signal ? AbortSignal.any([signal, timeout]) : timeout,
  }).catch(unreachable);
  // What is not JSON comes from a proxy in between.
  const body: unknown = await response.json().catch(unreachable);
  if (response.ok) return body as T;
  const { error } = body as { error?: { message?: string; acceptsNomadTokens?: boolean } };
  const message = `The service says: ${error?.message ?? `status ${response.status}`}.`;
  throw new ServiceError(response.status, message, error?.acceptsNomadTokens);
}

export function sleep(ms: number): Promise<void> {
  return new Promise((resolve) => setTimeout(resolve, ms));
}
