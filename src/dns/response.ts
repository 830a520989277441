import { CLASS, DNSSEC_OK, FLAG, HEADER_BYTES, POINTER, RECORD_FIELD_BYTES, TYPE } from "./protocol.ts";
import type { Query } from "./query.ts";
import type { RecordData } from "./record-data.ts";

export type Section = "answer" | "authority" | "additional";
export type Transport = "udp" | "tcp";

/** Where the header counts each section's records. */
const COUNT_AT = { answer: 6, authority: 8, additional: 10 } as const;
const PLAIN_UDP_BYTES = 512;
/** A client that asks for more than fits in one IP packet accepts fragments. HAProxy's manual suggests this much. */
const MAX_UDP_BYTES = 8192;
const MAX_TCP_BYTES = 65_535;
/** What we tell clients that we can receive: the size that crosses any IPv6 path whole. */
const OUR_UDP_BYTES = 1232;
const OPT_BYTES = 11;
const MAX_POINTER_OFFSET = 0x3fff;

/** A response is begun and finished within one call, so they can all be written here. */
const scratch = Buffer.alloc(MAX_TCP_BYTES);

/** Writes one response, section by section, within the size that the client can take. */
export class Response {
  readonly #query: Query;
  readonly #transport: Transport;
  readonly #ttlSeconds: number;
  readonly #limit: number;
  #flags: number;
  /** Where the next record begins. */
  length: number;

  constructor(query: Query, transport: Transport, ttlSeconds: number) {
    const { packet, flags, question, edns } = query;
    const udpBytes = Math.min(Math.max(edns?.udpBytes ?? 0, PLAIN_UDP_BYTES), MAX_UDP_BYTES);
    this.#query = query;
    this.#transport = transport;
    this.#ttlSeconds = ttlSeconds;
    this.#limit = (transport === "tcp" ? MAX_TCP_BYTES : udpBytes) - (edns === null ? 0 : OPT_BYTES);
    this.#flags = FLAG.response | (flags & (FLAG.opcode | FLAG.recursionDesired | FLAG.checkingDisabled));
    // The question goes back byte for byte: some resolvers vary its letter case, and check that it returns.
    this.length = question?.end ?? HEADER_BYTES;
    for (let i = 0; i < this.length; i++) scratch[i] = i >= 4 && i < HEADER_BYTES ? 0 : (packet[i] as number);
    if (question !== null) scratch.writeUInt16BE(1, 4);
  }

  /** Adds a record for the name that stands at the offset `owner` of this response. False if there is no room. */
  add(section: Section, owner: number, type: number, data: RecordData): boolean {
    if (!this.hasRoom(owner, 1, data.length)) return false;
    let offset =
      owner <= MAX_POINTER_OFFSET
        ? scratch.writeUInt16BE(POINTER | owner, this.length)
        : this.length + scratch.copy(scratch, this.length, owner, owner + ownerBytes(owner));
    offset = scratch.writeUInt16BE(type, offset);
    offset = scratch.writeUInt16BE(CLASS.IN, offset);
    offset = scratch.writeUInt32BE(this.#ttlSeconds, offset);
    offset = scratch.writeUInt16BE(data.length, offset);
    for (let i = 0; i < data.length; i++) scratch[offset++] = data.charCodeAt(i);
    this.length = offset;
    count(section);
    return true;
  }

  hasRoom(owner: number, records: number, dataBytes: number): boolean {
    return this.length + records * (ownerBytes(owner) + RECORD_FIELD_BYTES + dataBytes) <= this.#limit;
  }

  /** Tells a client to ask again over TCP. One that already has can get no more, and would take the flag for an error. */
  truncate(): void {
    if (this.#transport === "udp") this.#flags |= FLAG.truncated;
  }

  finish(rcode: number, authoritative = false): Buffer {
    const { edns } = this.#query;
    scratch.writeUInt16BE(this.#flags | (authoritative ? FLAG.authoritative : 0) | (rcode & 0xf), 2);
    if (edns !== null) {
      let offset = scratch.writeUInt8(0, this.length);
      offset = scratch.writeUInt16BE(TYPE.OPT, offset);
      offset = scratch.writeUInt16BE(OUR_UDP_BYTES, offset);
      // The high bits of the response code, then version 0.
      offset = scratch.writeUInt16BE((rcode >> 4) << 8, offset);
      offset = scratch.writeUInt16BE(edns.dnssecOk ? DNSSEC_OK : 0, offset);
      this.length = scratch.writeUInt16BE(0, offset);
      count("additional");
    }
    const packet = Buffer.allocUnsafe(this.length);
    scratch.copy(packet, 0, 0, this.length);
    return packet;
  }
}

/** A pointer takes two bytes. A name beyond a pointer's reach is written out again, up to its final zero. */
function ownerBytes(owner: number): number {
  return owner <= MAX_POINTER_OFFSET ? 2 : scratch.indexOf(0, owner) + 1 - owner;
}

function count(section: Section): void {
  scratch.writeUInt16BE(scratch.readUInt16BE(COUNT_AT[section]) + 1, COUNT_AT[section]);
}
