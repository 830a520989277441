// Readers of a service, which take each answer and throw it away: node readers.js URL READERS
// READERS is a JSON list of {path, count, everyMs, stream, token}. Each reader asks again `everyMs` after it last
// began, or after its answer if that took longer. `{n}` in a path is its number, and `{index}` the service's last index.
// Each answer gets a line: its status, and the milliseconds that it took.
import { once } from "node:events";
import { Agent, get } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";

const [url, readers] = process.argv.slice(2);
const agent = new Agent({ keepAlive: true });

async function read({ path, everyMs = 1_000, stream = false, token = process.env.ALLOCWATCH_TOKEN }, n) {
  const headers = { ...(token && { authorization: `Bearer ${token}` }) };
  let { index } = await (await fetch(`${url}/v1/status`, { headers })).json();
  if (stream) headers.accept = "text/event-stream";
  for (;;) {
    const startedAt = performance.now();
    try {
      const query = path.replace("{n}", n).replace("{index}", index);
      const [answer] = await once(get(url + query, { agent, headers }), "response");
      await once(answer.resume(), "end");
      index = answer.headers["x-allocwatch-index"] ?? index;
      console.log(answer.statusCode, Math.round(performance.now() - startedAt));
    } catch {
      console.log("cut", Math.round(performance.now() - startedAt));
    }
    await sleep(Math.max(0, startedAt + everyMs - performance.now()));
  }
}

for (const reader of JSON.parse(readers)) for (let n = 0; n < (reader.count ?? 1); n++) void read(reader, n);
console.log("ready");
