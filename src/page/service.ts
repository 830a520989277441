// Requests to the service. The token is kept for this tab only, and travels only in a header.

import { type Parameters, queryString } from "./navigation.ts";

/** Longer than any wait that the page asks for. */
const TIMEOUT_MS = 20_000;

export class ServiceError extends Error {
  constructor(
    /** Null when the service itself gave no answer. */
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

/** Whether the same request may well work later. */
export function isOutage(error: unknown): boolean {
  return error instanceof ServiceError && (error.status === null || error.status === 429 || error.status >= 500);
}

/** The service's 401. Nothing more is sent after it, until a sign-in reloads the page. */
let refusal: ServiceError | null = null;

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
  if (refusal !== null) throw refusal;
  const timeout = AbortSignal.timeout(TIMEOUT_MS);
  const unreachable = (): never => {
    throw new ServiceError(null, "The service cannot be reached.");
  };
  const response = await fetch(path + queryString(parameters), {
    headers: hasToken() ? { authorization: `Bearer ${sessionStorage.getItem("token")}` } : {},
    cache: "no-store",
    signal: signal ? AbortSignal.any([signal, timeout]) : timeout,
  }).catch(unreachable);
  const body: unknown = await response.json().catch(() => (response.ok ? unreachable() : null));
  if (response.ok) return body as T;
  const error = (body as { error?: { code?: string; message: string; acceptsNomadTokens?: true } } | null)?.error;
  if (error?.code === undefined) {
    throw new ServiceError(null, `The service cannot be reached: a proxy answers ${response.status}.`);
  }
  const failure = new ServiceError(response.status, `The service says: ${error.message}.`, error.acceptsNomadTokens);
  if (response.status === 401) {
    refusal = failure;
    sessionStorage.removeItem("token");
  }
  throw failure;
}

export function sleep(ms: number): Promise<void> {
  return new Promise((resolve) => setTimeout(resolve, ms));
}
