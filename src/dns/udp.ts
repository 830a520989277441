import { createSocket, type Socket } from "node:dgram";
import { once } from "node:events";
import { networkInterfaces } from "node:os";
import { pause } from "../loop/pause.ts";
import { familyOf } from "../model/ip.ts";
import type { Listen, Responder } from "./transport.ts";

/** Room for the queries that arrive while a large change is applied. The kernel may grant less. */
const RECEIVE_BUFFER_BYTES = 4 * 2 ** 20;
/** A bridge appears with a node's first task, whose resolver tries again within seconds. */
const RESCAN_MS = 2_000;

export function isWildcard(host: string): boolean {
  return host === "0.0.0.0" || host === "::";
}

/** Resolves once it listens. `shared` lets our sockets for single addresses stand beside our wildcard one. */
export async function listenUdp({ host, port }: Listen, reply: Responder, shared: boolean): Promise<Socket> {
  const family = familyOf(host);
  const socket = createSocket({
    type: `udp${family}`,
    reuseAddr: shared,
    recvBufferSize: RECEIVE_BUFFER_BYTES,
    // We only ever give it addresses. The default would put off each reply to the next tick.
    lookup: (address, _options, found) => found(null, address, family),
  });
  socket.on("message", (packet, client) => {
    const response = reply(packet, "udp");
    // Nothing can be sent to port 0, and trying to throws.
    if (response !== null && client.port !== 0) socket.send(response, client.port, client.address);
  });
  const listening = once(socket, "listening");
  socket.bind(port, host);
  await listening.catch((error: unknown) => {
    socket.close();
    throw error;
  });
  // From now on an error is about one packet, which its client will send again.
  return socket.on("error", () => {});
}

/**
 * Keeps a socket on each address of this machine. A wildcard socket replies from the address nearest to the client, and
 * a client ignores a reply from an address that it did not ask: a task on a bridge that asks its node's address, say.
 */
export async function listenOnEachAddress(
  { host, port }: Listen,
  reply: Responder,
  signal: AbortSignal,
): Promise<void> {
  const sockets = new Map<string, Socket>();
  try {
    while (!signal.aborted) {
      const addresses = Object.values(networkInterfaces())
        .flatMap((link = []) => link)
        .filter(({ family, scopeid }) => family === "IPv4" || (host === "::" && scopeid === 0))
        .map(({ address }) => address);
      for (const [address, socket] of sockets) {
        if (!addresses.includes(address) && sockets.delete(address)) socket.close();
      }
      for (const address of addresses) {
        if (sockets.has(address)) continue;
        // A new IPv6 address cannot be bound until the kernel has checked that it is unique. The next round tries again.
        const socket = await listenUdp({ host: address, port }, reply, true).catch(() => null);
        if (socket !== null) sockets.set(address, socket);
      }
      await pause(RESCAN_MS, signal);
    }
  } finally {
    for (const socket of sockets.values()) socket.close();
  }
}
