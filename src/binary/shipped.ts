import { getAsset } from "node:sea";

/** Stands in for `readFileSync` where code reads a file beside itself: the executable has those files as assets. */
export function readShipped(url: URL, encoding?: "utf8"): string | Buffer {
  const bytes = Buffer.from(getAsset(url.pathname.slice(1)));
  return encoding === undefined ? bytes : bytes.toString(encoding);
}
