import {
  DNSSEC_OK,
  FLAG,
  HEADER_BYTES,
  MAX_LABEL_BYTES,
  MAX_NAME_BYTES,
  POINTER,
  RECORD_FIELD_BYTES,
  TYPE,
} from "./protocol.ts";

export interface Question {
  /** In lower case, with no final dot. A byte that none of our names can hold, such as a dot in a label, is `?`. */
  name: string;
  type: number;
  class: number;
  /** The offset just after the question. */
  end: number;
}

export interface Edns {
  version: number;
  /** The largest answer that the client takes over UDP. */
  udpBytes: number;
  dnssecOk: boolean;
}

export interface Query {
  packet: Buffer;
  flags: number;
  /** Null unless there is exactly one, and it can be read. */
  question: Question | null;
  edns: Edns | null;
  malformed: boolean;
}

/** The character that stands for each byte of a label. */
const FOLDED = Buffer.from(
  Array.from({ length: 256 }, (_, byte) => String.fromCharCode(byte))
    .map((character) => (/[\w-]/.test(character) ? character.toLowerCase() : "?"))
    .join(""),
);
const DOT = ".".charCodeAt(0);
const spelling = Buffer.alloc(MAX_NAME_BYTES);

/**
 * Reads any bytes without throwing, in one pass: no compression pointer is followed. Null means that the packet must
 * get no reply, because it has no whole header, or is itself a reply and two servers would answer each other for ever.
 */
export function parseQuery(packet: Buffer): Query | null {
  if (packet.length < HEADER_BYTES) return null;
  const flags = packet.readUInt16BE(2);
  if (flags & FLAG.response) return null;
  const query: Query = { packet, flags, question: null, edns: null, malformed: true };

  const questions = packet.readUInt16BE(4);
  if (questions === 1) query.question = readQuestion(packet);
  let offset = query.question?.end ?? HEADER_BYTES;
  if (query.question === null) {
    for (let i = 0; i < questions && offset <= packet.length; i++) offset = skipName(packet, offset) + 4;
  }

  const additionalFrom = packet.readUInt16BE(6) + packet.readUInt16BE(8);
  const records = additionalFrom + packet.readUInt16BE(10);
  for (let i = 0; i < records; i++) {
    const fields = skipName(packet, offset);
    const data = fields + RECORD_FIELD_BYTES;
    if (data > packet.length) return query;
    const end = data + packet.readUInt16BE(data - 2);
    if (packet.readUInt16BE(fields) === TYPE.OPT) {
      const misplaced = query.edns !== null || i < additionalFrom || packet[offset] !== 0;
      query.edns = {
        udpBytes: packet.readUInt16BE(fields + 2),
        version: packet.readUInt8(fields + 5),
        dnssecOk: (packet.readUInt16BE(fields + 6) & DNSSEC_OK) !== 0,
      };
      if (misplaced || end > packet.length || !optionsFit(packet, data, end)) return query;
    }
    offset = end;
  }
  query.malformed = offset !== packet.length;
  return query;
}

function readQuestion(packet: Buffer): Question | null {
  const limit = Math.min(packet.length - 4, HEADER_BYTES + MAX_NAME_BYTES);
  let offset = HEADER_BYTES;
  let length = 0;
  while (offset < limit) {
    const labelBytes = packet[offset++] as number;
    if (labelBytes === 0) {
      const name = spelling.toString("latin1", 0, length);
      return { name, type: packet.readUInt16BE(offset), class: packet.readUInt16BE(offset + 2), end: offset + 4 };
    }
    // This refuses pointers too: the first name of a packet has nothing to point to.
    if (labelBytes > MAX_LABEL_BYTES || offset + labelBytes > limit) return null;
    if (length > 0) spelling[length++] = DOT;
    for (let i = 0; i < labelBytes; i++) spelling[length++] = FOLDED[packet[offset++] as number] as number;
  }
  return null;
}

/** The offset after the name, or infinity if it does not end within the packet. */
function skipName(packet: Buffer, start: number): number {
  for (let offset = start; offset < packet.length; ) {
    const labelBytes = packet[offset] as number;
    if (labelBytes === 0) return offset + 1;
    if (labelBytes >= POINTER >> 8) return offset + 2;
    if (labelBytes > MAX_LABEL_BYTES) break;
    offset += 1 + labelBytes;
  }
  return Number.POSITIVE_INFINITY;
}

/** We act on no EDNS option, but each has a code and a length, and together they must fill the record. */
function optionsFit(packet: Buffer, start: number, end: number): boolean {
  let offset = start;
  while (offset + 4 <= end) offset += 4 + packet.readUInt16BE(offset + 2);
  return offset === end;
}
