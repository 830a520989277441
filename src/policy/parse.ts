import { parseDurationMs } from "../input/duration.ts";
import { nearestName } from "../input/spelling.ts";
import { compareText } from "../model/record.ts";
import type { AddressRange } from "../protocol/chain.ts";
import type { Mistake, Policy, PolicyName, PolicyRule, Selector } from "./policy.ts";
import { parsePort } from "./ports.ts";
import { isInside, parseRange } from "./ranges.ts";
import { type Entry, MistakeError, readYaml, type Value } from "./yaml.ts";

// The policy format. Wherever a slip could allow more than was meant, it is refused rather than given a meaning.

const TOP_KEYS = ["select", "ingress", "egress", "mode", "maxStale"];
const SELECT_KEYS = ["job", "group", "meta.KEY"];
const PEER_KEYS = ["namespace", ...SELECT_KEYS, "cidr", "except"];
/** An agent shows that it is current by asking six times in this span. */
const MIN_STALE_MS = 5_000;
/** The kernel keeps the time, and has room for little more. */
const MAX_STALE_MS = 7 * 86_400_000;
/** Each is held against the cluster's allocations, on the replica that also writes the feed. */
const MAX_SELECTORS = 256;
const MAX_MISTAKES = 20;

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
  ["protocol", "the protocol goes with the port, as in `ports: [53/udp]`"],
  ["<<", "YAML's merge key is not supported, so write the keys out"],
]);

export interface ParseContext extends PolicyName {
  /** Whether the records carry this `meta` key. */
  publishes(metaKey: string): boolean;
}

/** Gives the policy, or else its mistakes: the first of each part, in the order of their lines. */
export function parsePolicy(text: string, context: ParseContext): { policy: Policy | null; mistakes: Mistake[] } {
  const parser = new Parser(context);
  const policy = parser.attempt(() => parser.policy(readYaml(text)));
  const mistakes = parser.mistakes.sort((a, b) => (a.line ?? 0) - (b.line ?? 0)).slice(0, MAX_MISTAKES);
  return { policy: mistakes.length === 0 ? policy : null, mistakes };
}

class Parser {
  readonly mistakes: Mistake[] = [];
  readonly #context: ParseContext;
  #peerSelectors = 0;

  constructor(context: ParseContext) {
    this.#context = context;
  }

  /** Notes a mistake and goes on, so that one run shows several. */
  attempt<T>(read: () => T): T | null {
    try {
      return read();
    } catch (error) {
      if (!(error instanceof MistakeError)) throw error;
      this.mistakes.push({ line: error.line, message: error.message });
      return null;
    }
  }

  policy(root: Value): Policy | null {
    const keys = keysOf(
      root,
      TOP_KEYS,
      "a policy has `select`, and `ingress` or `egress`, as in `select: { job: db }`",
    );
    if (!keys.has("select")) {
      throw new MistakeError(root.line, "`select` is missing: name whom it governs, or write `select: {}` for all");
    }
    if (!keys.has("ingress") && !keys.has("egress")) {
      throw new MistakeError(root.line, "it has neither `ingress` nor `egress`: `ingress: []` lets nobody in");
    }
    const part = <T>(key: string, read: (entry: Entry) => T): T | null => {
      const entry = keys.get(key);
      return entry === undefined ? null : this.attempt(() => read(entry));
    };
    const select = part("select", ({ value }) =>
      this.#selector(keysOf(value, SELECT_KEYS, "`select` takes a selector such as { job: db }, or {} for all")),
    );
    const rest = {
      ingress: part("ingress", (entry) => this.#rules(entry, "from")),
      egress: part("egress", (entry) => this.#rules(entry, "to")),
      mode: part("mode", readMode) ?? "enforce",
      maxStaleMs: part("maxStale", readMaxStale),
    };
    return select && { namespace: this.#context.namespace, name: this.#context.name, select, ...rest };
  }

  #rules({ key, value, line }: Entry, peersKey: string): PolicyRule[] {
    if (value.kind === "nothing") {
      throw new MistakeError(line, `\`${key}\` is empty: write \`${key}: []\` to allow nothing, or give it rules`);
    }
    return itemsOf(value).flatMap((rule) => this.attempt(() => this.#rule(rule, peersKey)) ?? []);
  }

  #rule(rule: Value, peersKey: string): PolicyRule {
    const example = `\`${peersKey}: [{ job: api }]\``;
    const keys = keysOf(rule, [peersKey, "ports"], `a rule has ${example}, and may have \`ports\``);
    const [peers, ports] = [keys.get(peersKey), keys.get("ports")];
    if (peers === undefined) {
      const fix = ports === undefined ? `add ${example}` : `add ${example}, or drop the dash before \`ports\``;
      throw new MistakeError(rule.line, `this rule has no \`${peersKey}\`, which never means everyone: ${fix}`);
    }
    const parsed: PolicyRule = { line: rule.line, selectors: [], ranges: [], ports: null };
    for (const peer of someOf(peers, `name a peer, as in ${example}`)) {
      this.attempt(() => {
        const keys = keysOf(peer, PEER_KEYS, "a peer is written as { job: api } or { cidr: 10.9.0.0/16 }");
        if (keys.has("cidr") || keys.has("except")) parsed.ranges.push(readRange(keys, peer.line));
        else if (++this.#peerSelectors !== MAX_SELECTORS + 1) parsed.selectors.push(this.#selector(keys));
        else
          throw new MistakeError(
            peer.line,
            `a policy has at most ${MAX_SELECTORS} peers: list jobs as { job: [a, b] }`,
          );
      });
    }
    if (ports !== undefined) {
      parsed.ports = someOf(ports, "list some, or leave it out to allow every port").flatMap(
        (port) => this.attempt(() => parsePort(textOf(port, "a port is written as 5432 or 53/udp"), port.line)) ?? [],
      );
    }
    const labelled = parsed.ports?.find((port) => "label" in port);
    if (labelled !== undefined && peersKey === "to" && parsed.ranges.length > 0 && parsed.selectors.length === 0) {
      throw new MistakeError(labelled.line, `a CIDR has no port with the label "${labelled.label}": write its number`);
    }
    return parsed;
  }

  /** Keys and values are sorted, so that selectors which mean the same are the same. */
  #selector(keys: Map<string, Entry>): Selector {
    const selector: Selector = { namespace: [this.#context.namespace] };
    for (const key of ["namespace", "job", "group"] as const) {
      const entry = keys.get(key);
      if (entry !== undefined) selector[key] = readNames(entry);
    }
    for (const entry of [...keys.values()].sort((a, b) => compareText(a.key, b.key))) {
      if (!entry.key.startsWith("meta.")) continue;
      const key = entry.key.slice("meta.".length);
      if (key === "" || key === "__proto__" || !this.#context.publishes(key)) {
        throw new MistakeError(
          entry.line,
          `\`${entry.key}\` is not published: check it, or run \`serve --meta ${key}\``,
        );
      }
      selector.meta = { ...selector.meta, [key]: readNames(entry) };
    }
    return selector;
  }
}

function keysOf(value: Value, allowed: string[], shape: string): Map<string, Entry> {
  if (value.kind !== "map") throw new MistakeError(value.line, shape);
  for (const entry of value.entries) {
    if (!allowed.includes(entry.key.replace(/^meta\..*/s, "meta.KEY"))) {
      throw new MistakeError(entry.line, `unknown key \`${entry.key}\`: ${fixForKey(entry, allowed)}`);
    }
  }
  return new Map(value.entries.map((entry) => [entry.key, entry]));
}

function fixForKey({ key, value }: Entry, allowed: string[]): string {
  const [head = "", ...tail] = key.split(".");
  const meant = nearestName(
    head,
    allowed.map((name) => name.replace(".KEY", "")),
  );
  const hint = HINTS.get(key);
  if (hint !== undefined) return hint;
  if (meant !== null) return `did you mean \`${[meant, ...tail].join(".")}\`?`;
  if (key.includes(":")) return `put a space after the colon, as in \`${key.replace(":", ": ")}\``;
  if (value.kind === "nothing" && allowed.includes("job"))
    return `for several values, write a list such as [api, ${key}]`;
  return `the keys here are ${allowed.join(", ")}`;
}

/** One value may stand where a list belongs. */
function itemsOf(value: Value): Value[] {
  return value.kind === "list" ? value.items : [value];
}

/** In Kubernetes an empty list means everything, and to most readers nothing. So here it is a mistake. */
function someOf({ key, value, line }: Entry, fix: string): Value[] {
  const items = value.kind === "nothing" ? [] : itemsOf(value);
  if (items.length === 0) throw new MistakeError(line, `\`${key}\` is empty: ${fix}`);
  return items;
}

function textOf(value: Value, shape: string): string {
  if (value.kind !== "text" || value.text.trim() === "") throw new MistakeError(value.line, shape);
  if (/[“”‘’]/.test(value.text)) throw new MistakeError(value.line, `${value.text} has curly quotes: type plain ones`);
  return value.text.trim();
}

function readNames(entry: Entry): string[] {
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

function readRange(keys: Map<string, Entry>, line: number): AddressRange {
  const [cidr, except] = [keys.get("cidr"), keys.get("except")];
  if (cidr === undefined) throw new MistakeError(line, "`except` takes ranges out of a `cidr`: put it beside one");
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

function readMode({ value, line }: Entry): Policy["mode"] {
  const mode = textOf(value, "`mode` is enforce or audit");
  if (mode === "enforce" || mode === "audit") return mode;
  throw new MistakeError(
    line,
    `"${mode}" is not a mode: write ${nearestName(mode, ["enforce", "audit"]) ?? "enforce or audit"}`,
  );
}

function readMaxStale({ value, line }: Entry): number {
  const shape = "`maxStale` is a duration from 5s to 7d, with its unit, such as 90s or 5m";
  const ms = parseDurationMs(textOf(value, shape));
  if (ms === null || ms < MIN_STALE_MS || ms > MAX_STALE_MS) throw new MistakeError(line, shape);
  return ms;
}
