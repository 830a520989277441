// Stands in for a Nomad that is too large for this machine: node stand-in.js PORT REAL_NOMAD NODES JOBS
// Every answer is a real one, from the small real cluster, with the IDs and the address replaced. `PUT /change` gives
// allocations new addresses. It never compresses, and a blocked query always sits out its wait.
import { once } from "node:events";
import { createServer } from "node:http";

const [port, real, ...sizes] = process.argv.slice(2);
const [nodes, jobs] = sizes.map(Number);
const read = async (path) => (await fetch(real + path)).json();
const [stub] = await read("/v1/allocations?task_states=false");
const full = await read(`/v1/allocation/${stub.ID}`);
const [node] = await read("/v1/nodes");

const uuid = (n, kind) => `${n.toString(16).padStart(8, "0")}-0000-4000-8000-00000000000${kind}`;
const numberOf = (id) => Number.parseInt(id.slice(0, 8), 16);
let index = stub.ModifyIndex;
const changed = new Map();

/** Fills a real answer's text with the values of allocation `n`. */
function template(json) {
  const pattern = `(${stub.ID}|${stub.NodeID}|"${stub.JobID}"|"${full.NetworkStatus.Address}"|"ModifyIndex":${stub.ModifyIndex})`;
  const parts = JSON.stringify(json).split(new RegExp(pattern));
  return (n) => {
    const { ip = `10.${n >> 16}.${(n >> 8) & 255}.${n & 255}`, modifyIndex = stub.ModifyIndex } = changed.get(n) ?? {};
    const value = (part) => {
      if (part === stub.ID) return uuid(n, 2);
      if (part === stub.NodeID) return uuid(n % nodes, 0);
      if (part === `"${stub.JobID}"`) return `"job-${Math.floor(n / nodes)}"`;
      return part.startsWith('"Modify') ? `"ModifyIndex":${modifyIndex}` : `"${ip}"`;
    };
    return parts.map((part, position) => (position % 2 ? value(part) : part)).join("");
  };
}
const [stubOf, fullOf, eventOf] = [stub, full, { ...full, Job: undefined }].map(template);

async function list(response, count, row) {
  response.setHeader("x-nomad-index", index);
  for (let start = 0; start < count && !response.closed; start += 100) {
    const rows = Array.from({ length: Math.min(100, count - start) }, (_, n) => row(start + n));
    if (!response.write((start ? "," : "[") + rows.join())) await once(response, "drain");
  }
  response.end(count ? "]" : "[]");
}

const streams = new Set();
setInterval(() => {
  for (const stream of streams) stream.write("{}\n");
}, 30_000);

async function answer(request, response) {
  const { pathname, searchParams } = new URL(request.url, "http://localhost");
  const [, , kind, id] = pathname.split("/");
  if (Number(searchParams.get("index")) >= index && kind !== "event") {
    await new Promise((resolve) => setTimeout(resolve, Number.parseInt(searchParams.get("wait"), 10)));
  }
  if (pathname === "/change") {
    const allocations = JSON.parse(Buffer.concat(await request.toArray()));
    index++;
    const events = allocations.map(({ id, ip }) => {
      changed.set(numberOf(id), { ip, modifyIndex: index });
      return `{"Topic":"Allocation","Payload":{"Allocation":${eventOf(numberOf(id))}}}`;
    });
    for (const stream of streams) stream.write(`{"Index":${index},"Events":[${events}]}\n`);
    response.end();
  } else if (kind === "event") {
    streams.add(response.on("close", () => streams.delete(response)));
    response.write("{}\n");
  } else if (kind === "allocations") await list(response, searchParams.has("per_page") ? 1 : nodes * jobs, stubOf);
  else if (kind === "node") await list(response, jobs, (job) => fullOf(job * nodes + numberOf(id)));
  else if (kind === "nodes")
    await list(response, nodes, (n) => JSON.stringify({ ...node, ID: uuid(n, 0), Name: `node-${n}` }));
  else if (kind === "allocation") response.end(fullOf(numberOf(id)));
  else if (kind === "regions") response.end('["global"]');
  else await list(response, 0);
}
createServer((request, response) => void answer(request, response)).listen(port, "127.0.0.1", () =>
  console.log("ready"),
);
