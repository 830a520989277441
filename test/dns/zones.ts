import dnsPacket from "dns-packet";
import { answer } from "../../src/dns/answer.ts";
import { Zone } from "../../src/dns/zone.ts";
import { diff } from "../../src/model/diff.ts";
import { address, record } from "../model/samples.ts";

/** An allocation ID of the real length, which matters to the size of answers. */
export const idOf = (n) => `${String(n).padStart(8, "0")}-0000-4000-8000-000000000000`;

/** Instance `n` of the job shop, ready, on a CNI network. */
export function instance(n, fields = {}) {
  const addresses = [address(`10.0.${n >> 8}.${n & 255}`)];
  return record(idOf(n), { name: `shop.web[${n}]`, addresses, ...fields });
}

export const port = (label, inner, hostPort, fields = {}) => ({
  label,
  hostIp: "192.0.2.10",
  hostPort,
  port: inner,
  ...fields,
});

export const registration = (name, fields = {}) => ({
  name,
  provider: "nomad",
  address: "192.0.2.10",
  port: null,
  tags: [],
  health: "none",
  ...fields,
});

export const edns = (fields = {}) => ({ type: "OPT", name: ".", udpPayloadSize: 1232, ...fields });

export const queryFor = (name, type = "A", fields = {}) =>
  dnsPacket.encode({ type: "query", id: 7, questions: [{ name, type }], ...fields });

/** A zone that the test writes to, read through dns-packet, which shares no code with ours. With null, no snapshot. */
export function zoneOf(records = [], options = {}) {
  const warnings = [];
  const zone = new Zone({ domain: "nomad", ttlSeconds: 5, warn: (message) => warnings.push(message), ...options });

  /** Sets records, or removes those given by ID, in one update. */
  function publish(...changes) {
    const events = changes.flatMap(
      (each) => diff(zone.records?.get(each.id ?? each) ?? null, each.id ? each : null) ?? [],
    );
    if (zone.serial === 0) zone.replace(1_800_000_000_000_000, zone.emptyRecords());
    zone.apply({ index: 1_800_000_000_000_000, events });
  }
  if (records !== null) publish(...records);

  function send(packet, transport = "udp") {
    const reply = answer(zone, packet, transport);
    return reply && { ...dnsPacket.decode(reply), bytes: reply.length };
  }
  const ask = (name, type, fields, transport) => send(queryFor(name, type, fields), transport);

  /** The answers as sorted text, or else the response code, or NODATA. */
  function look(name, type = "A") {
    const { rcode, answers } = ask(name, type, {}, "tcp");
    if (answers.length === 0) return rcode === "NOERROR" ? "NODATA" : rcode;
    return answers.map(({ data }) => (type === "SRV" ? `${data.target}:${data.port}` : data)).sort();
  }

  /** Where an SRV name leads, by its additional records. */
  function targets(name) {
    const { answers, additionals } = ask(name, "SRV", {}, "tcp");
    const of = ({ target, port }) =>
      additionals.filter((each) => each.name === target).map(({ data }) => `${data} ${port}`);
    return answers.flatMap(({ data }) => of(data)).sort();
  }
  return { zone, warnings, publish, send, ask, look, targets };
}
