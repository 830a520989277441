import type { Server, ServerResponse } from "node:http";
import { pause } from "../loop/pause.ts";
import { bearerToken } from "./guard.ts";
import type { Token } from "./token.ts";

const CHECK_MS = 1_000;

/** A request's token is checked once, and a stream can last for ever. This ends those whose token has been replaced. */
export async function endReplacedTokens(server: Server, tokens: Token[], signal: AbortSignal): Promise<void> {
  const open = new Set<ServerResponse>();
  server.on("request", (_, response: ServerResponse) => {
    if (tokens.length > 0) open.add(response.once("close", () => open.delete(response)));
  });
  for (let before: string[] = []; !signal.aborted; await pause(CHECK_MS, signal)) {
    const now = tokens.map((token) => token());
    for (const replaced of before.filter((token) => !now.includes(token))) {
      for (const response of open) {
        const { headers } = response.req;
        if (bearerToken(headers) === replaced || headers["x-nomad-token"] === replaced) response.destroy();
      }
    }
    before = now;
  }
}
