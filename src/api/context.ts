import type { Feed } from "../feed/feed.ts";
import type { Parking } from "../http/parking.ts";
import type { Answers } from "./answers.ts";
import type { Metrics } from "./metrics.ts";

/** What the routes are given. */
export interface ApiContext {
  feed: Feed;
  parking: Parking;
  answers: Answers;
  metrics: Metrics;
  replica: { readonly role: "starting" | "standby" | "writer"; readonly region: string | null };
  version: string;
}
