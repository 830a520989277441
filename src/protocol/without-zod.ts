// The parts of chain.ts and ports.ts that the gate needs. It holds up every start, so it must not load zod.

/** In the order in which a connection goes through them. */
export const TIERS = ["admin", "team", "baseline"] as const;

/** The protocols that have ports. */
export const TRANSPORTS = ["tcp", "udp", "sctp"] as const;

/** Whether the chain drops anything. */
export function canDrop(chain: { rules: { mode: string; action: string }[] } | null): boolean {
  return chain?.rules.some(({ mode, action }) => mode === "enforce" && action === "deny") ?? false;
}
