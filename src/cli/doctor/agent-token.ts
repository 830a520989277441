import { Service, ServiceError, type ServiceOptions } from "../../client/service.ts";
import type { Token } from "../../http/token.ts";
import type { Finding } from "../../model/finding.ts";
import { finding } from "./finding.ts";

/**
 * Whether the service knows this token as its agents'. It is shown on a route for readers, where it changes nothing, and
 * where the service's refusal says what it takes the token for.
 */
export async function checkAgentToken(
  options: ServiceOptions,
  token: Token | undefined,
  signal: AbortSignal,
): Promise<Finding[]> {
  if (token === undefined) return [];
  const service = new Service({ ...options, token });
  try {
    await service.json({ route: "/v1/status", signal });
    return [finding("agent token", "skip", "the service is open, or takes this token for its readers'")];
  } catch (error) {
    if (!(error instanceof ServiceError)) throw error;
    if (error.code === "agent_token") return [finding("agent token", "ok", "the service has the same one")];
    if (error.status !== 401) return [finding("agent token", "skip", "needs the service")];
    const fix = "give the service and every agent the same ALLOCWATCH_AGENT_TOKEN";
    return [finding("agent token", "fail", "the service has another one, or none", fix)];
  } finally {
    await service.close();
  }
}
