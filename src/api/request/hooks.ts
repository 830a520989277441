import type { FastifyInstance, FastifyRequest } from "fastify";
import type { Feed } from "../../feed/feed.ts";
import type { Parking } from "../../http/parking.ts";
import type { Callers } from "../access/callers.ts";
import { Grant } from "../access/grant.ts";
import { Rights } from "../access/rights.ts";
import type { Metrics } from "../metrics.ts";
import { AnswerCache } from "./answer-cache.ts";
import { Sender } from "./sender.ts";
import type { Shares } from "./shares.ts";
import { Snapshots } from "./snapshots.ts";
import { View } from "./view.ts";
import { Waiter } from "./waiter.ts";
import { Work } from "./work.ts";

declare module "fastify" {
  interface FastifyRequest {
    view: View;
    work: Work;
    waiter: Waiter;
    sender: Sender;
  }
  interface FastifyContextConfig {
    /** The handler runs as one of its caller's costly calls: see `Work.costly`. It must return its answer. */
    costly?: boolean;
  }
}

/** A call that waits in a queue holds its body. This is twice the largest Variable that Nomad stores. */
const MAX_COSTLY_BODY_BYTES = 128 * 2 ** 10;

/** What all requests have in common. */
export interface Common {
  feed: Feed;
  parking: Parking;
  shares: Shares;
  metrics: Metrics;
  /** Without it, whoever the server lets in sees everything. */
  callers?: Callers;
}

/** Gives every request its view, work, waiter and sender. Call it before any route is added. */
export function addRequestHooks(app: FastifyInstance, { feed, parking, shares, metrics, callers }: Common): void {
  const everything = new Grant(Rights.ALL);
  const nothing = new Grant(Rights.NONE);
  const snapshots = new Snapshots();
  const cache = new AnswerCache(() => metrics.serialised());
  const admit = ({ fromAgent, headers, ip }: FastifyRequest): Grant | Promise<Grant> =>
    fromAgent || callers === undefined ? everything : callers.admit(headers, ip);

  for (const name of ["view", "work", "waiter", "sender"]) app.decorateRequest(name);
  app.addHook("onRequest", async (request, reply) => {
    const { open, agents } = request.routeOptions.config;
    const grant = open ? nothing : await admit(request);
    const { rights } = grant;
    const share = shares.of(agents && rights.equalsService ? "agents" : rights.shareKey);
    const quotas = rights.equalsService ? [] : [share.parked, shares.parkedByTenants];
    const work = new Work(share, () => reply.raw.closed);
    const waiter = new Waiter(parking, grant, reply.raw, quotas);
    request.work = work;
    request.waiter = waiter;
    request.view = new View(feed, snapshots, { grant, work, waiter });
    request.sender = new Sender(cache, rights.key, reply, work);
    if (agents) request.view.requireFullAccess();
  });

  app.addHook("onRoute", (route) => {
    if (!route.config?.costly) return;
    const { handler, url } = route;
    route.bodyLimit ??= MAX_COSTLY_BODY_BYTES;
    route.handler = (request, reply) =>
      request.work.costly(url, () => {
        // The caller's rights may have changed while it was in the queue.
        request.view.requireSameRights();
        return handler.call(app, request, reply);
      });
  });
}
