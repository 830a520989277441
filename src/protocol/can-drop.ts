import type { ChainRule } from "./chain.ts";

// This stands apart from chain.ts because the gate, which holds up every start, must not load zod.

/** Whether the chain drops anything. */
export function canDrop(chain: { rules: Pick<ChainRule, "mode" | "action">[] } | null): boolean {
  return chain?.rules.some(({ mode, action }) => mode === "enforce" && action === "deny") ?? false;
}
