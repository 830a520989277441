// Stands in for a Nomad that is too large for this machine: node server.js PORT REAL_NOMAD SHAPE
// It answers for allocations, jobs, nodes and services. An allocation's text is that of a sample on the real Nomad, with its
// names and address replaced. Every other request, such as one about a token or a Variable, goes on to the real one.
// `PUT /change` gives allocations new addresses, and `GET /live-bytes` tells the size of the live ones.
import { EventEmitter, once } from "node:events";
import { createServer, request as forward } from "node:http";
import { pipeline } from "node:stream/promises";
import { setTimeout as sleep } from "node:timers/promises";
import { constants, createGzip } from "node:zlib";
import { nodeAddress, nodeId, numberOf, shapeOf } from "./shape.js";

/** Nomad commits the reports of its nodes together, this long after the first. */
const BATCH_MS = 50;
const HEARTBEAT_MS = 30_000;

const [port, real, shapeText] = process.argv.slice(2);
const shape = shapeOf(JSON.parse(shapeText));
const ask = (path) => fetch(real + path, { headers: { "x-nomad-token": process.env.NOMAD_TOKEN } });
const read = async (path) => (await ask(path)).json();
const [node] = await read("/v1/nodes");
const samples = await Promise.all((await read("/v1/allocations")).map(({ ID }) => read(`/v1/allocation/${ID}`)));

const FIRST_INDEX = Math.max(...samples.map(({ ModifyIndex }) => ModifyIndex));
let index = FIRST_INDEX;
const changed = new Map();
const commits = new EventEmitter().setMaxListeners(0);
const nodeName = (id) => `node-${numberOf(id)}`;
const kindOf = ({ dead, large }) => Number(dead) + 2 * Number(large);

/** Network policy depends on the network's mode, on each node's address and on each mapped port. */
function networkSlots({ AllocatedResources: { Shared } }) {
  const mode = `"Mode":"${Shared.Networks[0].Mode}"`;
  return [
    [mode, () => (shape.network === "bridge" ? '"Mode":"bridge"' : mode)],
    [`"${node.Address}"`, (allocation) => `"${nodeAddress(numberOf(allocation.nodeId))}"`],
    [`"Value":${Shared.Ports[0].Value}`, ({ hostPort }) => `"Value":${hostPort}`],
  ];
}

function nodeOf(n) {
  return JSON.stringify({
    ...node,
    ID: nodeId(n),
    Name: `node-${n}`,
    ...(shape.network && { Address: nodeAddress(n) }),
  });
}

/** Gives the function that writes allocation `n` as Nomad wrote the sample of its kind; null if that is not in `rows`. */
function template(rows) {
  const byKind = [];
  for (const row of rows) {
    const slots = new Map([
      [row.ID, ({ id }) => id],
      [row.NodeID, (allocation) => allocation.nodeId],
      [`"${row.NodeName}"`, (allocation) => `"${nodeName(allocation.nodeId)}"`],
      [row.JobID, ({ job }) => job],
      ['"Namespace":"default"', ({ namespace }) => `"Namespace":"${namespace}"`],
      [`"${row.NetworkStatus?.Address}"`, ({ ip }, change) => `"${change?.ip ?? ip}"`],
      [`"ModifyIndex":${row.ModifyIndex}`, (_, change) => `"ModifyIndex":${change?.index ?? FIRST_INDEX}`],
      ...(shape.network ? networkSlots(samples.find(({ ID }) => ID === row.ID)) : []),
    ]);
    const parts = JSON.stringify(row).split(new RegExp(`(${[...slots.keys()].join("|")})`));
    const kind = kindOf({ dead: row.ClientStatus === "complete", large: row.JobID.endsWith("large") });
    byKind[kind] = parts.map((part, position) => (position % 2 ? slots.get(part) : () => part));
  }
  return (n) => {
    const [allocation, change] = [shape.allocation(n), changed.get(n)];
    if (n >= shape.total && change === undefined) return null;
    return byKind[kindOf(allocation)]?.reduce((text, part) => text + part(allocation, change), "") ?? null;
  };
}
const fullOf = template(samples);
const eventOf = template(samples.map((sample) => ({ ...sample, Job: undefined })));

function registrationOf(n) {
  const { id, job, namespace, nodeId } = shape.allocation(n);
  const names = { ServiceName: job, Namespace: namespace, NodeID: nodeId, JobID: job, AllocID: id, Datacenter: "dc1" };
  const row = { ...names, Tags: ["http"], Address: node.Address, Port: 20_000, ModifyIndex: FIRST_INDEX };
  return JSON.stringify({ ID: `_nomad-task-${id}-group-web-${job}-http`, ...row });
}

/** Sends the rows for 0 to `count`, other than those that are null, compressed if the request allows it. */
async function list(response, nomadIndex, count, row) {
  function* pieces() {
    let separator = "[";
    for (let start = 0; start < count; start += 100) {
      const rows = Array.from({ length: Math.min(100, count - start) }, (_, n) => row(start + n)).filter(Boolean);
      if (rows.length === 0) continue;
      yield separator + rows.join();
      separator = ",";
    }
    yield separator === "[" ? "[]" : "]";
  }
  const gzip = response.req.headers["accept-encoding"]?.includes("gzip");
  response.writeHead(200, { "x-nomad-index": nomadIndex, ...(gzip && { "content-encoding": "gzip" }) });
  const steps = gzip ? [createGzip({ level: constants.Z_BEST_SPEED })] : [];
  await pipeline(pieces, ...steps, response).catch(() => {});
}

/** The real Nomad applies the filter and the options to its samples, and so decides what the rows are. */
async function listAllocations(response, query) {
  const [namespace, perPage] = [query.get("namespace") ?? "default", Number(query.get("per_page"))];
  for (const name of ["namespace", "per_page", "index", "wait"]) query.delete(name);
  if (perPage > 0) return list(response, index, perPage, firstRows);
  const answer = await ask(`/v1/allocations?${query}`);
  if (!answer.ok) return response.writeHead(answer.status).end(await answer.text());
  const stubs = await answer.json();
  const stubOf = template(stubs);
  const inNamespace = (n) => (namespace === "*" || shape.allocation(n).namespace === namespace ? stubOf(n) : null);
  return list(response, index, stubs.length === 0 ? 0 : shape.total + shape.spare, inNamespace);
}
const firstRows = template(await read("/v1/allocations?task_states=false"));

function listServiceNames(response) {
  const jobs = Array.from({ length: shape.tidy ? 0 : shape.jobs }, (_, job) => job);
  const namespaces = [...new Set(jobs.map(shape.namespaceOf))];
  return list(response, FIRST_INDEX, namespaces.length, (n) => {
    const own = jobs.filter((job) => shape.namespaceOf(job) === namespaces[n]);
    const Services = own.map((job) => ({ ServiceName: `job-${job}`, Tags: ["http"] }));
    return JSON.stringify({ Namespace: namespaces[n], Services });
  });
}

/** Every job runs. */
async function listJobs(response) {
  const [stub] = await read("/v1/jobs");
  const JobSummary = {
    ...stub.JobSummary,
    Summary: { web: { ...stub.JobSummary.Summary.web, Running: shape.jobSize } },
  };
  return list(response, FIRST_INDEX, shape.live / shape.jobSize, (n) => {
    const { job, namespace } = shape.allocation(n * shape.jobSize);
    return JSON.stringify({ ...stub, ID: job, Name: job, Namespace: namespace, JobSummary });
  });
}

const streams = new Set();
let newestFrame = "";
let batch = null;
setInterval(() => {
  for (const stream of streams) stream.write("{}\n");
}, HEARTBEAT_MS);

function commit() {
  index++;
  const events = batch.map(({ id, ip }) => {
    changed.set(numberOf(id), { ip, index });
    return `{"Topic":"Allocation","Type":"AllocationUpdated","Payload":{"Allocation":${eventOf(numberOf(id))}}}`;
  });
  batch = null;
  newestFrame = `{"Index":${index},"Events":[${events}]}\n`;
  for (const stream of streams) stream.write(newestFrame);
  commits.emit("commit");
}

async function change(response) {
  const allocations = JSON.parse(Buffer.concat(await response.req.toArray()));
  if (batch === null) setTimeout(commit, BATCH_MS);
  batch = (batch ?? []).concat(allocations);
  await once(commits, "commit");
  response.end();
}

/** `changes`: the route follows the allocations' index. The index of nodes and of services never moves. */
async function block(query, changes) {
  if (Number(query.get("index")) < (changes ? index : FIRST_INDEX)) return;
  const waitMs = Number.parseInt(query.get("wait"), 10);
  await (changes ? once(commits, "commit", { signal: AbortSignal.timeout(waitMs) }).catch(() => {}) : sleep(waitMs));
}

/** Each is given the response, the query and the ID or name in the path. */
const ROUTES = {
  "/change": change,
  "/live-bytes": (response) => {
    const perJob = Array.from({ length: shape.jobs }, (_, job) => fullOf(job * shape.nodes).length);
    response.end(String(shape.nodes * perJob.reduce((a, b) => a + b)));
  },
  "/v1/event/:id": (response) => {
    streams.add(response.on("close", () => streams.delete(response)));
    response.write(`{}\n${newestFrame}`);
  },
  "/v1/allocations": listAllocations,
  "/v1/allocation/:id": (response, _, id) => response.setHeader("x-nomad-index", index).end(fullOf(numberOf(id))),
  "/v1/allocation/:id/services": (response, _, id) =>
    list(response, FIRST_INDEX, shape.tidy ? 0 : 1, () => registrationOf(numberOf(id))),
  "/v1/node/:id/allocations": (response, _, id) =>
    list(response, index, (shape.total + shape.spare) / shape.nodes, (n) => fullOf(n * shape.nodes + numberOf(id))),
  "/v1/jobs": listJobs,
  "/v1/nodes": (response) => list(response, FIRST_INDEX, shape.nodes, nodeOf),
  "/v1/services": listServiceNames,
  "/v1/service/:id": (response, _, name) =>
    list(response, FIRST_INDEX, shape.nodes, (n) => registrationOf(Number(name.slice(4)) * shape.nodes + n)),
};

async function answer(request, response) {
  const { pathname, searchParams } = new URL(request.url, "http://localhost");
  const id = pathname.split("/")[3];
  const route = pathname.replace(/^(\/v1\/\w+)\/[^/]+/, "$1/:id");
  if (Object.hasOwn(ROUTES, route)) {
    if (searchParams.has("wait")) await block(searchParams, /allocations$|^\/v1\/allocation\/:id$/.test(route));
    return ROUTES[route](response, searchParams, id);
  }
  const onward = forward(real + request.url, { method: request.method, headers: request.headers }, (reply) =>
    reply.pipe(response.writeHead(reply.statusCode, reply.headers)),
  );
  response.on("close", () => onward.destroy());
  request.pipe(onward.on("error", () => response.destroy()));
}
createServer({ keepAliveTimeout: 120_000 }, (request, response) => void answer(request, response)).listen(
  { port, host: "127.0.0.1", backlog: 4096 },
  () => console.log("ready"),
);
