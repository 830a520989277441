// The baselines that run as their own process: node baseline.js download|singly NOMAD_ADDR
import { createGunzip } from "node:zlib";
import PQueue from "p-queue";
import { request } from "undici";

const [mode, nomad] = process.argv.slice(2);
const headers = { "x-nomad-token": process.env.NOMAD_TOKEN ?? "" };
const queue = new PQueue({ concurrency: 8 });

async function get(path) {
  return (await request(nomad + path, { headers })).body.json();
}

if (mode === "download") {
  // The limit for a cold start: every node's allocations, downloaded and parsed.
  const nodes = await get("/v1/nodes");
  await queue.addAll(
    nodes.map(
      ({ ID }) =>
        () =>
          get(`/v1/node/${ID}/allocations`).then(() => {}),
    ),
  );
} else {
  // The limit among many dead allocations: the list, each live allocation and each service, downloaded and parsed.
  const gzip = { headers: { ...headers, "accept-encoding": "gzip" } };
  const { body } = await request(`${nomad}/v1/allocations?namespace=*&task_states=false`, gzip);
  const paths = ["/v1/nodes"];
  const take = (json) => {
    for (const { ID, ClientStatus } of JSON.parse(json))
      if (ClientStatus === "running") paths.push(`/v1/allocation/${ID}`);
  };
  // The list is too long for one string.
  let rest = "";
  for await (const text of body.pipe(createGunzip({ chunkSize: 2 ** 16 })).setEncoding("utf8")) {
    rest += text;
    const cut = rest.lastIndexOf(',{"ClientDescription"');
    if (cut < 0) continue;
    take(`${rest.slice(0, cut)}]`);
    rest = `[${rest.slice(cut + 1)}`;
  }
  take(rest);
  for (const { Namespace, Services } of await get("/v1/services?namespace=*")) {
    for (const { ServiceName } of Services) paths.push(`/v1/service/${ServiceName}?namespace=${Namespace}`);
  }
  const next = paths.values();
  await Promise.all(
    Array.from({ length: 8 }, async () => {
      for (const path of next) await get(path);
    }),
  );
}
