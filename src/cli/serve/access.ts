import type { Command } from "commander";
import type { Logger } from "pino";
import { Callers } from "../../api/access/callers.ts";
import { AclsOffError, NomadAcl } from "../../api/access/nomad-acl.ts";
import type { ServerOptions } from "../../http/server.ts";
import type { Token } from "../../http/token.ts";
import { Upstream, type UpstreamOptions } from "../../http/upstream.ts";
import { pause } from "../../loop/pause.ts";
import { Retries } from "../../loop/retries.ts";
import { together } from "../../loop/together.ts";
import { ConfigError } from "../../util/errors.ts";
import type { Meter } from "../../util/meter.ts";
import { flag, variable } from "../flags.ts";

// Whom `serve` lets in, besides those who have its own token.

export interface AccessFlags {
  acceptNomadTokens?: true;
}

export function addAccessFlags(command: Command): Command {
  return command.addOption(
    flag("--accept-nomad-tokens", "let callers in with a Nomad token, and show each only what Nomad would"),
  );
}

/**
 * For `--policies`. Whoever reports for a node decides which addresses its peers admit, so no credential that a reader
 * has may be enough for that. A client certificate is such a one: it does not tell an agent from a reader.
 */
export function requireAgentToken({ token, agentToken, tls }: ServerOptions, flags: AccessFlags): void {
  const checksReaders = token !== undefined || flags.acceptNomadTokens || tls?.clientCa !== undefined;
  const fix = "set ALLOCWATCH_AGENT_TOKEN or --agent-token-file to a new secret, here and on each agent";
  if (checksReaders && agentToken === undefined) {
    throw new ConfigError(`--policies needs a token for the agents, so that no reader can report for a node: ${fix}`);
  }
  if (token !== undefined && agentToken?.() === token()) {
    throw new ConfigError(
      `the agents' token is the same as ALLOCWATCH_TOKEN, so any reader could report for a node: ${fix}`,
    );
  }
}

export interface AccessControl {
  callers: Callers;
  /** Keeps callers' rights in step with Nomad. It throws if Nomad turns out to have its ACLs off. */
  run(signal: AbortSignal): Promise<void>;
}

export async function openAccess(
  flags: AccessFlags,
  context: { nomad: UpstreamOptions; serviceToken: Token | undefined; meter: Meter; log: Logger },
): Promise<AccessControl | undefined> {
  if (!flags.acceptNomadTokens) return undefined;
  const { serviceToken, meter, log } = context;
  const nomad = new Upstream("nomad-tokens", { ...context.nomad, token: undefined }, meter);
  const acl = new NomadAcl({ nomad, ownToken: context.nomad.token, region: variable("NOMAD_REGION") });
  const callers = new Callers({ acl, serviceToken, log });

  // The service starts while Nomad is away, as it does without the flag. The check is then made once Nomad is back.
  let checked = await aclsAreOn(acl, new AbortController().signal);
  const check = async (signal: AbortSignal): Promise<void> => {
    const retries = new Retries();
    while (!checked && !signal.aborted) {
      retries.failed();
      await pause(retries.waitMs, signal);
      checked = await aclsAreOn(acl, signal);
    }
    await pause(Number.POSITIVE_INFINITY, signal);
  };
  return {
    callers,
    run: (signal) => together(signal, [check, (signal) => callers.run(signal)]).finally(() => nomad.close()),
  };
}

/** False if Nomad cannot be asked, which the source that watches it reports. */
async function aclsAreOn(acl: NomadAcl, signal: AbortSignal): Promise<boolean> {
  try {
    await acl.requireAcls(signal);
    return true;
  } catch (error) {
    if (!(error instanceof AclsOffError)) return false;
    throw new ConfigError(`--accept-nomad-tokens cannot work: ${error.message}. Turn them on, or use ALLOCWATCH_TOKEN`);
  }
}
