import { z } from "zod";
import type { ConsulNode } from "../contract.ts";
import type { NomadApi } from "./api.ts";

const text = z.string().nullish();
const attributesSchema = z.object({
  Attributes: z.object({ "unique.consul.name": text, "consul.datacenter": text }).nullish(),
});

/** What Consul calls a node; null if the node has found no Consul agent. */
export async function readConsulNode(api: NomadApi, id: string, signal: AbortSignal): Promise<ConsulNode | null> {
  const json = await api.one({ route: "/v1/node/:id", params: { id }, gzip: true, signal });
  const attributes = attributesSchema.parse(json).Attributes;
  const name = attributes?.["unique.consul.name"];
  return name ? { name, datacenter: attributes["consul.datacenter"] || undefined } : null;
}
