import { type Command, InvalidArgumentError } from "commander";
import type { Rules } from "../../evidence/resolve.ts";
import { type Cidr, parseCidr } from "../../model/ip.ts";
import type { WatcherOptions } from "../../watcher/watcher.ts";
import { flag } from "../flags.ts";

// What `serve` puts in a record.

export interface RecordFlags {
  nodeScoped?: Cidr[];
  clusterScoped?: Cidr[];
}

export function addRecordFlags(command: Command): Command {
  return command
    .addOption(flag("--node-scoped <cidr>", "a range that repeats on every node (repeatable)").argParser(cidrs))
    .addOption(flag("--cluster-scoped <cidr>", "a range that is unique in the cluster (repeatable)").argParser(cidrs));
}

export function recordOptions(flags: RecordFlags): Pick<WatcherOptions, "scopes"> {
  return { scopes: scopes(flags) };
}

function cidrs(text: string, earlier: Cidr[] = []): Cidr[] {
  const ranges = text.split(/[\s,]+/).map(parseCidr);
  if (!ranges.every((range) => range !== null)) throw new InvalidArgumentError("Give a CIDR such as 10.88.0.0/16.");
  return [...earlier, ...ranges];
}

function scopes({ nodeScoped = [], clusterScoped = [] }: RecordFlags): Rules["scopes"] {
  return [
    ...nodeScoped.map((cidr) => ({ cidr, scope: "node" as const })),
    ...clusterScoped.map((cidr) => ({ cidr, scope: "cluster" as const })),
  ].sort((a, b) => b.cidr[1] - a.cidr[1]);
}
