/** In the order in which a connection goes through them. The gate loads this, and must not load zod. */
export const TIERS = ["admin", "team", "baseline"] as const;
