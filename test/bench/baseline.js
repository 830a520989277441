// The baselines that run as their own process: node baseline.js download|usual NOMAD_ADDR
import PQueue from "p-queue";
import { request } from "undici";

const [mode, nomad] = process.argv.slice(2);
const queue = new PQueue({ concurrency: 8 });
let bytes = 0;

async function get(path) {
  const { body, headers } = await request(nomad + path);
  const text = await body.text();
  bytes += text.length;
  return { json: text.startsWith("alloc not found") ? null : JSON.parse(text), index: headers["x-nomad-index"] };
}

if (mode === "download") {
  // The limit for a cold start: every node's allocations, downloaded and parsed.
  const { json: nodes } = await get("/v1/nodes");
  await queue.addAll(
    nodes.map(
      ({ ID }) =>
        () =>
          get(`/v1/node/${ID}/allocations`).then(() => {}),
    ),
  );
} else {
  // The usual way: long-poll the whole list, and fetch each changed allocation. Its start-up is not counted.
  process.on("SIGTERM", () => {
    console.log(`bytes ${bytes}`);
    process.exit();
  });
  let versions = null;
  for (let index = 0; ; ) {
    const list = await get(`/v1/allocations?namespace=*&task_states=false&index=${index}`);
    const changed = list.json.filter(({ ID, ModifyIndex }) => versions !== null && versions.get(ID) !== ModifyIndex);
    await queue.addAll(
      changed.map(
        ({ ID }) =>
          () =>
            get(`/v1/allocation/${ID}`),
      ),
    );
    if (versions === null) {
      bytes = 0;
      console.log("ready");
    }
    versions = new Map(list.json.map(({ ID, ModifyIndex }) => [ID, ModifyIndex]));
    index = list.index;
  }
}
