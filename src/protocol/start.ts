// The gate loads this file at every start of an allocation, so it imports no package.

/**
 * The longest that a task waits at the gate for its rules to be in force at both ends. It is short because Nomad sets
 * up one group's network at a time, so the groups behind it wait too.
 */
export const START_WAIT_MS = 5_000;
