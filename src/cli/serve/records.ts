import { type Command, InvalidArgumentError } from "commander";
import type { ResolveSettings } from "../../evidence/evidence.ts";
import { type Cidr, parseCidr } from "../../model/ip.ts";
import { JobReader } from "../../sources/nomad/job.ts";
import type { WatcherOptions } from "../../watcher/watcher.ts";
import { flag } from "../flags.ts";

// What `serve` puts in a record.

export interface RecordFlags {
  nodeScoped?: Cidr[];
  clusterScoped?: Cidr[];
  meta?: string[];
}

export function addRecordFlags(command: Command): Command {
  return command
    .addOption(flag("--meta <key>", "a key of jobs' meta to publish; * is any text (repeatable)").argParser(metaKeys))
    .addOption(flag("--node-scoped <cidr>", "a range that repeats on every node (repeatable)").argParser(cidrs))
    .addOption(flag("--cluster-scoped <cidr>", "a range that is unique in the cluster (repeatable)").argParser(cidrs));
}

export function recordOptions(flags: RecordFlags): Pick<WatcherOptions, "scopes" | "jobs"> {
  return { scopes: scopes(flags), jobs: new JobReader(flags.meta ?? []) };
}

function metaKeys(text: string, earlier: string[] = []): string[] {
  const keys = text.split(/[\s,]+/).filter((key) => key !== "");
  if (keys.length === 0 || keys.some((key) => /[="']/.test(key))) {
    throw new InvalidArgumentError("Give a key without its value or quotes, such as role or team_*.");
  }
  return [...earlier, ...keys];
}

function cidrs(text: string, earlier: Cidr[] = []): Cidr[] {
  const ranges = text.split(/[\s,]+/).map(parseCidr);
  if (!ranges.every((range) => range !== null)) throw new InvalidArgumentError("Give a CIDR such as 10.88.0.0/16.");
  return [...earlier, ...ranges];
}

function scopes({ nodeScoped = [], clusterScoped = [] }: RecordFlags): ResolveSettings["scopes"] {
  return [
    ...nodeScoped.map((cidr) => ({ cidr, scope: "node" as const })),
    ...clusterScoped.map((cidr) => ({ cidr, scope: "cluster" as const })),
  ].sort((a, b) => b.cidr[1] - a.cidr[1]);
}
