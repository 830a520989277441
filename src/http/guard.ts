import { hash, timingSafeEqual } from "node:crypto";
import type { IncomingHttpHeaders } from "node:http";
import { isLoopback } from "../model/ip.ts";
import { HttpError } from "./errors.ts";
import type { Token } from "./token.ts";

export function bearerToken(headers: IncomingHttpHeaders): string | undefined {
  return /^Bearer +(\S+)$/i.exec(headers.authorization ?? "")?.[1];
}

/** Restates the password of Basic credentials as a bearer token. The user's name counts for nothing. */
export function basicAsBearer(headers: IncomingHttpHeaders): void {
  const encoded = /^Basic +(\S+)$/i.exec(headers.authorization ?? "")?.[1];
  const password = /^[^:]*:\s*([\x21-\x7e]+)\s*$/.exec(Buffer.from(encoded ?? "", "base64").toString())?.[1];
  if (password !== undefined) headers.authorization = `Bearer ${password}`;
}

export function isToken(given: string, token: Token): boolean {
  // Hashing first makes the comparison independent of the token's length too.
  const digest = (text: string): Buffer => hash("sha256", text, "buffer");
  return timingSafeEqual(digest(given), digest(token()));
}

export function requireBearer(headers: IncomingHttpHeaders, token: Token): void {
  const given = bearerToken(headers);
  if (given === undefined)
    throw new HttpError(401, "unauthorized", "send the token as `Authorization: Bearer <token>`");
  if (!isToken(given, token)) throw new HttpError(401, "unauthorized", "the token was refused");
}

/** Whether the request shows the agents' token. That counts for nothing while it is also the readers' token. */
export function isFromAgent(headers: IncomingHttpHeaders, agentToken: Token, readersToken: Token | undefined): boolean {
  const given = bearerToken(headers);
  return given !== undefined && isToken(given, agentToken) && !(readersToken && isToken(given, readersToken));
}

/** The answer to anyone else on a route for agents. Nobody is asked whose token it is. */
export function onlyForAgents(headers: IncomingHttpHeaders): HttpError {
  const message = "only agents may use this route, with the service's ALLOCWATCH_AGENT_TOKEN as their bearer token";
  return (headers.authorization ?? headers["x-nomad-token"]) === undefined
    ? new HttpError(401, "unauthorized", message)
    : new HttpError(403, "forbidden", message);
}

/** A web page can point its own domain at 127.0.0.1, but it cannot make the browser send another Host. */
export function requireLoopbackHost(headers: IncomingHttpHeaders): void {
  if (!isLoopback((headers.host ?? "localhost").replace(/:\d*$/, ""))) {
    throw new HttpError(403, "forbidden_host", "without a token, the Host must be localhost or a loopback address");
  }
}
