/** The report of an agent that enforces, and has no rules yet. */
export const REPORT = {
  enforcing: true,
  index: null,
  version: null,
  gate: true,
  addresses: [],
  guards: [],
  unenforced: [],
  error: null,
};
