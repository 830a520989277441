import { once } from "node:events";
import { createServer as createHttpServer, type IncomingMessage, request } from "node:http";
import { connect, createServer, type Socket } from "node:net";
import { text } from "node:stream/consumers";
import { pipeline } from "node:stream/promises";
import type { Lab } from "../lab/lab.ts";

// The wires between allocwatch and the real programs, for the faults that only a network or an impostor can cause.

interface Wire {
  /** The last thing that the client sent. */
  asked: string;
  client: Socket;
  server: Socket;
}

/** Passes TCP through unchanged until told otherwise. */
export async function startTap(lab: Lab, port: number, target: { host: string; port: number }) {
  const wires = new Set<Wire>();
  let doomed: { pattern: RegExp; lost: () => void } | null = null;
  const refusals = new Map<RegExp, number>();
  const listener = createServer({ noDelay: true }, (client) => {
    const wire = { asked: "", client, server: connect({ ...target, noDelay: true }) };
    const { server } = wire;
    wires.add(wire);
    client.on("data", (chunk) => {
      wire.asked = chunk.toString("latin1");
      const [, status] = [...refusals].find(([pattern]) => pattern.test(wire.asked)) ?? [];
      if (status) return void client.write(`HTTP/1.1 ${status} Refused\r\ncontent-length: 0\r\n\r\n`);
      server.write(chunk);
      if (!doomed?.pattern.test(wire.asked)) return;
      const { lost } = doomed;
      doomed = null;
      server.unpipe(client).resume();
      server.once("data", () => {
        client.destroy();
        lost();
      });
    });
    server.pipe(client);
    client.on("error", () => {}).on("close", () => wires.delete(wire) && server.destroy());
    server.on("error", () => client.destroy());
  });
  await once(listener.listen(port, "127.0.0.1"), "listening");
  lab.onClose(() => {
    listener.close();
    for (const { client } of wires) client.destroy();
  });

  const asking = (pattern: RegExp) => [...wires].filter(({ asked }) => pattern.test(asked));
  return {
    port,
    carries: (pattern: RegExp) => asking(pattern).length > 0,
    /** Drops all that the server says on these connections. Gives the function that cuts them. */
    mute(pattern: RegExp) {
      const muted = asking(pattern);
      if (muted.length === 0) throw new Error(`no connection has asked ${pattern}`);
      for (const { client, server } of muted) server.unpipe(client).resume();
      return () => {
        for (const { client } of muted) client.destroy();
      };
    },
    /** Answers such HTTP requests itself, as a proxy would. Gives the function that ends this. */
    refuse(pattern: RegExp, status: number) {
      refusals.set(pattern, status);
      return () => refusals.delete(pattern);
    },
    /** Lets the next such request through, and cuts the connection in place of its reply. */
    loseReply: (pattern: RegExp) =>
      new Promise<void>((lost) => {
        doomed = { pattern, lost };
      }),
  };
}

export interface Tampering {
  /** The paths whose answers are held or rewritten, if not all. */
  only?: RegExp;
  /** The answer waits for this. */
  hold?: (path: string) => Promise<unknown> | undefined;
  /** An answer to give in place of the real one. */
  instead?: (path: string) => { status: number; headers?: Record<string, string>; body: string } | undefined;
  /** What to ask in place of the real question. */
  detour?: (path: string) => string;
  rewrite?: (body: string, name: string) => string;
}

/** Relays `/<name>/<path>` to the HTTP server that `locate` gives for the name. Assign `tampering` to spoil answers. */
export async function startRelay(lab: Lab, locate: (name: string) => string | undefined) {
  const relay = { url: `http://127.0.0.1:${await lab.freePort()}`, tampering: {} as Tampering, tampered: 0 };
  const listener = createHttpServer((question, response) => {
    const [, name = "", path = ""] = /^\/([^/]+)(.*)$/.exec(question.url ?? "") ?? [];
    const origin = locate(name);
    if (origin === undefined) return void response.destroy();
    const canned = relay.tampering.instead?.(path);
    if (canned) return void response.writeHead(canned.status, canned.headers).end(canned.body);
    const headers = { ...question.headers, host: new URL(origin).host, "accept-encoding": "identity" };
    const relayed = request(origin + (relay.tampering.detour?.(path) ?? path), { headers, agent: false }, (answer) => {
      pass(answer).catch(() => response.destroy());
    });
    async function pass(answer: IncomingMessage) {
      const { hold, rewrite }: Tampering = relay.tampering.only?.test(path) === false ? {} : relay.tampering;
      const { "content-length": _, connection: __, ...kept } = answer.headers;
      await hold?.(path);
      if (hold || rewrite) relay.tampered++;
      response.writeHead(answer.statusCode ?? 502, kept);
      if (rewrite) response.end(rewrite(await text(answer), name));
      else await pipeline(answer, response);
    }
    relayed.on("error", () => response.destroy()).end();
    response.on("close", () => relayed.destroy());
  });
  listener.keepAliveTimeout = 0;
  await once(listener.listen(Number(new URL(relay.url).port), "127.0.0.1"), "listening");
  lab.onClose(() => listener.close().closeAllConnections());
  return relay;
}
