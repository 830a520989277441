import { ipsOf, type Member } from "../../controller/member.ts";
import type { PolicyIndex } from "../../controller/policy-index.ts";
import { Survey } from "../../controller/survey.ts";
import { type Connection, type End, isInnerAddress, senderHostOf, sendsFromHost } from "../../controller/ways.ts";
import { HttpError } from "../../http/errors.ts";
import { addressMistake, loggedAddress } from "../../input/logged-address.ts";
import { nearestName } from "../../input/spelling.ts";
import { isLoopback } from "../../model/ip.ts";
import { type Allocation, compareText } from "../../model/record.ts";
import { parsePort } from "../../policy/ports.ts";
import { MistakeError } from "../../policy/yaml.ts";
import type { PolicyPort } from "../../protocol/ports.ts";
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

export function connectionsOf(question: Question, view: View, index: PolicyIndex): Connection[] {
  const port = singlePort(question.port);
  const senders = endsOf(question.from, question.namespace, view, index);
  const receivers = endsOf(question.to, question.namespace, view, index);
  if (senders.length * receivers.length > MAX_PAIRS) {
    throw badParameter(`that is over ${MAX_PAIRS} pairs of allocations: name one allocation at either end`);
  }
  const connections = senders.flatMap((from) =>
    asSeenFrom(from, receivers, index).flatMap((to) =>
      receiverAt({ from, to }, port, view, index).map((each) => ({ from, ...each })),
    ),
  );
  if (connections.length === 0) throw badParameter(`${question.to} has no port with the label ${question.port}`);
  return connections;
}

/** Loopback leads to a sender with a network of its own, and a node-scoped address to its holder on the sender's node. */
function asSeenFrom(from: End, receivers: End[], index: PolicyIndex): End[] {
  const [ip, host] = [receivers[0]?.ip ?? null, senderHostOf(from, index)];
  if (ip === null) return receivers;
  if (isLoopback(ip) && from.member !== null && from.member.record.addressStatus !== "host")
    return [{ member: from.member, ip }, ...(sendsFromHost(from) ? receivers : [])];
  const local = receivers.filter(
    ({ member }) => member !== null && member.host === host && ipsOf(member.record, "node").includes(ip),
  );
  return local.length > 0 ? local : receivers;
}

/** An address; or a job, an allocation's name or the start of its ID, each with or without `namespace/`. */
function endsOf(typed: string, namespace: string, view: View, index: PolicyIndex): End[] {
  const text = typed.trim();
  // A task may see its own allocation without the policies of its namespace.
  const visible = (records: readonly Allocation[]): Member[] =>
    records.flatMap((record) => (view.seesNamespace(record.namespace) && index.member(record.id)) || []);
  const ip = loggedAddress(text);
  if (ip !== null) {
    const holders = visible(view.records(view.select({ ip: [ip] })));
    return holders.length === 0 ? [{ member: null, ip }] : holders.map((member) => ({ member, ip }));
  }
  const mistake = addressMistake(text);
  if (mistake !== null) throw badParameter(mistake);

  const [first = "", ...rest] = text.split("/");
  for (const [inNamespace, name] of [
    [namespace, text],
    [first, rest.join("/")],
  ] as const) {
    const members = view.seesNamespace(inNamespace) ? calledBy(name, inNamespace, index) : [];
    if (members.length > 0) return members.map((member) => ({ member, ip: null }));
  }
  // Fewer characters would turn a mistyped `db` into some allocation.
  const prefix = text.toLowerCase();
  const started = prefix.length >= 4 ? view.idsStartingWith(prefix).flatMap((id) => view.record(id) ?? []) : [];
  const [member, ...others] = visible(started);
  if (others.length > 0) {
    throw new HttpError(400, "ambiguous_prefix", `${others.length + 1} allocations start with ${text}`);
  }
  if (member !== undefined) return [{ member, ip: null }];

  const { jobs } = new Survey(index, (each) => view.seesNamespace(each));
  const meant = nearestName(text.slice(text.indexOf("/") + 1), jobs.keys());
  const fix = meant === null ? "" : `: did you mean ${jobs.get(meant)}/${meant}?`;
  throw new HttpError(404, "not_found", `${text} is no live job in ${namespace}, no allocation and no address${fix}`);
}

/** The allocations of a job, of `job.group`, or with the name `job.group[0]`. A job's ID may have dots of its own. */
function calledBy(text: string, namespace: string, index: PolicyIndex): Member[] {
  const job = text.split(".").map((_, last, parts) => parts.slice(0, last + 1).join("."));
  return index.classifier
    .selected({ namespace: [namespace], job })
    .flatMap((identity) => (identity.namespace === namespace ? [...identity.members] : []))
    .filter(({ record }) =>
      [record.job, record.parentJob, `${record.parentJob ?? record.job}.${record.group}`, record.name].includes(text),
    )
    .sort((a, b) => compareText(a.record.id, b.record.id));
}

/** A node's address and a mapped port stand for the allocation behind them. */
function receiverAt(
  { from, to }: Pick<Connection, "from" | "to">,
  port: PolicyPort,
  view: View,
  index: PolicyIndex,
): Omit<Connection, "from">[] {
  if (port.protocol === "icmp") return [{ to, destination: { protocol: "icmp", port: null } }];
  const { protocol } = port;
  if ("label" in port) {
    const declared = to.member?.record.ports.filter(({ label }) => label === port.label) ?? [];
    return declared.map(({ port }) => ({ to, destination: { protocol, port } }));
  }
  const host = senderHostOf(from, index);
  const mapped =
    to.member === null
      ? index.hosts.mappedAt(to.ip, port.from, isInnerAddress(to.ip, host) ? host : undefined)
      : undefined;
  return mapped !== undefined && view.seesNamespace(mapped.member.record.namespace)
    ? [{ to: { member: mapped.member, ip: to.ip }, destination: { protocol, port: mapped.port }, hostPort: port.from }]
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
