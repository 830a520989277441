import { compareText } from "../model/record.ts";
import type { AddressRange } from "../protocol/chain.ts";
import type { Selector } from "./policy.ts";
import { isInside, parseRange } from "./ranges.ts";
import { itemsOf, type Keys, keysOf, someOf, textOf } from "./values.ts";
import { type Entry, MistakeError } from "./yaml.ts";

// How a policy names allocations and addresses.

export const WORKLOAD_KEYS = ["job", "group", "meta.KEY"];
export const NAMESPACE_KEYS = ["namespace", "namespace.meta.KEY"];
const NAMESPACE_META = "namespace.meta.";
/** Each is held against every allocation that its selector matches. */
const MAX_EXCEPTIONS = 32;

/**
 * Keys and values are sorted, so that selectors which mean the same are the same. `implied` is its namespace if it says
 * nothing of one.
 */
export function readSelector(keys: Keys, implied: string[], publishes: (metaKey: string) => boolean): Selector {
  const entries = [...keys.values()].sort((a, b) => compareText(a.key, b.key));
  const selector: Selector = { namespace: entries.some(({ key }) => key.startsWith(NAMESPACE_META)) ? ["*"] : implied };
  for (const key of ["namespace", "job", "group"] as const) {
    const entry = keys.get(key);
    if (entry !== undefined) selector[key] = readNames(entry);
  }
  for (const entry of entries) {
    const [, ofNamespace, key] = /^(namespace\.)?meta\.(.*)/s.exec(entry.key) ?? [];
    if (key === undefined) continue;
    if (key === "" || key === "__proto__" || !(ofNamespace || publishes(key))) {
      const why = ofNamespace ? "names no key" : `is not published: check it, or run \`serve --meta ${key}\``;
      throw new MistakeError(entry.line, `\`${entry.key}\` ${why}`);
    }
    const field = ofNamespace ? "namespaceMeta" : "meta";
    selector[field] = { ...selector[field], [key]: readNames(entry) };
  }
  const except = keys.get("except");
  if (except !== undefined) selector.except = readExceptions(except, publishes);
  return selector;
}

function readExceptions(except: Entry, publishes: (metaKey: string) => boolean): Selector[] {
  const items = someOf(except, "list selectors, or leave it out");
  if (items.length > MAX_EXCEPTIONS) {
    throw new MistakeError(
      except.line,
      `\`except\` has at most ${MAX_EXCEPTIONS} entries: list jobs as { job: [a, b] }`,
    );
  }
  const shape =
    "`except` takes selectors such as [{ job: api }] out of a selector, and ranges out of a `cidr` beside it";
  return items.map((item) => {
    const keys = keysOf(item, [...NAMESPACE_KEYS, ...WORKLOAD_KEYS], shape);
    if (keys.size === 0)
      throw new MistakeError(item.line, "{} under `except` would leave nobody: name whom to leave out");
    return readSelector(keys, ["*"], publishes);
  });
}

export function readNames(entry: Entry): string[] {
  const names = someOf(entry, 'give a name, or "*" for any').map((item) => {
    const name = textOf(item, `\`${entry.key}\` takes a name, or a list of names`);
    // Nomad allows no space in these two, so such a name would match nothing.
    if ((entry.key === "job" && /\s/.test(name)) || (entry.key === "namespace" && /[\s,]/.test(name))) {
      throw new MistakeError(item.line, `"${name}" is not one name: write [${name.split(/[\s,]+/).join(", ")}]`);
    }
    return name;
  });
  return [...new Set(names)].sort(compareText);
}

export function readRange(cidr: Entry, keys: Keys): AddressRange {
  const except = keys.get("except");
  const other = [...keys.values()].find((entry) => entry !== cidr && entry !== except);
  if (other !== undefined) {
    throw new MistakeError(other.line, `a peer has either \`cidr\` or \`${other.key}\`: make them two peers`);
  }
  const range = parseRange(textOf(cidr.value, "`cidr` takes one range: give each its own peer"), cidr.line);
  const holes = (except === undefined ? [] : itemsOf(except.value)).map((item) => {
    const hole = parseRange(textOf(item, "`except` takes a list of ranges"), item.line);
    if (!isInside(hole, range)) throw new MistakeError(item.line, `${hole} is not a part of ${range}: check both`);
    return hole;
  });
  return { cidr: range, except: holes };
}
