import { decode } from "@msgpack/msgpack";

/** The decoder refuses the key `__proto__`, so one job with a variable of that name would blind the whole node. */
const keyDecoder = {
  canBeCached: (): boolean => true,
  decode: (source: Uint8Array, offset: number, length: number): string => {
    const key = (source as Buffer).toString("utf8", offset, offset + length);
    return key === "__proto__" ? "" : key;
  },
};

/** Decodes a value of Nomad's state. Nomad writes text, bytes and times all as strings, so each comes as a Buffer. */
export function unpack(encoded: Buffer): unknown {
  return decode(encoded, { rawStrings: true, keyDecoder, maxArrayLength: encoded.length });
}
