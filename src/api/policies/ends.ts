import { HttpError } from "../../http/errors.ts";
import { addressMistake, loggedAddress } from "../../input/logged-address.ts";
import { nearestName } from "../../input/spelling.ts";
import type { Allocation } from "../../model/record.ts";
import type { Cluster } from "../../policy/cluster.ts";
import { mappedAt } from "../../policy/denials.ts";
import type { Connection, End } from "../../policy/explain.ts";
import type { PolicyPort } from "../../policy/policy.ts";
import { parsePort } from "../../policy/ports.ts";
import { MistakeError } from "../../policy/yaml.ts";
import type { View } from "../request/view.ts";

// Reads what a user types for the two ends of a connection and its port.

/** With this many at each end, an answer is still quick. */
const MAX_PAIRS = 10_000;

export interface Question {
  from: string;
  to: string;
  port: string;
  /** Of a job that is named without one. */
  namespace: string;
}

export function connectionsOf(question: Question, view: View, cluster: Cluster): Connection[] {
  const port = singlePort(question.port);
  const senders = endsOf(question.from, question.namespace, view, cluster);
  const receivers = endsOf(question.to, question.namespace, view, cluster).flatMap((to) =>
    receiverAt(to, port, view, cluster),
  );
  if (receivers.length === 0) throw badParameter(`${question.to} has no port with the label ${question.port}`);
  if (senders.length * receivers.length > MAX_PAIRS) {
    throw badParameter(`that is over ${MAX_PAIRS} pairs of allocations: name one allocation at either end`);
  }
  return senders.flatMap((from) => receivers.map((receiver) => ({ from, ...receiver })));
}

/** An address; or a job, an allocation's name or the start of its ID, each with or without `namespace/`. */
function endsOf(typed: string, namespace: string, view: View, cluster: Cluster): End[] {
  const text = typed.trim();
  // A task may see its own allocation without the policies of its namespace.
  const visible = (records: readonly Allocation[]): Allocation[] =>
    records.filter((record) => view.seesNamespace(record.namespace));
  const ip = loggedAddress(text);
  if (ip !== null) {
    const holders = visible(view.records(view.select({ ip: [ip] })));
    return holders.length === 0 ? [{ record: null, ip }] : holders.map((record) => ({ record, ip }));
  }
  const mistake = addressMistake(text);
  if (mistake !== null) throw badParameter(mistake);

  const [first = "", ...rest] = text.split("/");
  for (const [inNamespace, name] of [
    [namespace, text],
    [first, rest.join("/")],
  ] as const) {
    const records = view.seesNamespace(inNamespace) ? calledBy(name, inNamespace, cluster) : [];
    if (records.length > 0) return records.map((record) => ({ record, ip: null }));
  }
  // Fewer characters would turn a mistyped `db` into some allocation.
  const prefix = text.toLowerCase();
  const started: Allocation[] = [];
  if (prefix.length >= 4) for (const record of view.scan()) if (record.id.startsWith(prefix)) started.push(record);
  const [record, ...others] = visible(started);
  if (others.length > 0) {
    throw new HttpError(400, "ambiguous_prefix", `${others.length + 1} allocations start with ${text}`);
  }
  if (record !== undefined) return [{ record, ip: null }];

  const jobs = cluster.jobs((each) => view.seesNamespace(each.namespace));
  const meant = nearestName(text.slice(text.indexOf("/") + 1), jobs.keys());
  const fix = meant === null ? "" : `: did you mean ${jobs.get(meant)}/${meant}?`;
  throw new HttpError(404, "not_found", `${text} is no live job in ${namespace}, no allocation and no address${fix}`);
}

/** The allocations of a job, of `job.group`, or with the name `job.group[0]`. A job's ID may have dots of its own. */
function calledBy(text: string, namespace: string, cluster: Cluster): Allocation[] {
  const job = text.split(".").map((_, last, parts) => parts.slice(0, last + 1).join("."));
  return cluster
    .selected({ namespace: [namespace], job })
    .records.filter(
      (record) =>
        record.namespace === namespace &&
        [record.job, record.parentJob, `${record.parentJob ?? record.job}.${record.group}`, record.name].includes(text),
    );
}

/** A node's address and a mapped port stand for the allocation behind them. */
function receiverAt(to: End, port: PolicyPort, view: View, cluster: Cluster): Omit<Connection, "from">[] {
  if (port.protocol === "icmp") return [{ to, destination: { protocol: "icmp", port: null } }];
  const { protocol } = port;
  if ("label" in port) {
    const declared = to.record?.ports.filter(({ label }) => label === port.label) ?? [];
    return declared.map(({ port }) => ({ to, destination: { protocol, port } }));
  }
  const mapped = to.record === null ? mappedAt(cluster, to.ip, port.from) : undefined;
  return mapped !== undefined && view.seesNamespace(mapped.record.namespace)
    ? [{ to: { record: mapped.record, ip: to.ip }, destination: { protocol, port: mapped.port } }]
    : [{ to, destination: { protocol, port: port.from } }];
}

function singlePort(text: string): PolicyPort {
  try {
    const port = parsePort(text.trim(), 0);
    if ("from" in port && port.from !== port.to) throw badParameter(`give one port, such as ${port.from}`);
    return port;
  } catch (error) {
    throw error instanceof MistakeError ? badParameter(error.message) : error;
  }
}

function badParameter(message: string): HttpError {
  return new HttpError(400, "bad_parameter", message);
}
