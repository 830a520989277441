// The numbers of the DNS protocol (RFC 1035, RFC 6891) that this server uses.

export const HEADER_BYTES = 12;
/** A record's type, class, TTL and data length. */
export const RECORD_FIELD_BYTES = 10;
/** In a packet, with its length bytes. As text without a final dot, a name is two characters shorter. */
export const MAX_NAME_BYTES = 255;
export const MAX_LABEL_BYTES = 63;
/** The two high bits that mark a compression pointer. The other fourteen are an offset in the packet. */
export const POINTER = 0xc000;

export const TYPE = {
  A: 1,
  NS: 2,
  SOA: 6,
  PTR: 12,
  AAAA: 28,
  SRV: 33,
  OPT: 41,
  IXFR: 251,
  AXFR: 252,
  ANY: 255,
} as const;
export const CLASS = { IN: 1, ANY: 255 } as const;
export const RCODE = { NOERROR: 0, FORMERR: 1, SERVFAIL: 2, NXDOMAIN: 3, NOTIMP: 4, REFUSED: 5, BADVERS: 16 } as const;

/** Bits of the header's second word. */
export const FLAG = {
  response: 0x8000,
  opcode: 0x7800,
  authoritative: 0x0400,
  truncated: 0x0200,
  recursionDesired: 0x0100,
  checkingDisabled: 0x0010,
} as const;

/** The one flag of an OPT record. */
export const DNSSEC_OK = 0x8000;
