import type { FastifyInstance } from "fastify";
import { z } from "zod";
import { errorSchema } from "../http/errors.ts";
import { bracketed } from "../model/ip.ts";
import { unpackRecord } from "../model/packed-record.ts";
import { portTargets } from "../model/reach.ts";
import type { Allocation } from "../model/record.ts";
import { repeatableParameter, selectorWith } from "../model/selector.ts";

const querystring = selectorWith({ port: repeatableParameter("Port label") });
const targetGroupSchema = z.object({ targets: z.array(z.string()), labels: z.record(z.string(), z.string()) });

const schema = {
  summary: "Targets for Prometheus's `http_sd`: one for each allocation and port",
  querystring,
  response: { 200: z.array(targetGroupSchema), default: errorSchema },
};

export function prometheusRoute(app: FastifyInstance): void {
  const options = { schema, config: { costly: true } };
  app.get<{ Querystring: z.infer<typeof querystring> }>("/v1/sd/prometheus", options, async (request) => {
    const { query, view, sender } = request;
    const { port, ...selector } = query;
    const { index, allocations } = await view.snapshot(view.select(selector));
    return sender.list({
      key: `prometheus ${index} ${JSON.stringify(query)}`,
      index,
      around: ["[", "]"],
      items: allocations,
      // Each port is a target, with labels that take as much as a record.
      weightOf: (packed) => 1 + Math.floor(unpackRecord(packed).ports.length / 4),
      expand: (packed) => targetGroups(unpackRecord(packed), port),
    });
  });
}

function targetGroups(record: Allocation, labels: string[] | undefined): z.infer<typeof targetGroupSchema>[] {
  return record.ports.flatMap((port) => {
    const { label } = port;
    const [target] = portTargets(record, port);
    if (target === undefined || labels?.includes(label) === false) return [];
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
      targets: [`${bracketed(target.ip)}:${target.port}`],
      labels: Object.fromEntries(
        Object.entries(fields).map(([name, value]) => [`__meta_allocwatch_${name}`, value ?? ""]),
      ),
    };
  });
}
