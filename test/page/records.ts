import { createHash } from "node:crypto";
import { address, record } from "../model/samples.ts";

/** The record of `<job>.web[0]`, with these addresses and an ID that the job's name decides. */
export function allocation(job, ips = [], fields = {}) {
  const id = createHash("md5")
    .update(job)
    .digest("hex")
    .replace(/^(.{8})(.{4})(.{4})(.{4})/, "$1-$2-$3-$4-");
  const addresses = ips.map((ip) => (typeof ip === "string" ? address(ip) : ip));
  return record(id, { job, name: `${job}.web[0]`, addresses, ...fields });
}

/** `shop.web[0]` onwards, at 10.0.0.0 onwards. */
export function numbered(count) {
  return Array.from({ length: count }, (_, n) =>
    record(`id${n}`, { name: `shop.web[${n}]`, addresses: [address(`10.${n >> 16}.${(n >> 8) & 255}.${n & 255}`)] }),
  );
}
