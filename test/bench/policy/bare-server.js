// The least that can hand a recorded update to the agents, and take their confirmations: node bare-server.js PORT FILE
// It checks nothing and stores nothing. `PUT /send` sends the update, and can be repeated.
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import { numberOf } from "../stand-in/shape.js";

/** An update up to this size is joined beforehand. A larger one is written line by line, which needs no copy of it. */
const JOINED_BYTES = 2 ** 18;

const recorded = JSON.parse(readFileSync(process.argv[3], "utf8"));
const lines = recorded.lines.map((text) => Buffer.from(text));
const updates = recorded.byNode.map((places) => {
  const own = places.map((place) => lines[place]);
  return own.reduce((sum, { length }) => sum + length, 0) > JOINED_BYTES ? own : [Buffer.concat(own)];
});
const streams = [];

createServer({ keepAliveTimeout: 120_000 }, (request, response) => {
  const [, first, , id, route] = request.resume().url.split("/");
  if (first === "send") {
    for (const [node, stream] of streams.entries()) for (const piece of updates[node]) stream.write(piece);
    response.end();
  } else if (route === "rules") {
    streams[numberOf(id)] = response;
    response.write('{"index":1,"stale":false}\n');
  } else response.end(route === "enforcement" ? '{"wanted":[]}' : '{"behind":[]}');
}).listen({ port: Number(process.argv[2]), host: "127.0.0.1", backlog: 8192 }, () => console.log("ready"));
