import type { Logger } from "pino";
import type { Registration } from "../evidence/evidence.ts";
import type { Node } from "../model/record.ts";
import type { Meter } from "../util/meter.ts";
import type { Monitor } from "./monitor.ts";

/** A source translates one outside API into evidence. It reports whole sets, and reports nothing while it fails. */
export interface Source {
  readonly monitor: Monitor;
  run(signal: AbortSignal): Promise<void>;
}

/** What every source is given. */
export interface SourceContext {
  log: Logger;
  meter: Meter;
  /** To be called when the source's status has changed. */
  statusChanged: () => void;
}

export interface ClusterNode {
  node: Node;
  down: boolean;
  /** Changes when anything about the node does. */
  version: number;
}

export interface ConsulNode {
  name: string;
  datacenter: string | undefined;
}

/** One provider's registrations, by allocation. */
export type Registrations = Map<string, Registration[]>;
