import type { Lab } from "../lab/lab.ts";

export interface Section {
  /** Makes what `run` is given. */
  rig?: (lab: Lab) => Promise<unknown>;
  /** It takes too long for a routine run. */
  onlyWhenNamed?: true;
  run(rig: unknown): Promise<void>;
}
