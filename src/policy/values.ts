import { nearestName } from "../input/spelling.ts";
import { type Entry, MistakeError, type Value } from "./yaml.ts";

// The shapes that recur in a policy: keys, lists and words.

/** Keys that people bring from elsewhere, or put in the wrong place. */
const HINTS = new Map([
  ["meta", "write each key in full, as in `meta.role: scraper`"],
  ["namespace", "a policy governs the namespace of its Variable, which `--namespace` chooses"],
  ["name", "a policy takes its name from its Variable, which the file's name or `--name` chooses"],
  ["apiVersion", "this is not Kubernetes' format: a policy starts with `select`"],
  ["service", "services are not known before an allocation starts, so select by `job`, `group` or `meta.KEY`"],
  ["ports", "it belongs to a rule, so indent it like that rule's `from` or `to`"],
  ["from", "it belongs to a rule under `ingress`; a rule under `egress` has `to`"],
  ["to", "it belongs to a rule under `egress`; a rule under `ingress` has `from`"],
  ["action", "only the rules of a cluster policy, which has a `tier`, take one. A team's rules all allow"],
  ["protocol", "the protocol goes with the port, as in `ports: [53/udp]`"],
  ["<<", "YAML's merge key is not supported, so write the keys out"],
]);

export type Keys = Map<string, Entry>;

export function keysOf(value: Value, allowed: string[], shape: string): Keys {
  if (value.kind !== "map") throw new MistakeError(value.line, shape);
  for (const entry of value.entries) requireKnown(entry, allowed);
  return new Map(value.entries.map((entry) => [entry.key, entry]));
}

export function requireKnown(entry: Entry, allowed: string[]): void {
  if (allowed.includes(entry.key.replace(/^((?:namespace\.)?meta)\..*/s, "$1.KEY"))) return;
  throw new MistakeError(entry.line, `unknown key \`${entry.key}\`: ${fixForKey(entry, allowed)}`);
}

function fixForKey({ key, value }: Entry, allowed: string[]): string {
  const [head = "", ...tail] = key.split(".");
  const hint = HINTS.get(head === "namespace" && !allowed.includes(head) ? head : key);
  if (hint !== undefined) return hint;
  if (head === "namespace") return "a namespace's meta is written `namespace.meta.KEY`";
  const meant = nearestName(
    head,
    allowed.map((name) => name.replace(/\..*/, "")),
  );
  if (meant !== null) return `did you mean \`${[meant, ...tail].join(".")}\`?`;
  if (key.includes(":")) return `put a space after the colon, as in \`${key.replace(":", ": ")}\``;
  if (value.kind === "nothing" && allowed.includes("job"))
    return `for several values, write a list such as [api, ${key}]`;
  return `the keys here are ${allowed.join(", ")}`;
}

/** One value may stand where a list belongs. */
export function itemsOf(value: Value): Value[] {
  return value.kind === "list" ? value.items : [value];
}

/** In Kubernetes an empty list means everything, and to most readers nothing. So here it is a mistake. */
export function someOf({ key, value, line }: Entry, fix: string): Value[] {
  const items = value.kind === "nothing" ? [] : itemsOf(value);
  if (items.length === 0) throw new MistakeError(line, `\`${key}\` is empty: ${fix}`);
  return items;
}

export function textOf(value: Value, shape: string): string {
  if (value.kind !== "text" || value.text.trim() === "") throw new MistakeError(value.line, shape);
  if (/[“”‘’]/.test(value.text)) throw new MistakeError(value.line, `${value.text} has curly quotes: type plain ones`);
  return value.text.trim();
}

/** The value of a key that takes one of a few words. */
export function choiceOf<const Word extends string>({ key, value, line }: Entry, words: readonly Word[]): Word {
  const choices = `${words.slice(0, -1).join(", ")} or ${words.at(-1)}`;
  const text = textOf(value, `\`${key}\` is ${choices}`);
  const word = words.find((each) => each === text);
  if (word !== undefined) return word;
  const article = /^[aeiou]/.test(key) ? "an" : "a";
  throw new MistakeError(line, `"${text}" is not ${article} ${key}: write ${nearestName(text, words) ?? choices}`);
}
