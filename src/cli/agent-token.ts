import type { Option } from "commander";
import type { Token } from "../http/token.ts";
import { flag, tokenFrom } from "./flags.ts";

// The secret between the service and its agents. Both ends take it from the same settings.

export interface AgentTokenFlags {
  agentTokenFile?: string;
}

export function agentTokenFlag(): Option {
  return flag("--agent-token-file <path>", "file with the agents' token, in place of ALLOCWATCH_AGENT_TOKEN");
}

export function agentToken(flags: AgentTokenFlags): Token | undefined {
  return tokenFrom(flags.agentTokenFile, "--agent-token-file", "ALLOCWATCH_AGENT_TOKEN");
}
