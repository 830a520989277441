import { CLASS, FLAG, HEADER_BYTES, RCODE, TYPE } from "./protocol.ts";
import { parseQuery, type Question } from "./query.ts";
import { nameData, type RecordData, SRV_TARGET_AT, soaData } from "./record-data.ts";
import type { Addresses, RecordSets, Srv } from "./record-sets.ts";
import { Response, type Transport } from "./response.ts";
import type { Zone } from "./zone.ts";

/** Types from here up to ANY are requests, such as for a zone transfer, and not kinds of record. */
const FIRST_REQUEST_TYPE = 128;
/** Every answer is about the question's name, which follows the header. */
const QUESTION_AT = HEADER_BYTES;

/** The reply to a packet, or null if it must get none. */
export function answer(zone: Zone, packet: Buffer, transport: Transport): Buffer | null {
  const query = parseQuery(packet);
  if (query === null) return null;
  const { question, edns } = query;
  const response = new Response(query, transport, zone.ttlSeconds);
  if (query.flags & FLAG.opcode) return response.finish(RCODE.NOTIMP);
  if (edns !== null && edns.version > 0) return response.finish(RCODE.BADVERS);
  if (query.malformed || question === null || question.type === TYPE.OPT) return response.finish(RCODE.FORMERR);

  const { name, type } = question;
  if (question.class !== CLASS.IN && question.class !== CLASS.ANY) return response.finish(RCODE.REFUSED);
  if (type === TYPE.AXFR || type === TYPE.IXFR) return response.finish(RCODE.REFUSED);
  if (type >= FIRST_REQUEST_TYPE && type < TYPE.ANY) return response.finish(RCODE.NOTIMP);

  const found = zone.find(name);
  if (found === "elsewhere") return response.finish(RCODE.REFUSED);
  // NXDOMAIN would be cached and believed. SERVFAIL sends a resolver on to its next server.
  if (found === "unknown") return response.finish(RCODE.SERVFAIL);

  const { apex, sets } = found;
  const apexAt = QUESTION_AT + name.length - apex.length;
  const soa = (): RecordData => soaData(apexAt, zone.serial, zone.ttlSeconds);
  if (name === apex && type === TYPE.NS) response.add("answer", apexAt, TYPE.NS, nameData(zone.domain));
  else if (name === apex && (type === TYPE.SOA || (type === TYPE.ANY && sets?.ptr.length === 0))) {
    response.add("answer", apexAt, TYPE.SOA, soa());
  } else if (sets === null || !addAnswers(response, question, sets)) {
    // The SOA tells a resolver how long it may remember that there is nothing (RFC 2308).
    response.add("authority", apexAt, TYPE.SOA, soa());
  }
  return response.finish(sets === null ? RCODE.NXDOMAIN : RCODE.NOERROR, true);
}

/** False if the name has no record of the type. ANY gets one type that it has, as RFC 8482 allows. */
function addAnswers(response: Response, { type }: Question, { a, aaaa, srv, ptr }: RecordSets): boolean {
  const any = type === TYPE.ANY;
  if ((any || type === TYPE.A) && a.length > 0) addShuffled(response, TYPE.A, a);
  else if ((any || type === TYPE.AAAA) && aaaa.length > 0) addShuffled(response, TYPE.AAAA, aaaa);
  else if ((any || type === TYPE.PTR) && ptr.length > 0) addShuffled(response, TYPE.PTR, ptr);
  else if ((any || type === TYPE.SRV) && srv.length > 0) addSrv(response, srv);
  else return false;
  return true;
}

/** A truncated answer still holds all that fits, for the clients that never try TCP. */
function addShuffled(response: Response, type: number, records: RecordData[]): void {
  for (let i = 0; i < records.length; i++) {
    if (!response.add("answer", QUESTION_AT, type, drawInto(records, i))) {
      response.truncate();
      return;
    }
  }
}

function addSrv(response: Response, records: Srv[]): void {
  /** By name, since one target may stand in several records. */
  const targets = new Map<string, [Addresses, number]>();
  for (let i = 0; i < records.length; i++) {
    const { data, target } = drawInto(records, i);
    if (!response.add("answer", QUESTION_AT, TYPE.SRV, data)) {
      response.truncate();
      return;
    }
    targets.set(data.slice(SRV_TARGET_AT), [target, response.length - data.length + SRV_TARGET_AT]);
  }
  for (const [{ a, aaaa }, nameAt] of targets.values()) {
    addAdditional(response, nameAt, TYPE.A, a);
    addAdditional(response, nameAt, TYPE.AAAA, aaaa);
  }
}

/** All of a target's addresses of one type, or none: a client can ask for what is missing, but would trust a part. */
function addAdditional(response: Response, nameAt: number, type: number, records: RecordData[]): void {
  if (!response.hasRoom(nameAt, records.length, records[0]?.length ?? 0)) return;
  for (const data of records) response.add("additional", nameAt, type, data);
}

/** One step of a Fisher-Yates shuffle, so that an answer costs only as much as fits in it. */
function drawInto<T>(items: T[], position: number): T {
  const drawn = position + Math.floor(Math.random() * (items.length - position));
  const item = items[drawn] as T;
  items[drawn] = items[position] as T;
  items[position] = item;
  return item;
}
