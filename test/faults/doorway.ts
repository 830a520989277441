import { once } from "node:events";
import { createServer, type IncomingMessage, request, type ServerResponse } from "node:http";
import { pipeline } from "node:stream";
import { text } from "node:stream/consumers";
import type { Lab } from "../lab/lab.ts";

/** What becomes of the agents' reports of what they observe, on their way to the service. */
export interface Meddling {
  /** Gives the body that the service gets in place of the real one. */
  spoil: ((body: string, nodeId: string) => string | Promise<string>) | null;
  /** How many have gone through `spoil`. */
  spoiled: number;
}

/** Picks a port on the host's loopback, and lets the lab's machines reach whatever comes to listen there, at `url`. */
export async function openDoorway(lab: Lab, meddling: Meddling) {
  const port = await lab.freePort();

  async function bodyOf(question: IncomingMessage) {
    const body = await text(question);
    const [, nodeId] = /^\/v1\/node\/([^/]+)\/observed/.exec(question.url ?? "") ?? [];
    if (nodeId === undefined || meddling.spoil === null) return body;
    const spoiled = await meddling.spoil(body, nodeId);
    meddling.spoiled++;
    return spoiled;
  }

  async function pass(question: IncomingMessage, response: ServerResponse) {
    const { method, url: path } = question;
    const { "content-length": _, ...kept } = question.headers;
    const headers = { ...kept, host: "127.0.0.1" };
    const body = await bodyOf(question);
    const passed = request({ host: "127.0.0.1", port, method, path, headers, agent: false }, (answer) =>
      pipeline(answer, response.writeHead(answer.statusCode ?? 502, answer.headers), () => {}),
    );
    passed.on("error", () => response.destroy()).end(body);
    response.on("close", () => passed.destroy());
  }

  const doorway = createServer((question, response) => void pass(question, response).catch(() => response.destroy()));
  await once(doorway.listen(port, lab.hostAddress), "listening");
  lab.onClose(() => doorway.close().closeAllConnections());
  return { port, url: `http://${lab.hostAddress}:${port}` };
}
