import { once } from "node:events";
import type { ClientRequest, IncomingHttpHeaders, IncomingMessage } from "node:http";
import type { Readable } from "node:stream";
import type { ConnectionOptions } from "node:tls";

/** The connections to one server. It is the part of undici's Pool that Upstream uses. */
export interface Pool {
  request(call: PoolCall): Promise<PoolAnswer>;
  /** Fails every call in flight. */
  destroy(): Promise<void>;
}

interface PoolCall {
  method: string;
  path: string;
  headers: Record<string, string>;
  body: string | null;
  headersTimeout: number;
  bodyTimeout: number;
  signal: AbortSignal;
}

export interface PoolAnswer {
  statusCode: number;
  headers: IncomingHttpHeaders;
  body: Readable;
}

/** `timeout` is for connecting, in milliseconds. */
export type OpenPool = (
  origin: string,
  connect: ConnectionOptions & { socketPath?: string; timeout: number },
) => Promise<Pool>;

/** No cap on connections: undici cannot time out a call that is queued behind a long poll. Callers bound themselves. */
export const undiciPool: OpenPool = async (origin, connect) => {
  // Imported late, so that a command that uses `briefPool` never loads it.
  const undici = await import("undici");
  return new undici.Pool(origin, { connect });
};

/** For one call at a time. A pool's queue alone takes 16 kB, and there is one of these for each node's agent. */
export const oneConnection: OpenPool = async (origin, connect) => {
  const undici = await import("undici");
  return new undici.Client(origin, { connect });
};

/**
 * For a command that holds up a task's start and makes a call or two. undici would take several times as long to
 * compile its parser as Node takes to start. This opens a connection for each call, and cannot watch a stream for silence.
 */
export const briefPool: OpenPool = async (origin, { timeout, ...connect }) => {
  const { request } = origin.startsWith("https:") ? await import("node:https") : await import("node:http");
  const calls = new Set<ClientRequest>();
  return {
    async request({ body, method, path, headers, signal }) {
      signal.throwIfAborted();
      const call = request(origin, { ...connect, method, path, headers, agent: false });
      // Given the signal itself, Node would hide its reason behind "The operation was aborted".
      signal.addEventListener("abort", () => call.destroy(signal.reason));
      calls.add(call.on("close", () => calls.delete(call)));
      // Without this, a replica that is unreachable would use up the whole call's time before the next one is tried.
      const giveUp = setTimeout(
        () => call.socket?.connecting && call.destroy(new Error("no connection in time")),
        timeout,
      );
      // After the headers, a failure also ends the body, which is where it is reported.
      call.on("error", () => {}).end(body ?? undefined);
      const [response] = (await once(call, "response").finally(() => clearTimeout(giveUp))) as [IncomingMessage];
      return { statusCode: response.statusCode ?? 0, headers: response.headers, body: response };
    },
    async destroy() {
      for (const call of calls) call.destroy();
    },
  };
};
