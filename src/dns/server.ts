import type { Socket } from "node:dgram";
import type { AddressInfo } from "node:net";
import type { Logger } from "pino";
import { pause } from "../loop/pause.ts";
import { scoped } from "../loop/together.ts";
import { bracketed } from "../model/ip.ts";
import { ConfigError, describeError } from "../util/errors.ts";
import { answer } from "./answer.ts";
import { listenTcp, TCP_LIMITS } from "./tcp.ts";
import type { Listen, Responder } from "./transport.ts";
import { isWildcard, listenOnEachAddress, listenUdp } from "./udp.ts";
import type { Zone } from "./zone.ts";

/** Answers from the zone, over UDP and TCP, until the signal aborts. */
export function serveDns(zone: Zone, listen: Listen, log: Logger, signal: AbortSignal): Promise<void> {
  const reply: Responder = (packet, transport) => {
    try {
      return answer(zone, packet, transport);
    } catch (error) {
      // Records come from another program. One that we cannot read must cost only the names that it is in.
      log.error({ err: error }, "a query could not be answered");
      return null;
    }
  };
  const refuse = (error: unknown): never => {
    const address = `${bracketed(listen.host)}:${listen.port}`;
    throw new ConfigError(`cannot listen on ${address} (${describeError(error)}): change --listen`);
  };

  return scoped(signal, async (scope) => {
    let udp: Socket | undefined;
    try {
      // TCP goes first: it resolves a host name, and picks the port if that is 0.
      const tcp = await listenTcp(listen, reply, TCP_LIMITS, scope.signal).catch(refuse);
      const { address: host, port } = tcp.address() as AddressInfo;
      udp = await listenUdp({ host, port }, reply, isWildcard(host)).catch(refuse);
      tcp.on("error", (error) => log.warn(describeError(error)));
      log.info({ address: `${bracketed(host)}:${port}`, domain: zone.domain }, "listening");
      if (isWildcard(host)) await listenOnEachAddress({ host, port }, reply, signal);
      else await pause(Number.POSITIVE_INFINITY, signal);
    } finally {
      udp?.close();
      scope.abort();
    }
  });
}
