// One allocation: what it is, its addresses and where each comes from, its ports and its services.

import type { SearchAnswer } from "../input/search.ts";
import { hostTarget } from "../model/reach.ts";
import { CONFLICT_FIX, whyCut, whyFailing, whyMissing } from "../model/reasons.ts";
import type { Address, Allocation, Health } from "../model/record.ts";
import { type Child, element } from "./dom.ts";
import { link } from "./navigation.ts";
import {
  allocationLabel,
  count,
  endpoint,
  heading,
  ip,
  isIdPrefix,
  note,
  prose,
  several,
  span,
  type Tone,
  table,
  thatYouMaySee,
} from "./parts.ts";
import { failedWith, get } from "./service.ts";

const HEALTH_TONES: Record<Health, Tone> = {
  failing: "bad",
  pending: "warn",
  unobserved: "warn",
  passing: "good",
  none: "dim",
};

/** What the other panels need to know of the allocation. Of one that has ended, only what was asked for is known. */
export interface Subject {
  id: string;
  namespace: string | null;
  nodeName: string | null;
}

/** `id` may be the start of an ID. `found` is told whom the other panels are about. */
export async function recordPanel(
  id: string,
  signal: AbortSignal,
  found: (subject: Subject) => void,
): Promise<Child[]> {
  let record: Allocation;
  try {
    record = (await get<{ allocation: Allocation }>(`v1/allocation/${encodeURIComponent(id)}`, {}, signal)).allocation;
  } catch (error) {
    if (!failedWith(error, 404)) throw error;
    if (isIdPrefix(id)) found({ id, namespace: null, nodeName: null });
    return [note("warn", `No live allocation${thatYouMaySee()} has the ID ${id}. It may have ended.`)];
  }
  found({ id: record.id, namespace: record.namespace, nodeName: record.node.name });
  const disputed = record.addresses.filter(({ conflict }) => conflict);
  const conflicts = await Promise.all(disputed.map((address) => conflict(record, address, signal)));
  const missing = whyMissing(record);
  const failing = whyFailing(record);
  return [
    element("h2", { class: "title" }, element("bdi", {}, record.name)),
    facts(record),
    failing !== null && note("bad", ...prose(`failing: ${failing}.`)),
    record.overLimit !== undefined && note("warn", `too large: ${whyCut(record)}.`),
    record.unobservedReason !== undefined && note("warn", `unobserved: ${record.unobservedReason}.`),
    heading("Addresses"),
    addresses(record),
    missing !== null &&
      note(record.addressStatus === "host" ? "dim" : "warn", ...prose(`${record.addressStatus}: ${missing}.`)),
    ...conflicts,
    record.ports.length > 0 && heading("Ports"),
    ports(record),
    record.services.length > 0 && heading("Services"),
    services(record),
  ];
}

function facts(record: Allocation): HTMLElement {
  const { id, namespace, job, group, node, network, state, ready, jobVersion, canary, meta } = record;
  const values: Record<string, Child> = {
    State: span(state === "running" ? "" : "warn", state),
    Health: healthOf(record.health),
    Ready: ready ? "yes" : span("warn", "no"),
    Namespace: namespace,
    Job: link({ q: job }, job),
    Version: jobVersion !== null && `${jobVersion}${canary ? ", a canary" : ""}`,
    Group: group,
    Node: span("", link({ q: node.id }, node.name), " ", node.address !== null && ip(node.address, "dim")),
    Network: network,
    ID: id,
    ...Object.fromEntries(Object.entries(meta).map(([key, value]) => [`meta.${key}`, value])),
  };
  const fact = ([name, value]: [string, Child]): Child =>
    !!value && element("div", { "data-key": name }, element("dt", {}, name), element("dd", {}, value));
  return element("dl", { class: "card" }, ...Object.entries(values).map(fact));
}

function healthOf(health: Health): HTMLElement {
  return span(HEALTH_TONES[health], health === "none" ? "no checks" : health);
}

function addresses(record: Allocation): Child {
  return table(
    ["Address", "Of", "Interface", "Scope", "Sources", "Other holders"],
    record.addresses.map((address) => ({
      key: address.ip,
      cells: [
        ip(address.ip, address.conflict ? "bad" : ""),
        address.task === null ? "the group" : `task ${address.task}`,
        address.interface,
        address.scope,
        address.sources.join(", "),
        link({ q: address.ip }, "look up"),
      ],
    })),
  );
}

async function conflict(record: Allocation, address: Address, signal: AbortSignal): Promise<HTMLElement> {
  const q = address.scope === "node" ? `${address.ip} ${record.node.id}` : address.ip;
  const { allocations, next, counts } = await get<SearchAnswer>("v1/search", { q, show: "conflicts" }, signal);
  const rivals = allocations
    .filter(({ id, addresses }) => id !== record.id && addresses.some((a) => a.ip === address.ip && a.conflict))
    .map((other) => span("", allocationLabel(other), `, ${other.state} on ${other.node.name}`));
  if (next !== null) rivals.push(link({ q, show: "conflicts" }, `All ${count(counts.conflicts)} claimants`));
  return element(
    "div",
    { class: "card remark conflict", "data-key": address.ip },
    note("bad", "Conflict: ", ip(address.ip), " grants nothing, because it is also claimed by"),
    rivals.length > 0 ? several(rivals) : note("", "an allocation that you may not see."),
    note("", ...prose(CONFLICT_FIX)),
  );
}

function ports(record: Allocation): Child {
  const rows = record.ports.map((port) => {
    const mapped = hostTarget(record, port);
    return {
      key: port.label,
      cells: [port.label, String(port.port), ...(mapped ? [endpoint(mapped.ip, mapped.port)] : [])],
    };
  });
  return table(["Label", "Listens on", ...(rows.some(({ cells }) => cells.length > 2) ? ["On the host"] : [])], rows);
}

function services({ services }: Allocation): Child {
  return table(
    ["Service", "Provider", "Advertises", "Health", "Tags"],
    services.map(({ name, provider, address, port, health, tags }) => ({
      key: `${provider} ${name} ${port}`,
      cells: [name, provider, address !== null && endpoint(address, port), healthOf(health), tags.join(", ")],
    })),
  );
}
