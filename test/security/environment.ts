import { vi } from "vitest";
import { type Env, environment } from "../lab/process.ts";

/** Runs `read` with these variables, and with none of the user's own for Nomad, Consul, Redis or allocwatch. */
export function withEnv<T>(env: Env, read: () => T) {
  const wanted = environment(env);
  for (const name of Object.keys({ ...process.env, ...wanted })) vi.stubEnv(name, wanted[name]);
  try {
    return read();
  } finally {
    vi.unstubAllEnvs();
  }
}
