// The page loads this file, so it imports no package.

/** What governs in a Variable's name, in words. */
export const IN_FORCE = {
  latest: "it is in force as written",
  "last-valid": "its last valid version stands",
  "readable-part": "it has never been valid, and is in force without its faulty rules",
  nothing: "it governs nothing",
} as const;

export type InForce = keyof typeof IN_FORCE;
