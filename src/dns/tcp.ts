import { once } from "node:events";
import { createServer, type Server, type Socket } from "node:net";
import { pipeline } from "node:stream/promises";
import type { Listen, Responder } from "./transport.ts";

export interface TcpLimits {
  connections: number;
  /** How long a connection may go without a whole query being read and its answer taken. */
  idleMs: number;
}

/** A resolver keeps a handful of connections, and RFC 7766 advises a timeout of some seconds. */
export const TCP_LIMITS: TcpLimits = { connections: 256, idleMs: 10_000 };

/** Over TCP, each message follows its length. */
const LENGTH_BYTES = 2;

/** Resolves once it listens. The server and its connections close when the signal aborts. */
export async function listenTcp(
  listen: Listen,
  reply: Responder,
  limits: TcpLimits,
  signal: AbortSignal,
): Promise<Server> {
  /** The connection that has been quiet for longest comes first. */
  const connections = new Set<Socket>();
  const drop = (socket: Socket): void => {
    connections.delete(socket);
    socket.destroy();
  };

  const server = createServer({ allowHalfOpen: true, noDelay: true }, (socket) => {
    // Turning the newcomer away would let one client that leaks connections shut out all others.
    const [quietest] = connections;
    if (quietest !== undefined && connections.size >= limits.connections) drop(quietest);
    connections.add(socket);
    // The socket's own timeout would be put off by each byte of a query that never ends.
    const idle = setTimeout(() => drop(socket), limits.idleMs);

    async function* replies(chunks: AsyncIterable<Buffer>): AsyncGenerator<Buffer> {
      for await (const packet of messages(chunks)) {
        const response = reply(packet, "tcp");
        if (response === null) return;
        idle.refresh();
        if (connections.delete(socket)) connections.add(socket);
        yield Buffer.concat([Uint8Array.of(response.length >> 8, response.length & 0xff), response]);
      }
    }
    const end = (): void => {
      clearTimeout(idle);
      drop(socket);
    };
    // A connection that breaks concerns only its own client.
    pipeline(socket.iterator({ destroyOnReturn: false }), replies, socket).then(end, end);
  });

  signal.addEventListener("abort", () => {
    for (const socket of connections) drop(socket);
  });
  await once(server.listen({ ...listen, signal }), "listening");
  return server;
}

async function* messages(chunks: AsyncIterable<Buffer>): AsyncGenerator<Buffer> {
  let unread = Buffer.alloc(0);
  for await (const chunk of chunks) {
    unread = Buffer.concat([unread, chunk]);
    while (unread.length >= LENGTH_BYTES) {
      const end = LENGTH_BYTES + unread.readUInt16BE(0);
      if (unread.length < end) break;
      yield unread.subarray(LENGTH_BYTES, end);
      unread = unread.subarray(end);
    }
  }
}
