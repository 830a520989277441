import { Readable } from "node:stream";
import type { FastifyInstance } from "fastify";
import { z } from "zod";
import { errorSchema, HttpError } from "../http/errors.ts";
import { INDEX_HEADER } from "../http/parking.ts";
import type { Slices } from "../loop/slices.ts";
import { serviceDestination } from "../model/destination.ts";
import { bracketed } from "../model/ip.ts";
import { unpackEach } from "../model/packed-record.ts";
import { type Allocation, isReady, type Service } from "../model/record.ts";
import { type SelectorQuery, selectorSchema } from "../model/selector.ts";
import { nomadKeysOf } from "../model/staleness.ts";
import type { Selection } from "./request/selection.ts";
import type { View } from "./request/view.ts";

/**
 * Traefik gives other characters a meaning, `@` for one, and would refuse the whole answer for some. So it would for a
 * key of over 1,024 characters, but a record has cut such a name, and marked it with `…`.
 */
const USABLE_NAME = /^[\w.-]+$/;
const SERVER_TAG = /^traefik\.http\.services\.([^.=]+)\.loadbalancer\.server\.(scheme|port)\s*=(.*)$/s;
const DISABLING_TAG = /^traefik\.enable\s*=\s*false\s*$/i;
const SCHEMES = ["http", "https", "h2c"];

const serviceSchema = z.object({ loadBalancer: z.object({ servers: z.array(z.object({ url: z.string() })) }) });

const schema = {
  summary: "Services for Traefik's HTTP provider: each named `<service>.<namespace>`, with its ready instances",
  querystring: selectorSchema,
  response: {
    200: z.object({ http: z.object({ services: z.record(z.string(), serviceSchema) }).optional() }),
    default: errorSchema,
  },
};

export function traefikRoute(app: FastifyInstance): void {
  const options = { schema, config: { costly: true } };
  app.get<{ Querystring: SelectorQuery }>("/v1/sd/traefik", options, async ({ query, view, work }, reply) => {
    // A canary gets no traffic until it is promoted, unless canaries are what is asked for.
    const selected = view.select({ canary: ["false"], ...query });
    await requireConsul(view, selected, work.slices());
    const { index, allocations } = await view.snapshot(selected);
    const services = await urlsByService(unpackEach(allocations), selected, work.slices());
    reply.header(INDEX_HEADER, index).type("application/json; charset=utf-8");
    return Readable.from(configuration(services));
  });
}

/** Without Redis, a restart loses all registrations. Traefik keeps its servers on an error, and drops them on a short list. */
async function requireConsul(view: View, selected: Selection, slices: Slices): Promise<void> {
  const isUnheard = view
    .failingSources(selected)
    .some(({ name, answeredAt }) => name === "consul" && answeredAt === null);
  if (view.store !== "memory" || !isUnheard) return;
  const { allocations } = await view.snapshot(view.select(nomadKeysOf(selected.query)));
  const message = "Consul has not answered since the service started, so its services are unknown";
  await slices.each(unpackEach(allocations), ({ state, health, services }) => {
    if (state === "running" && health === "pending" && services.length === 0)
      throw new HttpError(503, "incomplete", message);
  });
}

/** A service with no ready instance is there too, so that Traefik answers 503 and does not drop its routes. */
async function urlsByService(
  records: Iterable<Allocation>,
  selected: Selection,
  slices: Slices,
): Promise<Map<string, Set<string>>> {
  const services = new Map<string, Set<string>>();
  for (const record of records) {
    if (slices.due) await slices.rest();
    for (const service of record.services) {
      // A namespace's name has no dot, so no two services get the same name.
      const name = `${service.name}.${record.namespace}`;
      if (!USABLE_NAME.test(name) || !selected.matchesService(service, record)) continue;
      if (service.tags.some((tag) => DISABLING_TAG.test(tag))) continue;
      const urls = services.get(name) ?? new Set();
      services.set(name, urls);
      const url = readyUrl(record, service);
      if (url !== null) urls.add(url);
    }
  }
  return services;
}

/** One address for each instance, so that one with both IPv4 and IPv6 gets no more than its share. */
function readyUrl(record: Allocation, service: Service): string | null {
  if (!isReady(record.state, service.health)) return null;
  const { scheme = "http", port: asked = service.port } = serverTags(service);
  const number = Number(asked);
  if (!SCHEMES.includes(scheme) || !Number.isInteger(number) || number < 1 || number > 65_535) return null;
  const { ips, port } = serviceDestination(record, { ...service, port: number });
  return ips[0] === undefined || port === null ? null : `${scheme}://${bracketed(ips[0])}:${port}`;
}

/** What the tags say of the server. Where they describe several of Traefik's services, ours is that of the same name. */
function serverTags({ name, tags }: Service): { scheme?: string; port?: string } {
  const settings = tags.flatMap((tag) => {
    const [, of, key, value = ""] = SERVER_TAG.exec(tag.trim().toLowerCase()) ?? [];
    return key === undefined ? [] : { of, key, value: value.trim() };
  });
  const several = settings.some(({ of }) => of !== settings[0]?.of);
  const ours = settings.filter(({ of }) => !several || of === name.toLowerCase());
  return Object.fromEntries(ours.map(({ key, value }) => [key, value]));
}

function* configuration(services: Map<string, Set<string>>): Generator<string> {
  let separator = '{"http":{"services":{';
  for (const [name, urls] of services) {
    const servers = [...urls].map((url) => ({ url }));
    yield `${separator}${JSON.stringify(name)}:${JSON.stringify({ loadBalancer: { servers } })}`;
    separator = ",";
  }
  // Traefik takes an empty `services` for a mistake, and would keep the last instances that it was given.
  yield services.size === 0 ? "{}\n" : "}}}\n";
}
