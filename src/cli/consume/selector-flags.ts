import { type Command, InvalidArgumentError, type Option } from "commander";
import { parseSelector } from "../../client/select.ts";
import type { SelectorQuery } from "../../model/selector.ts";
import { type KeyName, SELECTOR_KEYS } from "../../model/selector-keys.ts";
import { flag } from "../flags.ts";

export type SelectorFlags = Partial<Record<KeyName, string[]>> & { meta?: Record<string, string[]> };

export function addSelectorFlags(command: Command): Command {
  for (const [name, { description, value }] of Object.entries(SELECTOR_KEYS)) {
    // `--ready` alone means `--ready true`.
    const isSwitch = value.safeParse(true).success;
    const option = selectorFlag(name, isSwitch ? "[true|false]" : `<${name}>`, description);
    if (isSwitch) option.preset("true");
    command.addOption(option.argParser((text, earlier: string[] = []) => [...earlier, text]));
  }
  return command.addOption(
    selectorFlag("meta", "<key=value>", "Value of a meta key that `serve` publishes").argParser(addMeta),
  );
}

/** Its variable starts with ALLOCWATCH_SELECT_, because `exec` sets ALLOCWATCH_IP and `nft` reads ALLOCWATCH_NODE. */
export function selectorFlag(name: string, argument: string, description: string): Option {
  const help = description.replace(/^./, (letter) => letter.toLowerCase()).replace(/`(service|tag)`/g, "--$1");
  return flag(`--${name} ${argument}`, help)
    .env(`ALLOCWATCH_SELECT_${name.toUpperCase()}`)
    .helpGroup("Selectors (repeat one for or; * matches any text):");
}

function addMeta(text: string, earlier: Record<string, string[]> = {}): Record<string, string[]> {
  const [, key, value = ""] = /^([^=]+)=(.*)$/s.exec(text) ?? [];
  if (key === undefined) throw new InvalidArgumentError("Give KEY=VALUE, or KEY=* for any value.");
  const name = `meta.${key}`;
  return { ...earlier, [name]: [...(earlier[name] ?? []), value] };
}

export function selectorFrom(flags: SelectorFlags): SelectorQuery {
  const given = Object.entries(flags).filter(([name]) => name in SELECTOR_KEYS);
  return parseSelector({ ...Object.fromEntries(given), ...flags.meta }, "the selector");
}
