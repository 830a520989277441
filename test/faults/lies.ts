import type { Scene } from "./run.ts";

// What a broken or dishonest source says, be it Consul or an agent.

/** An address that nothing was ever given. */
export const FORGED = "10.99.0.1";

/** Gives another unusable text with each call. */
export function garbage() {
  const texts = ["<html>Welcome</html>", "{}", "[]", "null", "", '{"allocations":[{"id":'];
  let turn = 0;
  return () => texts[turn++ % texts.length] ?? "";
}

/** An allocation of this kind on the second node, for the first to claim. */
export async function victim({ replicas: [{ api }], nodes: [, node] }: Scene, kind: string) {
  return (await api.get(`/v1/allocations?node=${node?.name}&job=${kind}-*&state=running`)).allocations[0];
}
