import ipaddr from "ipaddr.js";
import { POINTER } from "./protocol.ts";

/**
 * A record's data as it stands in a packet, one character for each byte. The zone keeps many of these: a string is a
 * fraction of the size of a Buffer, and equal ones fall together in a Set.
 */
export type RecordData = string;

/** Where the target's name begins in an SRV record's data. */
export const SRV_TARGET_AT = 6;

export function addressData(ip: string): RecordData {
  return String.fromCharCode(...ipaddr.parse(ip).toByteArray());
}

export function isIpv4Data(data: RecordData): boolean {
  return data.length === 4;
}

/** The data of a PTR or NS record. */
export function nameData(name: string): RecordData {
  return [...name.split("."), ""].map((label) => String.fromCharCode(label.length) + label).join("");
}

/** Every target has priority 1 and weight 1. RFC 2782 forbids compressing its name. */
export function srvData(port: number, target: string): RecordData {
  return [uint16(1), uint16(1), uint16(port), nameData(target)].join("");
}

/** The SOA of the zone whose name stands at the offset `apex`. As in RFC 6303, it names no other host or mailbox. */
export function soaData(apex: number, serial: number, negativeTtlSeconds: number): RecordData {
  return uint16(POINTER | apex) + NO_MAILBOX + uint32(serial) + SECONDARY_TIMERS + uint32(negativeTtlSeconds);
}

const NO_MAILBOX = nameData("nobody.invalid");
/** Refresh, retry and expiry, in seconds. Only a secondary server reads them, and we allow none. */
const SECONDARY_TIMERS = [3600, 600, 86_400].map(uint32).join("");

function uint16(value: number): string {
  return String.fromCharCode((value >> 8) & 0xff, value & 0xff);
}

function uint32(value: number): string {
  return uint16(value >>> 16) + uint16(value);
}
