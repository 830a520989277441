import { parseDurationMs } from "../input/duration.ts";
import { nearestName } from "../input/spelling.ts";
import { actionSchema, modeSchema } from "../protocol/chain.ts";
import { NAMESPACE_KEYS, readNames, readRange, readSelector, WORKLOAD_KEYS } from "./peers.ts";
import type { Mistake, Policy, PolicyName, PolicyRule, Selector } from "./policy.ts";
import { parsePort } from "./ports.ts";
import { choiceOf, itemsOf, type Keys, keysOf, requireKnown, someOf, textOf } from "./values.ts";
import { type Entry, MistakeError, readYaml, type Value } from "./yaml.ts";

// The policy format. Wherever a slip could allow more than was meant, it is refused rather than given a meaning.

const TOP_KEYS = ["select", "ingress", "egress", "mode", "maxStale", "tier", "priority"];
const PEER_KEYS = [...NAMESPACE_KEYS, ...WORKLOAD_KEYS, "cidr", "except", "node"];
/** An agent shows that it is current by asking six times in this span. */
const MIN_STALE_MS = 5_000;
/** The kernel keeps the time, and has room for little more. */
const MAX_STALE_MS = 7 * 86_400_000;
/** Each is held against the cluster's allocations, on the replica that also writes the feed. */
const MAX_SELECTORS = 256;
const MAX_MISTAKES = 20;
const PRIORITY = { usual: 100, most: 1_000 };

export interface ParseContext extends PolicyName {
  /** Whether the records carry this `meta` key. */
  publishes(metaKey: string): boolean;
  /** The one namespace in which a policy may have a `tier`. */
  operatorNamespace: string;
}

export interface Parsed {
  /** Null if there is any mistake. */
  policy: Policy | null;
  /** The first of each part, in the order of their lines. */
  mistakes: Mistake[];
  /** What could be read in spite of them, if that says whom it governs, and in which direction. */
  incomplete: Policy | null;
}

export function parsePolicy(text: string, context: ParseContext): Parsed {
  const parser = new Parser(context);
  const policy = parser.attempt(() => parser.policy(readYaml(text)));
  const mistakes = parser.mistakes.sort((a, b) => (a.line ?? 0) - (b.line ?? 0)).slice(0, MAX_MISTAKES);
  if (mistakes.length === 0) return { policy, mistakes, incomplete: null };
  return { policy: null, mistakes, incomplete: policy && { ...policy, incomplete: true } };
}

class Parser {
  readonly mistakes: Mistake[] = [];
  readonly #context: ParseContext;
  #isCluster = false;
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
    if (root.kind !== "map") {
      throw new MistakeError(
        root.line,
        "a policy has `select`, and `ingress` or `egress`, as in `select: { job: db }`",
      );
    }
    const keys = new Map(root.entries.map((entry) => [entry.key, entry]));
    const hasDirection = keys.has("ingress") || keys.has("egress");
    if (!keys.has("select") || !hasDirection) {
      // The missing key is usually there, misspelt.
      for (const entry of root.entries) requireKnown(entry, TOP_KEYS);
      const missing = keys.has("select")
        ? "it has neither `ingress` nor `egress`: `ingress: []` lets nobody in"
        : "`select` is missing: name whom it governs, or write `select: {}` for all";
      throw new MistakeError(root.line, missing);
    }
    for (const entry of root.entries) this.attempt(() => requireKnown(entry, TOP_KEYS));
    const part = <T>(key: string, read: (entry: Entry) => T): T | null => {
      const entry = keys.get(key);
      return entry === undefined ? null : this.attempt(() => read(entry));
    };
    const cluster = this.#cluster(keys);
    const select = part("select", (entry) => this.#select(entry));
    const rest = {
      ingress: part("ingress", (entry) => this.#rules(entry, "from")),
      egress: part("egress", (entry) => this.#rules(entry, "to")),
      mode: part("mode", (entry) => choiceOf(entry, modeSchema.options)) ?? "enforce",
      maxStaleMs: part("maxStale", readMaxStale),
    };
    return select && { namespace: this.#context.namespace, name: this.#context.name, select, ...rest, ...cluster };
  }

  /** Without its place among the others a cluster policy has no meaning, so a mistake here ends the reading. */
  #cluster(keys: Keys): Pick<Policy, "tier" | "priority"> {
    const [tier, priority] = [keys.get("tier"), keys.get("priority")];
    const { namespace, operatorNamespace } = this.#context;
    if (tier === undefined) {
      const message = "`priority` orders cluster policies, which have a `tier`. A team's policies only add up";
      if (priority !== undefined) this.mistakes.push({ line: priority.line, message });
      return {};
    }
    if (namespace !== operatorNamespace) {
      const where = `only in the operator's namespace, ${operatorNamespace}, and this is ${namespace}`;
      const fix = `apply it with --namespace ${operatorNamespace}`;
      throw new MistakeError(tier.line, `a policy with a \`tier\` is valid ${where}: ${fix}`);
    }
    this.#isCluster = true;
    return {
      tier: choiceOf(tier, ["admin", "baseline"]),
      priority: priority ? readPriority(priority) : PRIORITY.usual,
    };
  }

  #select({ value, line }: Entry): Selector {
    const { namespace, publishes } = this.#context;
    const allowed = [...(this.#isCluster ? NAMESPACE_KEYS : []), ...WORKLOAD_KEYS, "except"];
    const keys = keysOf(value, allowed, "`select` takes a selector such as { job: db }, or {} for all");
    if (!this.#isCluster) return readSelector(keys, [namespace], publishes);
    const select = readSelector(keys, [], publishes);
    if (select.namespace.length === 0) {
      throw new MistakeError(line, 'a cluster policy\'s `select` needs `namespace`: write `namespace: "*"` for all');
    }
    // No pattern matches the operator's namespace, where the service and the agents run.
    if (select.namespace.includes(namespace)) return select;
    return { ...select, except: [...(select.except ?? []), { namespace: [namespace] }] };
  }

  #rules({ key, value, line }: Entry, peersKey: string): PolicyRule[] {
    const items = value.kind === "nothing" ? [] : itemsOf(value);
    if (this.#isCluster && items.length === 0) {
      const fix = `to deny everything, write \`${key}: [{ action: deny, ${peersKey}: [any] }]\``;
      this.mistakes.push({
        line,
        message: `\`${key}\` is empty, and a cluster policy closes nothing by itself: ${fix}`,
      });
    } else if (value.kind === "nothing") {
      this.mistakes.push({
        line,
        message: `\`${key}\` is empty: write \`${key}: []\` to allow nothing, or give it rules`,
      });
    }
    return items.flatMap((item) => {
      const before = this.mistakes.length;
      const rule = this.attempt(() => this.#rule(item, peersKey));
      // A faulty rule allows nothing. One that denies still denies as much as could be read.
      return rule !== null && (this.mistakes.length === before || rule.action === "deny") ? rule : [];
    });
  }

  #rule(rule: Value, peersKey: string): PolicyRule {
    const example = `\`${peersKey}: [{ job: api }]\``;
    const allowed = [peersKey, "ports", ...(this.#isCluster ? ["action"] : [])];
    const keys = keysOf(rule, allowed, `a rule has ${example}, and may have \`ports\``);
    const [peers, ports, action] = [keys.get(peersKey), keys.get("ports"), keys.get("action")];
    if (peers === undefined) {
      const fix = ports === undefined ? `add ${example}` : `add ${example}, or drop the dash before \`ports\``;
      throw new MistakeError(rule.line, `this rule has no \`${peersKey}\`, which never means everyone: ${fix}`);
    }
    const parsed: PolicyRule = { line: rule.line, selectors: [], ranges: [], ports: null };
    if (action !== undefined) parsed.action = choiceOf(action, actionSchema.options);
    for (const peer of someOf(peers, `name a peer, as in ${example}`)) this.attempt(() => this.#addPeer(peer, parsed));
    if (ports !== undefined) {
      parsed.ports = someOf(ports, "list some, or leave it out to allow every port").flatMap(
        (port) => this.attempt(() => parsePort(textOf(port, "a port is written as 5432 or 53/udp"), port.line)) ?? [],
      );
    }
    const labelled = parsed.ports?.find((port) => "label" in port);
    const what = parsed.ranges.length > 0 ? "a CIDR" : parsed.nodes || parsed.ownNode ? "a node" : null;
    if (labelled !== undefined && peersKey === "to" && what && parsed.selectors.length === 0 && !parsed.any) {
      throw new MistakeError(labelled.line, `${what} has no port with the label "${labelled.label}": write its number`);
    }
    return parsed;
  }

  #addPeer(peer: Value, rule: PolicyRule): void {
    const word = peer.kind === "text" ? peer.text.trim() : "";
    if (word === "any" || word === "own-node") {
      rule[word === "any" ? "any" : "ownNode"] = true;
      return;
    }
    const meant = word === "" ? null : nearestName(word, ["any", "own-node"]);
    const shape = "a peer is written as { job: api } or { cidr: 10.9.0.0/16 }, or is { node: NAME }, own-node or any";
    const keys = keysOf(peer, PEER_KEYS, meant === null ? shape : `"${word}" is not a peer: did you mean ${meant}?`);
    const [cidr, node] = [keys.get("cidr"), keys.get("node")];
    if (cidr !== undefined) rule.ranges.push(readRange(cidr, keys));
    else if (node !== undefined) {
      const other = [...keys.values()].find((entry) => entry !== node);
      if (other)
        throw new MistakeError(other.line, `a peer has either \`node\` or \`${other.key}\`: make them two peers`);
      rule.nodes = [...(rule.nodes ?? []), ...readNames(node)];
    } else if (++this.#peerSelectors <= MAX_SELECTORS) {
      const { namespace, publishes } = this.#context;
      rule.selectors.push(readSelector(keys, this.#isCluster ? [] : [namespace], publishes));
    } else if (this.#peerSelectors === MAX_SELECTORS + 1) {
      throw new MistakeError(peer.line, `a policy has at most ${MAX_SELECTORS} peers: list jobs as { job: [a, b] }`);
    }
  }
}

function readPriority({ value, line }: Entry): number {
  const shape = `\`priority\` is a whole number from 0 to ${PRIORITY.most}, and the lower comes first`;
  const text = textOf(value, shape);
  if (!/^(0|[1-9]\d*)$/.test(text) || Number(text) > PRIORITY.most) throw new MistakeError(line, shape);
  return Number(text);
}

function readMaxStale({ value, line }: Entry): number {
  const shape = "`maxStale` is a duration from 5s to 7d, with its unit, such as 90s or 5m";
  const ms = parseDurationMs(textOf(value, shape));
  if (ms === null || ms < MIN_STALE_MS || ms > MAX_STALE_MS) throw new MistakeError(line, shape);
  return ms;
}
