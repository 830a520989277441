import type { Controller } from "../../controller/controller.ts";
import type { Footing } from "../../controller/lifelines.ts";
import type { Host } from "../../controller/member.ts";
import type { RegisteredJobs } from "../../controller/registered-jobs.ts";
import { HttpError } from "../../http/errors.ts";
import { Slices } from "../../loop/slices.ts";
import { describeError } from "../../util/errors.ts";
import type { View } from "../request/view.ts";
import type { Work } from "../request/work.ts";

// How a route gets at the controller.

export interface PolicyContext {
  /** Absent without `--policies`. */
  policies?: Controller | undefined;
  /** What a preview checks that a policy does not cut. */
  footing?: Footing | undefined;
  jobs?: Pick<RegisteredJobs, "read"> | undefined;
}

export function enabled(controller: Controller | undefined): Controller {
  if (controller !== undefined) return controller;
  throw new HttpError(409, "policies_off", "this service does not follow policies: start it with --policies");
}

/** For a route that would give a wrong answer if it took unknown policies for none. See `Controller.caughtUp`. */
export async function known(policies: Controller | undefined): Promise<Controller> {
  const controller = enabled(policies);
  await controller.caughtUp();
  if (controller.unknown !== null) throw unknownError(controller.unknown);
  return controller;
}

export function unknownError(why: string): HttpError {
  return new HttpError(503, "policies_unknown", `the policies are not known: ${why}`);
}

/** Slices of a caller's work, each of which begins when the controller's index may be read. */
export function slicesOn(controller: Controller, work: Work): Slices {
  return new Slices(async () => {
    await work.turn();
    await known(controller);
  });
}

/** Turns a failure of the store that replicas share into a 503. Its cause names the operator's servers. */
export async function or503<T>(call: Promise<T>, seesAll = true): Promise<T> {
  return call.catch((error: unknown) => {
    const cause = seesAll ? `. ${describeError(error)}` : "";
    throw new HttpError(503, "unavailable", `the agents' reports cannot be reached${cause}`);
  });
}

/** A failed call's message begins with the address of the operator's Nomad, which a team is not told. */
export function problemsAsTold({ problems }: Controller, { seesAll }: Pick<View, "seesAll">): Controller["problems"] {
  if (seesAll) return problems;
  return problems.map((each) => ({ ...each, message: each.message.replace(/\w+:\/\/.*/s, "a call to Nomad fails") }));
}

/** The nodes that a caller may know of: for a team, those that run its allocations. */
export function hostsSeenBy({ index }: Controller, view: Pick<View, "seesAll" | "nodes">): Host[] {
  if (view.seesAll)
    return [...index.hosts.all].filter(({ members, enforcer }) => members.size > 0 || enforcer !== null);
  return view.nodes().flatMap(({ id }) => index.hosts.get(id) ?? []);
}
