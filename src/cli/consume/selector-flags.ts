import type { Command } from "commander";
import { parseSelector } from "../../client/select.ts";
import type { SelectorQuery } from "../../model/selector.ts";
import { flag } from "../flags.ts";

const SELECTORS: Record<keyof SelectorQuery, string> = {
  namespace: "namespace; all when omitted",
  job: "job ID, or the ID of its parent job",
  group: "task group",
  node: "node ID or name",
  service: "service name",
  tag: "tag of a service",
  state: "starting, running, stopping or disconnected",
  ip: "address or CIDR",
};

export type SelectorFlags = Partial<Record<keyof SelectorQuery, string[]>>;

/** Their variables say SELECT, because ALLOCWATCH_IP is what `exec` sets and ALLOCWATCH_NODE is `nft`'s own node. */
export function addSelectorFlags(command: Command): Command {
  for (const [key, description] of Object.entries(SELECTORS)) {
    command.addOption(
      flag(`--${key} <${key}>`, description)
        .env(`ALLOCWATCH_SELECT_${key.toUpperCase()}`)
        .argParser((value, earlier: string[] = []) => [...earlier, value])
        .helpGroup("Selectors (repeat one for or; * matches any text):"),
    );
  }
  return command;
}

export function selectorFrom(flags: SelectorFlags): SelectorQuery {
  return parseSelector(Object.fromEntries(Object.entries(flags).filter(([key]) => key in SELECTORS)), "the selector");
}
