import { z } from "zod";
import { matchesParts } from "../util/glob.ts";
import { canonicalIp, familyOf, inAnyCidr, parseCidr } from "./ip.ts";
import { publishesMeta } from "./meta.ts";
import { type Allocation, allocationSchema, isReady, type Service } from "./record.ts";
import type { Unread } from "./status.ts";

// The table of selector keys. The HTTP parameters, the library's type, the flags, the feed's indexes and `stale` are
// all derived from it, so a new key is one row here.

/** A source whose failure affects only some selections. Every key depends on Nomad. */
export type OptionalSource = "consul" | "agents" | "checks";

/** Whether a text is one of the values that were asked for. */
export type Wanted = (text: string) => boolean;

export interface SelectorKey {
  description: string;
  /** The schema of one value. */
  value: z.ZodType<string>;
  /** How values are compared, if not as names in which `*` matches any text. */
  compile?(values: string[]): Wanted;
  /** Absent for a key that only a registration can match. */
  matches?(record: Allocation, wanted: Wanted): boolean;
  /** Beside a key that only a registration can match, one registration must pass this test for every key. */
  matchesService?(service: Service, wanted: Wanted, record: Allocation): boolean;
  /** Whether an allocation that cannot be read may match. Absent if it always may. */
  mayMatch?(unread: Unread, wanted: Wanted): boolean;
  index?: {
    /** The entries under which a record is filed. Each is part of its JSON, which lets the stored log be skimmed. */
    entries(record: Allocation): string[];
    /** The entries that hold every match of a value; null if they cannot be listed. */
    lookup(value: string): string[] | null;
  };
  /** While one of these fails, a record may match without our knowing. */
  sources: OptionalSource[];
}

const MAX_LENGTH = 512;

export const nameSchema = z.string().min(1, "is empty").max(MAX_LENGTH, `is longer than ${MAX_LENGTH} characters`);

function oneOf<const T extends string>(options: T[]): z.ZodType<T, T> {
  return z.enum(options, `must be one of ${options.join(", ")}`);
}

/** The library gives a boolean, and a URL or a flag gives its text. */
const booleanSchema = z.preprocess(
  (given: boolean | "true" | "false") => (typeof given === "boolean" ? String(given) : given),
  z.enum(["true", "false"], "must be true or false"),
);

function byName(entries: (record: Allocation) => string[]): SelectorKey["index"] {
  return { entries, lookup: (value) => (value.includes("*") ? null : [value]) };
}

/** Neighbouring addresses share an entry, because an entry for each address would take more memory than it saves time. */
function neighbourhood(ip: string): string {
  return ip.slice(0, familyOf(ip) === 4 ? ip.lastIndexOf(".") + 1 : -2);
}

/** Those of one address, or of an IPv4 range up to a /16, which has 256. */
function neighbourhoodsOf(range: string): string[] | null {
  const cidr = parseCidr(range);
  if (cidr === null) return null;
  const [start, bits] = cidr;
  if (start.kind() === "ipv6") return bits === 128 ? [neighbourhood(canonicalIp(start.toString()) ?? "")] : null;
  if (bits < 16) return null;
  const [a, b, c = 0] = start.toByteArray();
  const count = 2 ** Math.max(0, 24 - bits);
  return Array.from({ length: count }, (_, n) => `${a}.${b}.${c - (c % count) + n}.`);
}

/** A periodic or dispatched job's ID is its parent's, a slash and a suffix. */
function parentOf(job: string): string {
  return job.replace(/\/[^/]*$/, "");
}

export const SELECTOR_KEYS = {
  /** All namespaces when omitted. */
  namespace: {
    description: "Namespace; all when omitted",
    value: nameSchema,
    matches: ({ namespace }, wanted) => wanted(namespace),
    mayMatch: ({ namespace }, wanted) => namespace === null || wanted(namespace),
    index: byName(({ namespace }) => [namespace]),
    sources: [],
  },
  /** A job's ID, or its parent's. */
  job: {
    description: "Job ID, or the ID of its parent job",
    value: nameSchema,
    matches: ({ job, parentJob }, wanted) => wanted(job) || (parentJob !== null && wanted(parentJob)),
    mayMatch: ({ job }, wanted) => job === null || wanted(job) || wanted(parentOf(job)),
    index: byName(({ job, parentJob }) => (parentJob === null ? [job] : [job, parentJob])),
    sources: [],
  },
  group: {
    description: "Task group",
    value: nameSchema,
    matches: ({ group }, wanted) => wanted(group),
    mayMatch: ({ group }, wanted) => group === null || wanted(group),
    sources: [],
  },
  /** A node's ID or name. */
  node: {
    description: "Node ID or name",
    value: nameSchema,
    matches: ({ node }, wanted) => wanted(node.id) || wanted(node.name),
    mayMatch: ({ nodeId, nodeName }, wanted) => [nodeId, nodeName].some((text) => text === null || wanted(text)),
    index: byName(({ node }) => [node.id, node.name]),
    sources: [],
  },
  datacenter: {
    description: "Datacenter of the node",
    value: nameSchema,
    matches: ({ node }, wanted) => wanted(node.datacenter),
    sources: [],
  },
  service: {
    description: "Service name",
    value: nameSchema,
    matchesService: ({ name }, wanted) => wanted(name),
    index: byName(({ services }) => services.map(({ name }) => name)),
    sources: ["consul"],
  },
  /** With `service`, a tag of the same registration. */
  tag: {
    description: "Tag of a service; with `service`, of the same registration",
    value: nameSchema,
    matchesService: ({ tags }, wanted) => tags.some(wanted),
    sources: ["consul"],
  },
  state: {
    description: "State: starting, running, stopping or disconnected",
    value: oneOf(allocationSchema.shape.state.options),
    matches: ({ state }, wanted) => wanted(state),
    sources: [],
  },
  /** With `service` or `tag`, the health of the same registration. */
  health: {
    description: "Health: failing, pending, unobserved, passing or none; with `service` or `tag`, of that registration",
    value: oneOf(allocationSchema.shape.health.options),
    matches: ({ health }, wanted) => wanted(health),
    matchesService: ({ health }, wanted) => wanted(health),
    sources: ["consul", "agents", "checks"],
  },
  /** With `service` or `tag`, only that registration's checks count. */
  ready: {
    description:
      "Its main tasks run, and no check is failing or pending; with `service` or `tag`, only that registration's count",
    value: booleanSchema,
    matches: ({ ready }, wanted) => wanted(String(ready)),
    matchesService: ({ health }, wanted, { state }) => wanted(String(isReady(state, health))),
    sources: ["consul", "agents", "checks"],
  },
  /** A canary that has not been promoted. */
  canary: {
    description: "A canary that has not been promoted",
    value: booleanSchema,
    matches: ({ canary }, wanted) => wanted(String(canary)),
    sources: [],
  },
  /** An address or a CIDR. */
  ip: {
    description: "Address or CIDR",
    value: nameSchema.refine((value) => parseCidr(value) !== null, "is not an IP address or CIDR"),
    compile(values) {
      const cidrs = values.map(parseCidr).filter((cidr) => cidr !== null);
      return (ip) => inAnyCidr(ip, cidrs);
    },
    matches: ({ addresses }, wanted) => addresses.some(({ ip }) => wanted(ip)),
    index: {
      entries: ({ addresses }) => addresses.map(({ ip }) => neighbourhood(ip)),
      lookup: neighbourhoodsOf,
    },
    sources: ["consul", "agents"],
  },
} satisfies Record<string, SelectorKey>;

export type KeyName = keyof typeof SELECTOR_KEYS;

/** The keys that have an index, from the one that usually narrows most. */
export const INDEXED_KEYS = ["ip", "job", "service", "node", "namespace"] as const satisfies KeyName[];

const META_PREFIX = "meta.";

/** Each key of a job's meta is a selector key too. */
export type MetaKeyName = `${typeof META_PREFIX}${string}`;

export function isMetaKey(name: string): name is MetaKeyName {
  return name.startsWith(META_PREFIX) && name !== META_PREFIX;
}

export function selectorKey(name: string): SelectorKey {
  if (!isMetaKey(name)) return SELECTOR_KEYS[name as KeyName];
  const key = name.slice(META_PREFIX.length);
  return {
    description: "Value of a published meta key",
    value: nameSchema,
    matches: ({ meta }, wanted) => Object.hasOwn(meta, key) && wanted(meta[key] ?? ""),
    sources: [],
  };
}

/** Why a selector cannot work, if it asks for a meta key that no record can have. Matching nothing would hide that. */
export function unpublishedMeta(
  query: Record<string, unknown>,
  metaKeys: readonly string[] | undefined,
): string | null {
  // Until a writer has said what it publishes, there is nothing to hold the selector against.
  if (metaKeys === undefined) return null;
  const keys = Object.keys(query)
    .filter(isMetaKey)
    .map((name) => name.slice(META_PREFIX.length));
  const key = keys.find((each) => !publishesMeta(metaKeys, each));
  return key === undefined ? null : `${META_PREFIX}${key} is not published: start the service with --meta ${key}`;
}

export function wantedBy(key: SelectorKey, values: string[]): Wanted {
  if (key.compile !== undefined) return key.compile(values);
  const patterns = values.map((value) => value.split("*"));
  return (text) => patterns.some((parts) => matchesParts(parts, text));
}
