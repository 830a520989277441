import { createHash, timingSafeEqual } from "node:crypto";
import type { IncomingHttpHeaders } from "node:http";
import { isLoopback } from "../model/ip.ts";
import { HttpError } from "./errors.ts";
import type { Token } from "./token.ts";

export function bearerToken(headers: IncomingHttpHeaders): string | undefined {
  return /^Bearer +(\S+)$/i.exec(headers.authorization ?? "")?.[1];
}

export function isToken(given: string, token: Token): boolean {
  // Hashing first makes the comparison independent of the token's length too.
  const digest = (text: string): Buffer => createHash("sha256").update(text).digest();
  return timingSafeEqual(digest(given), digest(token()));
}

export function requireBearer(headers: IncomingHttpHeaders, token: Token): void {
  const given = bearerToken(headers);
  if (given === undefined)
    throw new HttpError(401, "unauthorized", "send the token as `Authorization: Bearer <token>`");
  if (!isToken(given, token)) throw new HttpError(401, "unauthorized", "the token was refused");
}

/** A web page can point its own domain at 127.0.0.1, but it cannot make the browser send another Host. */
export function requireLoopbackHost(headers: IncomingHttpHeaders): void {
  if (!isLoopback((headers.host ?? "localhost").replace(/:\d*$/, ""))) {
    throw new HttpError(403, "forbidden_host", "without a token, the Host must be localhost or a loopback address");
  }
}
