// The timing of a rule with `maxStale`, each as a share of it.

/** An update is what shows an agent that it is current, so one comes at least this often. */
export const UPDATE_EVERY = 1 / 6;
/** Renewing takes a process in each namespace, so the agent waits until only this much is left. */
export const RENEW_AT = 1 / 3;
