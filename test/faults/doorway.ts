import { once } from "node:events";
import { createServer, request } from "node:http";
import { pipeline } from "node:stream";
import type { Lab } from "../lab/lab.ts";

/** Picks a port on the host's loopback, and lets the lab's machines reach whatever comes to listen there, at `url`. */
export async function openDoorway(lab: Lab) {
  const port = await lab.freePort();
  const doorway = createServer((question, response) => {
    const { method, url: path } = question;
    const headers = { ...question.headers, host: "127.0.0.1" };
    const passed = request({ host: "127.0.0.1", port, method, path, headers, agent: false }, (answer) =>
      pipeline(answer, response.writeHead(answer.statusCode ?? 502, answer.headers), () => {}),
    );
    question.pipe(passed).on("error", () => response.destroy());
    response.on("close", () => passed.destroy());
  });
  await once(doorway.listen(port, lab.hostAddress), "listening");
  lab.onClose(() => doorway.close().closeAllConnections());
  return { port, url: `http://${lab.hostAddress}:${port}` };
}
