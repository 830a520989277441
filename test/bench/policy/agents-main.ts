// Runs a simulated agent for each node of the stand-in: agents-main.ts PORT SERVICE [SHAPE | NODES]
// With only a number of nodes they observe nothing. agents.ts gives the commands, on PORT.
import { writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { numberOf, shapeOf } from "../stand-in/shape.js";
import { SimulatedAgent, type Surroundings } from "./agent.ts";

const [port, url, sizeText] = process.argv.slice(2);
const size = JSON.parse(sizeText);
const shape = typeof size === "number" ? null : shapeOf(size);
const startedAt = new Date().toISOString();

/** Each different line once, and for each node which of them it got. */
let recording: { lines: Buffer[]; places: Map<string, number>; byNode: number[][] } | null = null;
const around: Surroundings = {
  url,
  record(node, line) {
    if (recording === null) return;
    const { lines, places, byNode } = recording;
    const { fingerprint } = line;
    if (!places.has(fingerprint)) places.set(fingerprint, lines.push(line.buffer()) - 1);
    byNode[node].push(places.get(fingerprint));
  },
};
const agents = Array.from({ length: shape?.nodes ?? size }, (_, node) => new SimulatedAgent(node, around));
const running = agents.map((_, node) =>
  Array.from({ length: shape?.jobs ?? 0 }, (_, round) => shape.allocation(round * shape.nodes + node)),
);

function observe(node: number) {
  const allocations = running[node].map(({ id, ip }) => ({
    id,
    interfaces: [{ name: "eth0", addresses: [ip], scope: null }],
    tasks: [{ name: "main", startedAt, driverNetwork: null, interfaces: null }],
  }));
  const probes = ["client-state", "kernel"].map((name) => ({ name, state: "ok", message: null }));
  const { nodeId } = running[node][0];
  const body = Buffer.from(JSON.stringify({ index: allocations.length, nodeId, probes, allocations, checks: [] }));
  agents[node].observe(body);
}

const COMMANDS = {
  "/begin"({ record }) {
    recording = record ? { lines: [], places: new Map(), byNode: agents.map(() => []) } : null;
    for (const agent of agents) agent.startTally();
  },
  "/tally"() {
    const all = (key: string) => agents.map(({ tally }) => tally[key]);
    const sum = (key: string) => all(key).reduce((a, b) => a + b);
    return {
      current: agents.filter(({ currentFrom }) => currentFrom === around.url).length,
      busy: agents.filter(({ busy }) => busy).length,
      changed: all("bytes").filter(Boolean).length,
      bytes: sum("bytes"),
      questions: sum("questions"),
      failures: sum("failures"),
      mostBytes: Math.max(...all("bytes")),
      reportBytes: Math.max(...all("reportBytes")),
      confirmedAt: Math.max(...all("confirmedAt")),
      currentAt: Math.max(...all("currentAt")),
    };
  },
  "/save"({ path }) {
    writeFileSync(path, JSON.stringify({ lines: recording.lines.map(String), byNode: recording.byNode }));
    recording = null;
  },
  "/move"({ url }) {
    around.url = url;
  },
  "/started"(placed) {
    running[numberOf(placed.nodeId)].push(placed);
    observe(numberOf(placed.nodeId));
  },
};

for (const [node, agent] of agents.entries()) {
  if (shape !== null) observe(node);
  void agent.run();
}
createServer({ keepAliveTimeout: 120_000 }, (request, response) => {
  void json(request).then((body) => response.end(JSON.stringify(COMMANDS[request.url](body))));
}).listen(Number(port), "127.0.0.1", () => console.log("ready"));
