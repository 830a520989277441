import { Service, ServiceError } from "../../client/service.ts";
import type { SelectorQuery } from "../../model/selector.ts";
import type { SinkLog } from "../../sinks/outage-log.ts";
import { type ConnectionFlags, serviceOptions } from "./connection.ts";

/**
 * Warns, with the likely fix, if a selector matches nothing. That is no error, since the job may be yet to come.
 * `origin` names the selector in the warning. If the service cannot be asked, the command's own call will say so.
 */
export async function warnIfNothingMatches(
  flags: ConnectionFlags,
  query: SelectorQuery,
  log: SinkLog,
  origin = "the selector",
  signal: AbortSignal = new AbortController().signal,
): Promise<void> {
  if (Object.keys(query).length === 0) return;
  const service = new Service(serviceOptions(flags));
  try {
    const { hint } = await service.json<{ hint: string | null }>({ route: "/v1/selector", query, signal });
    if (hint !== null) log.warn(`nothing matches ${origin}: ${hint}`);
  } catch (error) {
    if (!(error instanceof ServiceError)) throw error;
  } finally {
    await service.close();
  }
}
