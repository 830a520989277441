import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { buildCommit } from "../lab/build.ts";

/** The commit that was released as 0.1.0. */
const RELEASE = "f91b14f9a6c5f11e5a94b360de47f3132b2f8360";

/** A user's program: it prints each update of the library, and each error. */
const CONSUMER = `
import { watch } from "allocwatch";
const onError = (error) => console.error(error.message);
for await (const update of watch({ ...JSON.parse(process.argv[2]), onError })) {
  console.log(JSON.stringify({ ...update, allocations: [...update.allocations.values()] }));
}`;

export async function buildRelease(lab) {
  const { root, program } = await buildCommit(lab, RELEASE);
  const consumer = join(root, "consumer.js");
  writeFileSync(consumer, CONSUMER);
  return {
    argv: [process.execPath, program],
    /** Follows the feed with the released library. Gives the function that lists its updates so far. */
    async follow(options) {
      const ready = ({ stdout }) => stdout.includes("\n");
      const started = await lab.host.start([process.execPath, consumer, JSON.stringify(options)], { ready });
      return () =>
        started.stdout
          .split("\n")
          .slice(0, -1)
          .map((line) => JSON.parse(line));
    },
  };
}

const pick = (object, keys) => Object.fromEntries(keys.split(" ").map((key) => [key, object[key]]));

/** A record with only the fields that the release has. */
export function asReleased(record) {
  return {
    ...pick(record, "id name region namespace job parentJob group state network addressStatus"),
    node: pick(record.node, "id name address datacenter"),
    addresses: record.addresses.map((each) => pick(each, "ip family kind scope task interface sources conflict")),
    ports: record.ports.map((each) => pick(each, "label hostIp hostPort port")),
    services: record.services.map((each) => pick(each, "name provider address port tags")),
  };
}

export const byId = (records) => Object.fromEntries(records.map((record) => [record.id, asReleased(record)]));
