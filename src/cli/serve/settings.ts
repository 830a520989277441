import { checkListener, type ServerOptions } from "../../http/server.ts";
import { agentToken } from "../agent-token.ts";
import { type ListenerFlags, serverOptions } from "../listener.ts";
import type { LogFlags } from "../logging.ts";
import { type SourceFlags, type SourceSettings, sourceSettings } from "../source-flags.ts";
import { type AccessFlags, requireAgentToken } from "./access.ts";
import type { FeedFlags } from "./feed.ts";
import type { ServePolicyFlags } from "./policies.ts";
import type { RecordFlags } from "./records.ts";

export type ServeFlags = ListenerFlags &
  AccessFlags &
  SourceFlags &
  FeedFlags &
  RecordFlags &
  ServePolicyFlags &
  LogFlags;

/** Reads the tokens and certificates that the flags and variables name. Throws if `serve` could not start with them. */
export function serveSettings(flags: ServeFlags): { server: ServerOptions; sources: SourceSettings } {
  const server = {
    ...serverOptions(flags),
    agentToken: agentToken(flags),
    checksCallers: flags.acceptNomadTokens === true,
  };
  if (flags.policies) requireAgentToken(server, flags);
  checkListener(server);
  return { server, sources: sourceSettings(flags, server.token) };
}
