import { homedir } from "node:os";
import { join } from "node:path";
import { variable } from "../flags.ts";

/** Where to keep the history when `--data-dir` does not say. `cluster` tells one Nomad from another. */
export function defaultDataDir(cluster: string): string {
  // Nomad's comes first, because a raw_exec task inherits the variables of Nomad's own systemd unit.
  const allocation = variable("NOMAD_ALLOC_DIR");
  if (allocation !== undefined) return join(allocation, "data", "allocwatch");
  const [ofUnit] = variable("STATE_DIRECTORY")?.split(":") ?? [];
  if (ofUnit !== undefined) return ofUnit;
  // One user may watch several clusters, whose histories must not mix.
  const state = variable("XDG_STATE_HOME") ?? join(homedir(), ".local", "state");
  return join(state, "allocwatch", cluster.replace(/^\w+:\/+/, "").replace(/[^\w.-]+/g, "_"));
}
