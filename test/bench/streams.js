// Follows a service's events once for each token in a file, and ends if a stream does: node streams.js URL FILE
import { readFileSync } from "node:fs";
import { get } from "node:http";

const [url, file] = process.argv.slice(2);
for (const token of readFileSync(file, "utf8").split("\n")) {
  const headers = { "x-nomad-token": token };
  const { index } = await (await fetch(`${url}/v1/status`, { headers })).json();
  get(`${url}/v1/events?index=${index}`, { headers: { ...headers, accept: "text/event-stream" } }, (stream) => {
    stream.resume().on("close", () => process.exit(1));
  });
}
