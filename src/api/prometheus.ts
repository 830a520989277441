import type { FastifyInstance } from "fastify";
import { z } from "zod";
import { errorSchema } from "../http/errors.ts";
import { INDEX_HEADER } from "../http/parking.ts";
import { bracketed } from "../model/ip.ts";
import type { Allocation } from "../model/record.ts";
import { selectorSchema } from "../model/selector.ts";
import type { ApiContext } from "./context.ts";
import { currentIndex, selection } from "./cursor.ts";

const querystring = selectorSchema.extend({ port: selectorSchema.shape.group.describe("Port label") });
const targetGroupSchema = z.object({ targets: z.array(z.string()), labels: z.record(z.string(), z.string()) });

const schema = {
  summary: "Targets for Prometheus's `http_sd`: one for each allocation and port",
  querystring,
  response: { 200: z.array(targetGroupSchema), default: errorSchema },
};

export function prometheusRoute(app: FastifyInstance, { feed, answers }: ApiContext): void {
  app.get<{ Querystring: z.infer<typeof querystring> }>("/v1/sd/prometheus", { schema }, async (request, reply) => {
    const { port, ...query } = request.query;
    const index = currentIndex(feed);
    const items = feed.select(selection(query)).flatMap((record) => targetGroups(record, port));
    reply.header(INDEX_HEADER, index);
    return answers.send(reply, { key: `sd ${index} ${JSON.stringify(request.query)}`, around: ["[", "]"], items });
  });
}

export function targetGroups(record: Allocation, labels?: string[]): z.infer<typeof targetGroupSchema>[] {
  // A node-scoped address cannot be reached from another machine; the host's mapping can.
  const own = record.addresses.find(({ scope, conflict }) => scope === "cluster" && !conflict)?.ip;
  return record.ports.flatMap(({ label, hostIp, hostPort, port }) => {
    const ip = own ?? hostIp ?? record.node.address;
    if (ip === null || labels?.includes(label) === false) return [];
    const fields = {
      id: record.id,
      name: record.name,
      region: record.region,
      namespace: record.namespace,
      job: record.job,
      parent_job: record.parentJob,
      group: record.group,
      node_id: record.node.id,
      node_name: record.node.name,
      node_address: record.node.address,
      node_datacenter: record.node.datacenter,
      state: record.state,
      network: record.network,
      address_status: record.addressStatus,
      port: label,
    };
    return {
      targets: [`${bracketed(ip)}:${own === undefined ? hostPort : port}`],
      labels: Object.fromEntries(
        Object.entries(fields).map(([name, value]) => [`__meta_allocwatch_${name}`, value ?? ""]),
      ),
    };
  });
}
