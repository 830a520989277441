// Stands in for every node's enforcing agent, with no kernel behind it: node enforcers.js SERVICE NODES
// Prints "ready" once all have their rules, and then "NODE BYTES" for each answer that brings a node new ones.
import { setTimeout as sleep } from "node:timers/promises";
import { request } from "undici";
import { nodeId } from "./stand-in/shape.js";

const REPORT_EVERY_MS = 10_000;

const [url, count] = process.argv.slice(2);
const authorization = process.env.ALLOCWATCH_AGENT_TOKEN && {
  authorization: `Bearer ${process.env.ALLOCWATCH_AGENT_TOKEN}`,
};
let without = Number(count);

async function enforce(number) {
  const path = `/v1/node/${nodeId(number)}`;
  const addresses = [`100.64.${number >> 8}.${number & 255}`];
  let rules = { index: null, version: null, guards: [] };
  async function report() {
    const { index, version } = rules;
    const guards = rules.guards.map(({ key }) => key);
    const body = JSON.stringify({
      enforcing: true,
      gate: true,
      error: null,
      unenforced: [],
      index,
      version,
      addresses,
      guards,
    });
    const headers = { "content-type": "application/json", ...authorization };
    await (await request(`${url}${path}/enforcement`, { method: "PUT", headers, body })).body.dump();
  }
  await report();
  setTimeout(() => setInterval(() => void report(), REPORT_EVERY_MS), Math.random() * REPORT_EVERY_MS);

  for (;;) {
    const { index, version, selectorsVersion } = rules;
    const query = version === null ? {} : { index, version, selectorsVersion, wait: "20s" };
    const { statusCode, body } = await request(`${url}${path}/rules`, { query, headers: authorization });
    const text = await body.text();
    if (statusCode !== 200) {
      await sleep(1_000);
      continue;
    }
    rules = JSON.parse(text);
    if (version === null && --without === 0) console.log("ready");
    if (version !== null && rules.version !== version) console.log(number, text.length);
    await report();
  }
}

await Promise.all(Array.from({ length: Number(count) }, (_, number) => enforce(number)));
