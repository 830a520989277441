import type { Controller } from "../../controller/controller.ts";
import { dormantAmong } from "../../controller/dormant.ts";
import { Survey } from "../../controller/survey.ts";
import type { Slices } from "../../loop/slices.ts";
import type { View } from "../request/view.ts";
import type { Work } from "../request/work.ts";
import { known, type PolicyContext, slicesOn } from "./context.ts";

export interface Surveyed {
  controller: Controller;
  slices: Slices;
  /** Of what the caller may see. */
  survey: Survey;
  /** Of everything. Nothing that it finds may be named in an answer. */
  whole: Survey;
  /** Why some jobs that do not run are missing. */
  uncounted: string[];
}

/** For a route that counts every registered job, whether or not it runs. */
export async function surveyJobs({ policies, jobs }: PolicyContext, view: View, work: Work): Promise<Surveyed> {
  await known(policies);
  const { groups = [], problems = [] } = (await jobs?.read(view.writerSettings?.metaKeys ?? [])) ?? {};
  view.requireSameRights();
  const controller = await known(policies);
  const slices = slicesOn(controller, work);
  const dormant = await slices.finish(dormantAmong(groups, controller.index));
  const sees = (namespace: string | null): boolean => namespace === null || view.seesNamespace(namespace);
  return {
    controller,
    slices,
    survey: new Survey(controller.index, sees, dormant),
    whole: new Survey(controller.index, () => true, dormant),
    uncounted: problems.flatMap(({ namespace, message }) => (sees(namespace) ? message : [])),
  };
}
