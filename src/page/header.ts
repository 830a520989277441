// The top of the page: how the service is doing, the banner that says what is wrong, and the token's form.

import { byId, type Child, element, patch } from "./dom.ts";
import { live } from "./live.ts";
import { moment, type Tone } from "./parts.ts";
import { failedWith, hasToken } from "./service.ts";

const TONES: Record<string, Tone> = { ok: "good", starting: "warn", failing: "bad" };
const openedAt = Date.now();

export function drawHeader(): void {
  const { status, failure } = live;
  const refused = failedWith(failure, 401);
  const known = refused ? null : status;
  patch(byId("about"), known && [known.region, known.store, known.role].filter(Boolean).join(" · "));
  const sources = failure?.status === null ? [] : (known?.sources ?? []);
  patch(
    byId("sources"),
    ...sources.map(({ name, state }) => element("li", { class: TONES[state] ?? "" }, `${name} ${state}`)),
  );

  patch(byId("problem"), ...(refused ? [hasToken() && "That token is not accepted."] : problem()));
  byId("main").hidden = known === null || known.index === null;
  byId("logout").hidden = refused || !hasToken();
  patch(byId("asks"), failure?.acceptsNomadTokens ? "Sign in with your Nomad token" : "This service needs its token");
  const asksNow = refused && byId("login").hidden;
  byId("login").hidden = !refused;
  if (asksNow) byId("token").focus();
}

function policyProblems(): (string | null)[] {
  const { unknown = null, problems = [], invalid = [] } = live.status?.policies ?? {};
  return [unknown, ...problems, invalid.length > 0 ? `these policies have mistakes: ${invalid.join(", ")}` : null];
}

function problem(): Child[] {
  const { status, failure, stale } = live;
  const failing = status?.sources.filter(({ state }) => state === "failing") ?? [];
  const reasons = failure ? [failure.message] : [status?.problem, ...failing.map((s) => `${s.name}: ${s.message}`)];
  const text = [...reasons, ...(failure ? [] : policyProblems())].filter(Boolean).join("; ");
  if (status === null || status.index === null || (!stale && failure === null)) return text === "" ? [] : [text];

  // A source is found to be failing some seconds after its last answer, which may be from before the page was opened.
  const silent = failing.filter(({ nodes, unread }) => nodes === null && unread === undefined);
  const answers = silent.flatMap(({ answeredAt }) => (answeredAt === null ? [] : Date.parse(answeredAt)));
  const times = live.currentAt === null ? answers : [live.currentAt, ...answers];
  const since = times.length > 0 ? [moment(Math.min(...times))] : ["before ", moment(openedAt)];
  return [element("b", {}, "Stale since ", ...since, "."), " This is the last that was known. ", text];
}
