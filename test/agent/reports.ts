import { expect } from "vitest";
import { agentReportSchema } from "../../src/protocol/agent-report.ts";
import { type Allocwatch, eventually } from "../lab/index.ts";

export const NET = "/v1/client/allocations/net";
/** With no rescan during a test, whatever shows up was driven by an event. */
export const EVENTS_ONLY = { args: ["--rescan", "24h"] };

export async function report(agent: Allocwatch) {
  return agentReportSchema.parse(await agent.api.get(NET));
}

export async function allocation(agent: Allocwatch, id: string) {
  return (await report(agent)).allocations.find((each) => each.id === id);
}

export function probeBecomes(agent: Allocwatch, name: string, state: string) {
  return eventually(async () => {
    const probe = (await report(agent)).probes.find((each) => each.name === name);
    expect(probe).toMatchObject({ state });
    return probe;
  });
}

/** Interfaces in the lab's form for the kernel's answer, whose order is not ours. */
export function flat(interfaces?: { name: string; addresses: string[] }[] | null) {
  return new Set(interfaces?.flatMap(({ name, addresses }) => addresses.map((ip) => ({ ip, interface: name }))));
}
