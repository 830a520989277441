// The top of the page: how the service is doing, the banner that says what is wrong, and the token's form.

import type { Status } from "../model/status.ts";
import { byId, type Child, element, patch } from "./dom.ts";
import { live } from "./live.ts";
import { abridged, moment, type Tone } from "./parts.ts";
import { failedWith, hasToken } from "./service.ts";

type ShownSource = Status["sources"][number];

const TONES: Record<string, Tone> = { ok: "good", starting: "warn", failing: "bad" };
const openedAt = Date.now();
const openedWithToken = hasToken();

export function drawHeader(): void {
  const { status, failure, hasHadSnapshot } = live;
  const refused = failedWith(failure, 401);
  const known = refused ? null : status;
  patch(byId("about"), known && [known.region, known.store, known.role].filter(Boolean).join(" · "));
  const sources = failure?.status === null ? [] : (known?.sources ?? []);
  patch(
    byId("sources"),
    ...sources.map(({ name, state }) => element("li", { class: TONES[state] ?? "" }, `${name} ${state}`)),
  );

  const frozen = isFrozen();
  byId("problem").className = frozen ? "bad" : "warn";
  if (refused) patch(byId("problem"), openedWithToken && "That token is not accepted, and has been forgotten.");
  else patch(byId("problem"), ...(frozen ? staleBanner() : warnings()));
  byId("main").hidden = refused || !hasHadSnapshot;
  byId("views").hidden = known?.policies === undefined;
  byId("logout").hidden = !hasToken();
  patch(byId("asks"), failure?.acceptsNomadTokens ? "Sign in with your Nomad token" : "This service needs its token");
  const asksNow = refused && byId("login").hidden;
  byId("login").hidden = !refused;
  if (asksNow) byId("token").focus();
}

/** Whether nothing changes any more. While only Consul, an agent or the reading of one allocation fails, the rest does. */
function isFrozen(): boolean {
  const { status, failure } = live;
  if (failure !== null || status === null || status.index === null || status.problem !== null) return true;
  return status.stale && status.sources.every(({ unread }) => unread === undefined);
}

function failingSources(): ShownSource[] {
  return live.status?.sources.filter(({ state }) => state === "failing") ?? [];
}

/** A team is not told the message. */
function cause({ name, message }: ShownSource): string {
  return message === null ? `${name} is failing` : `${name}: ${message}`;
}

function staleBanner(): Child[] {
  const { status, failure, currentAt, hasHadSnapshot } = live;
  const failing = failingSources();
  const text = (failure ? [failure.message] : [status?.problem, ...failing.map(cause)]).filter(Boolean).join("; ");
  if (!hasHadSnapshot) return text === "" ? [] : [text];

  // Nomad is found to be failing some seconds after its last answer, which may be from before the page was opened.
  const answers = failing.flatMap(({ name, answeredAt }) =>
    name === "nomad" && answeredAt ? Date.parse(answeredAt) : [],
  );
  const times = currentAt === null ? answers : [currentAt, ...answers];
  const since = times.length > 0 ? [moment(Math.min(...times))] : ["before ", moment(openedAt)];
  return [element("b", {}, "Stale since ", ...since, "."), " This is the last that was known. ", text];
}

function warnings(): Child[] {
  const { unknown = null, problems = [], invalid = [] } = live.status?.policies ?? {};
  const texts = [
    ...failingSources().map((source) => `${affected(source)} may be out of date (${cause(source)})`),
    live.status?.historyProblem,
    unknown,
    ...problems,
    invalid.length > 0 && `these policies have mistakes: ${invalid.join(", ")}`,
  ].filter(Boolean);
  return texts.length === 0 ? [] : [element("b", {}, "Warning: "), texts.join("; ")];
}

function affected({ name, nodeNames }: ShownSource): string {
  if (name === "nomad") return "some allocations";
  const where = nodeNames?.length ? `on ${abridged(nodeNames)}` : `from ${name}`;
  return `${name === "checks" ? "" : "addresses and "}health ${where}`;
}
